"""What cannot fit is refused before memory runs out, whoever set the limit."""

import gzip
import io
import resource
import sys
import zipfile

import psutil
import pytest

import gcvqae
from gcvqae.support import cgroups, memory

MB = 10**6
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="Linux's limits")
V2 = {
    "job/memory.max": 100 * MB,
    "job/memory.current": 90 * MB,
    "job/memory.stat": f"file {50 * MB}\nshmem {30 * MB}\nactive_file {5 * MB}\ninactive_file {15 * MB}",
    "job/step/memory.max": "max",
    "job/step/memory.current": MB,
}
V1 = {
    "job/memory.limit_in_bytes": 100 * MB,
    "job/memory.usage_in_bytes": 90 * MB,
    "job/memory.stat": f"total_cache {50 * MB}\ntotal_active_file {5 * MB}\ntotal_inactive_file {15 * MB}",
    "job/step/memory.limit_in_bytes": 2**63 - 4096,
    "job/step/memory.usage_in_bytes": MB,
}


@on_linux
@pytest.mark.parametrize(
    ("own", "root", "system", "files", "free"),
    [
        ("0::/job/step", "/", "cgroup2 cgroup2 rw", V2, 30),
        ("0::/job/step", "/", "cgroup2 cgroup2 rw", V2 | {"job/step/memory.high": 11 * MB}, 10),
        ("0::/", "/", "cgroup2 cgroup2 rw", {"memory.max": 100 * MB, "memory.current": 101 * MB}, 0),
        ("5:cpu:/\n4:memory:/job/step\n0::/", "/", "cgroup cgroup rw,memory", V1, 30),
        ("4:cpu,memory:/docker/abc/job/step", "/docker/abc", "cgroup cgroup rw,cpu,memory", V1, 30),
    ],
)
def test_the_tightest_group_above_the_process_decides(tmp_path, monkeypatch, own, root, system, files, free):
    for name, content in files.items():
        path = tmp_path / "the groups" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{content}\n")
    (tmp_path / "cgroup").write_text(own + "\n")
    (tmp_path / "mountinfo").write_text(f"40 36 0:36 {root} {tmp_path}/the\\040groups rw shared:9 - {system}\n")
    monkeypatch.setattr(cgroups, "PROCESS", tmp_path)
    assert memory.free_bytes() == free * MB


@on_linux
@pytest.mark.parametrize(("kind", "used"), [(resource.RLIMIT_AS, "vms"), (resource.RLIMIT_DATA, "data")])
def test_ulimit_counts(kind, used):
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (getattr(psutil.Process().memory_info(), used) + 200 * MB, before[1]))
    try:
        free = memory.free_bytes()
    finally:
        resource.setrlimit(kind, before)
    assert 150 * MB < free < 250 * MB


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda: 10 * MB)


HEADER = b"user_id,item_id\n1,2\n"


@pytest.mark.parametrize(
    ("first", "repeated", "message"),
    [
        (HEADER, b"1,2\n", "Reading some"),
        (HEADER, b"1," + b"long" * 500 + b"\n", "just the first"),
        (b'{"user": 1, "item": 2}\n', b'{"user": 1, "item": 2}\n', "just the first"),
        (HEADER, b"endless", "line of over"),
    ],
    ids=["estimated", "wide", "json", "one line"],
)
def test_a_small_gzip_file_that_unpacks_without_end(little_memory, tmp_path, first, repeated, message):
    member = gzip.compress(repeated * (MB // len(repeated)))
    (tmp_path / "log.gz").write_bytes(gzip.compress(first) + member * 40)
    with pytest.raises(gcvqae.GcvqaeError, match=message):
        gcvqae.read(tmp_path / "log.gz")


def test_a_gzip_file_that_fits_is_read(little_memory, tmp_path):
    (tmp_path / "log.gz").write_bytes(gzip.compress(HEADER + b"1,2\n" * 150_000))
    assert len(gcvqae.read(tmp_path / "log.gz")) == 150_001


def test_a_pipe_is_not_read_to_its_end(little_memory, monkeypatch):
    pipe = io.BytesIO(HEADER * MB)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(pipe))
    with pytest.raises(gcvqae.GcvqaeError, match="through the pipe"):
        gcvqae.read("-")
    assert pipe.tell() < 10 * MB


def test_a_workbook_that_unpacks_too_far(little_memory, tmp_path):
    with zipfile.ZipFile(tmp_path / "log.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", b"<row/>" * MB)
    with pytest.raises(gcvqae.GcvqaeError, match="Unpacking the workbook"):
        gcvqae.read(tmp_path / "log.xlsx")
