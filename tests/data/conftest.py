import pytest


@pytest.fixture
def write(tmp_path):
    """Write text or bytes to a file, exactly as given, and return its path."""

    def write(content, name="log.csv", encoding="utf-8"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        return path

    return write


@pytest.fixture
def pairs():
    """A log's (user id, item id) pairs, in row order."""

    def pairs(log):
        users, items = log.users.take(log.user_indices), log.items.take(log.item_indices)
        return list(zip(users.values.to_pylist(), items.values.to_pylist(), strict=True))

    return pairs
