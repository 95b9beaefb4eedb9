"""Compiled kernels are cached, but stale or damaged code never runs."""

import importlib
import os
import subprocess
import sys

import numba
import pytest

from gcvqae.kernels import cache

HEAD = "from gcvqae.kernels.jit import kernel\n"


@pytest.fixture
def start(tmp_path, monkeypatch):
    """As a new process would, call a kernel whose callee in another file gives `value`. Says if it was cached."""
    source = tmp_path / "source"
    source.mkdir()
    (source / "caller.py").write_text(HEAD + "from callee import inner\n@kernel\ndef outer():\n    return inner()\n")
    monkeypatch.syspath_prepend(source)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))

    def start(value):
        (source / "callee.py").write_text(HEAD + f"@kernel\ndef inner():\n    return {value}\n")
        importlib.invalidate_caches()
        cache._source_digest.cache_clear()
        outer = importlib.import_module("caller").outer
        found = outer()
        del sys.modules["caller"], sys.modules["callee"]
        assert found == value
        return bool(outer.stats.cache_hits)

    return start


def test_a_change_in_another_file_is_compiled_and_old_versions_go(start, tmp_path):
    assert [start(value) for value in (1, 1, 2, 2, 3, 4, 5)] == [False, True, False, True, False, False, False]
    assert len(list(tmp_path.glob("cache/**/caller*.nbi"))) == 3


@pytest.mark.parametrize("ending", ["nbi", "nbc"])
@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:200] + bytes(200) + data[400:]])
def test_a_damaged_file_is_rebuilt(start, tmp_path, ending, damage):
    start(1)
    for path in tmp_path.glob(f"cache/**/*.{ending}"):
        path.write_bytes(damage(path.read_bytes()))
    assert [start(1), start(1)] == [False, True]


def test_kernels_run_where_nothing_can_be_written(start, monkeypatch):
    def read_only(*arguments, **settings):
        raise PermissionError

    monkeypatch.setattr("tempfile.TemporaryFile", read_only)  # how numba tries a folder
    assert [start(1), start(1)] == [False, False]


def test_the_run_that_compiles_gives_the_weights_of_later_runs(tmp_path):
    program = (
        "import gcvqae; model = gcvqae.train(gcvqae.sample_shop(1000), 'sparse-ease', epochs=1);"
        "print(model.saved.weights['weights.values'].tobytes().hex())"
    )
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    first, second = (subprocess.check_output([sys.executable, "-c", program], env=environment) for _ in range(2))
    assert len(first) > 1000 and hash(first) == hash(second)
