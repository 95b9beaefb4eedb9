import hashlib
import threading
import zipfile
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from gcvqae.data.public import PUBLIC_SETS, load_public
from gcvqae.errors import GcvqaeError

# Synthetic rows in the publishers' formats.
RATINGS = "1::10::5::978300760\n1::20::3::978300761\n"
PLAYS = "userID\tartistID\tweight\r\n2\t51\t1\r\n2\t52\t900\r\n"


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Point a set at an archive on a loopback server, and return the archive."""
    (site := tmp_path / "site").mkdir()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site))
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()

    def publish(name, files, log_sha256=None):
        with zipfile.ZipFile(path := site / "set.zip", "w") as archive:
            for member, content in files.items():
                archive.writestr(member, content)
        checksum = None if log_sha256 else "md5:" + hashlib.md5(path.read_bytes()).hexdigest()
        downloads = {f"http://127.0.0.1:{server.server_port}/set.zip": checksum}
        monkeypatch.setitem(PUBLIC_SETS, name, replace(PUBLIC_SETS[name], downloads=downloads, log_sha256=log_sha256))
        return path

    yield publish
    server.shutdown()
    server.server_close()


def test_a_download_is_checked_and_cached(publish, tmp_path):
    archive = publish(
        "ml-1m", {"ml-1m/ratings.dat": RATINGS, "ml-1m/movies.dat": "10::Café::Drama\n".encode("latin-1")}
    )
    log = load_public("ml-1m", cache=tmp_path / "cache", min_rating=4)
    assert (log.likes.tolist(), log.titles.to_pylist(), log.times[0]) == ([True, False], ["Café", None], 978300760)
    archive.write_bytes(b"changed")
    assert len(load_public("ml-1m", cache=tmp_path / "cache")) == 2
    with pytest.raises(GcvqaeError, match="does not match"):
        load_public("ml-1m", cache=tmp_path / "other")
    archive.unlink()
    with pytest.raises(GcvqaeError, match="404"):
        load_public("ml-1m", cache=tmp_path / "other")


def test_a_bad_file_inside_an_archive_is_not_cached(publish, tmp_path):
    checksum = hashlib.sha256(PLAYS.encode()).hexdigest()
    publish("lastfm", {"user_artists.dat": PLAYS[:-3]}, checksum)
    with pytest.raises(GcvqaeError, match="checksum"):
        load_public("lastfm", cache=tmp_path / "cache")
    publish("lastfm", {"user_artists.dat": PLAYS}, checksum)
    log = load_public("lastfm", cache=tmp_path / "cache")
    assert (log.likes, log.weights.tolist()) == (None, [1, 900])


def test_the_publishers_files_in_a_folder(write, tmp_path, pairs):
    write("0 1 2\n1 2\n", "gowalla/train.txt")
    write("0 3\n1 1\n", "gowalla/test.txt")
    for folder in (tmp_path, tmp_path / "gowalla"):
        assert pairs(load_public("gowalla", folder)) == [("0", "1"), ("0", "2"), ("1", "2"), ("0", "3"), ("1", "1")]
    write("1\t10\t5\n1\t20\t3\n", "ratings.tsv")
    assert load_public("ml-1m", tmp_path, min_rating=4).likes.tolist() == [True, False]
    with pytest.raises(GcvqaeError, match=r"u\.data"):
        load_public("ml-100k", tmp_path)
    with pytest.raises(GcvqaeError, match="lastfm, ml-1m"):
        load_public("other", tmp_path)
