import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from logs import planted_log, planted_pairs, write_csv
from safetensors import safe_open

import gcvqae
from gcvqae.io import tensor_file


@pytest.fixture(scope="module")
def model():
    return gcvqae.train(planted_log(60), "sparse-ease")


@pytest.fixture
def path(model, tmp_path):
    model.save(path := tmp_path / "m.gcvqae")
    return path


def rewrite(path, change):
    """Alter a file and give it a fitting checksum, as someone who crafts one would."""
    with safe_open(path, "numpy") as file:
        metadata, arrays = file.metadata(), {name: file.get_tensor(name).copy() for name in file.offset_keys()}
    del metadata["checksum"]
    change(metadata, arrays)
    safetensors.numpy.save_file(arrays, path, metadata | {"checksum": tensor_file.checksum(metadata, arrays)})


def test_any_cut_or_changed_byte_is_refused(path):
    whole, random = path.read_bytes(), np.random.default_rng(0)
    header = 8 + int.from_bytes(whole[:8], "little")
    places = [0, 3, 8, *random.integers(header - 8, size=150), *random.integers(header, len(whole), 50)]
    for place in places:
        for damaged in (whole[:place], whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(gcvqae.GcvqaeError, match=r"m\.gcvqae"):
                gcvqae.load(path)


def test_foreign_files_are_refused(path):
    safetensors.numpy.save_file({"weight": np.zeros(3)}, path)
    with pytest.raises(gcvqae.GcvqaeError, match="not a gcvqae model"):
        gcvqae.load(path)
    path.write_bytes(pickle.dumps({"a": 1}))
    with pytest.raises(gcvqae.GcvqaeError, match="not a gcvqae model"):
        gcvqae.load(path)
    with pytest.raises(gcvqae.GcvqaeError, match="no model file"):
        gcvqae.load(path.parent)


def titles_of(offsets):
    return {"titles/offsets": offsets, "titles/bytes": np.zeros(1, np.uint8)}


def test_a_newer_format_asks_for_an_upgrade(path):
    rewrite(path, lambda metadata, arrays: metadata.update(format_version="3"))
    with pytest.raises(gcvqae.GcvqaeError, match=r"format version 3.*Upgrade"):
        gcvqae.load(path)


@pytest.mark.parametrize(
    "change",
    [
        lambda metadata, arrays: arrays["weights/weights.columns"].fill(60_000),
        lambda metadata, arrays: arrays["weights/weights.starts"].__setitem__(3, 10**12),
        lambda metadata, arrays: arrays["events/item_indices"].fill(-5),
        lambda metadata, arrays: arrays["items/offsets"].__setitem__(2, 10**9),
        lambda metadata, arrays: arrays["users/bytes"].fill(255),
        lambda metadata, arrays: arrays.update(titles_of(np.zeros(1, np.int64))),
        lambda metadata, arrays: arrays.update(titles_of(np.zeros((61, 2), np.int64))),
        lambda metadata, arrays: arrays.update(titles_of(np.zeros(61))),
        lambda metadata, arrays: arrays.pop("weights/item_counts"),
        lambda metadata, arrays: arrays.update({"weights/item_counts": np.zeros(60)}),
        lambda metadata, arrays: metadata.update(model="os.system"),
        lambda metadata, arrays: metadata.update(model="neumf", options='{"factors": 1024}', trained_users="999999999"),
        lambda metadata, arrays: metadata.update(options="[1]"),
        lambda metadata, arrays: arrays["weights/weights.values"].fill(np.nan),
        lambda metadata, arrays: arrays["weights/item_counts"].fill(-1),
        lambda metadata, arrays: arrays["items/bytes"].fill(65),
        lambda metadata, arrays: arrays["events/starts"].__setitem__(3, 10**12),
        lambda metadata, arrays: arrays.update({"events/kinds": np.ones(480, np.int16)}),
        lambda metadata, arrays: arrays.update({"attributes": np.ones(480, np.uint8)}),
        lambda metadata, arrays: arrays.update({"events/times": np.full(480, 1e30)}),
        lambda metadata, arrays: metadata.update(reading='{"where": 3}'),
        lambda metadata, arrays: metadata.update(model="slim", options="{}"),
    ],
)
def test_a_crafted_file_is_refused(path, change):
    rewrite(path, change)
    with pytest.raises(gcvqae.GcvqaeError, match="does not hold a usable model"):
        gcvqae.load(path).recommend("u1")


@pytest.mark.parametrize(
    "change",
    [
        lambda metadata, arrays: arrays["weights/facts.new"].fill(0),
        lambda metadata, arrays: arrays["weights/kinds"].fill(ord("1")),
        lambda metadata, arrays: arrays.update({"weights/kinds": np.zeros(3)}),
    ],
)
def test_a_crafted_hybrid_is_refused_before_any_query(tmp_path, change):
    path = shutil.copy(Path(__file__).parent / "released/0.2.0/hybrid-kinds-attributes.gcvqae", tmp_path)
    rewrite(path, change)
    with pytest.raises(gcvqae.GcvqaeError, match="does not hold a usable model"):
        gcvqae.load(path)


def test_a_failed_save_leaves_the_old_file_whole(model, path, monkeypatch):
    def fill_the_disk(arrays, scratch, metadata):
        scratch.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(safetensors.numpy, "save_file", fill_the_disk)
    with pytest.raises(gcvqae.GcvqaeError, match="No space left"):
        model.save(path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


def test_saving_again_keeps_the_files_permissions(model, path):
    path.chmod(0o640)
    model.save(path)
    assert path.stat().st_mode & 0o777 == 0o640


def test_saving_over_the_log_is_refused(tmp_path):
    log = write_csv(tmp_path / "log.csv", planted_pairs(10))
    (tmp_path / "link.csv").symlink_to(log)
    model = gcvqae.train(log, "popular")
    for write in (model.save, model.recommend("u1").write):
        with pytest.raises(gcvqae.GcvqaeError, match="is an input"):
            write(tmp_path / "link.csv")


def test_a_private_log_gives_a_private_model(tmp_path):
    log = write_csv(tmp_path / "log.csv", planted_pairs(10))
    usual = log.stat().st_mode
    gcvqae.train(log, "popular").save(tmp_path / "open.gcvqae")
    log.chmod(0o400)
    gcvqae.train(log, "popular").save(tmp_path / "private.gcvqae")
    assert (tmp_path / "open.gcvqae").stat().st_mode == usual
    assert (tmp_path / "private.gcvqae").stat().st_mode & 0o077 == 0
