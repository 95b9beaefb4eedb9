import gzip
import shlex
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from commands import run as run
from logs import planted_pairs, table
from pyarrow.fs import FileSelector
from servers import serving, wait_until

import gcvqae
from gcvqae import GcvqaeError, read

PAIRS = planted_pairs()


@pytest.fixture
def put(s3):
    s3.delete_dir_contents("shop")

    def put(key, content):
        with s3.open_output_stream(f"shop/{key}", compression=None) as stream:
            stream.write(content)
        return f"s3://shop/{key}"

    put("log.csv", "".join(f"{user},{item}\n" for user, item in [("user", "item"), *PAIRS]).encode())
    return put


def keys(s3):
    return sorted(info.path for info in s3.get_file_info(FileSelector("shop", recursive=True)) if info.is_file)


def test_files_folders_and_patterns(s3, put):
    events = table(PAIRS, event=["view", "buy"] * (len(PAIRS) // 2))
    pq.write_to_dataset(events, "shop/parts", ["event"], filesystem=s3)
    put("parts/_SUCCESS", b"")
    for day in ("a b", "c%20d", "old/e"):
        put(f"days/{day}.csv.gz", gzip.compress(b"user,item\n1,2\n"))
    assert read("s3://shop/log.csv").liked.nnz == len(PAIRS)
    assert len(read("s3://shop/parts/", where="event=buy")) == len(PAIRS) // 2
    assert [len(read(f"s3://shop/days/{pattern}")) for pattern in ("a b.csv.gz", "*.gz", "**/*.gz")] == [1, 2, 3]


def test_the_whole_job_leaves_nothing_on_the_disk(run, s3, put):
    put("deny.csv", b"item_id\nc0-1\n")
    put("more.csv", b"user,item\nnew,c0-2\n")
    assert run("train s3://shop/log.csv -o s3://shop/m.gcvqae --model sparse-ease") == 0
    assert run("update s3://shop/m.gcvqae s3://shop/more.csv") == run("inspect s3://shop/m.gcvqae") == 0
    assert (
        run("recommend s3://shop/m.gcvqae --user new -k 14 --deny s3://shop/deny.csv -o s3://shop/out/l.parquet") == 0
    )
    listed = set(pq.read_table("shop/out/l.parquet", filesystem=s3)["item_id"].to_pylist())
    assert {item for item in listed if item < "c1"} == {f"c0-{n}" for n in range(15)} - {"c0-1", "c0-2"}
    assert run("export s3://shop/m.gcvqae -o s3://shop/shared.gcvqae") == 0
    assert run("compare s3://shop/log.csv --models ease -o s3://shop/c.json --runs s3://shop/runs") == 0
    assert {"shop/shared.gcvqae", "shop/c.json", "shop/runs/qrels.txt"} <= set(keys(s3))
    assert [path.name for path in Path().iterdir()] == ["log.csv"]


def test_nothing_is_lost_by_a_save(put):
    model = gcvqae.train("s3://shop/log.csv", "popular")
    with pytest.raises(GcvqaeError, match="is an input"):
        model.recommend("u1").write("s3://shop/log.csv")
    with pytest.raises(GcvqaeError, match="not a model"):
        model.save(put("notes.txt", b"Somebody's notes"))
    url = model.save("s3://shop/m.gcvqae")
    first, second = (gcvqae.update(gcvqae.load(url), table([(user, "c0-1")])) for user in "ab")
    first.save(url)
    with pytest.raises(GcvqaeError, match="was replaced"):
        second.save(url)
    assert "a" in gcvqae.load(url).users


def test_a_server_follows_its_model(put):
    model = gcvqae.train("s3://shop/log.csv", "popular")
    with serving(str(model.save("s3://shop/m.gcvqae"))) as server:
        newer = gcvqae.update(model, table([("new", "c0-1")]))
        newer.save("s3://shop/m.gcvqae")
        wait_until(lambda: server.get("/health").json()["model_version"] == newer.checksum[:12])


def test_credentials_in_the_url_go_no_further(run, put, password):
    url = shlex.quote(f"s3://shop:{password}@shop")
    assert run(f"train {url}/log.csv -o {url}/m.gcvqae --model popular") == 0
    assert "Saved s3://shop/m.gcvqae" in run.said
    assert "s3cr" not in run.said + run.printed


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ("s3://absent/{}", "there is no bucket 'absent'"),
        ("s3://shop:wrong-s3cr@shop/{}", "access is refused"),
    ],
)
@pytest.mark.parametrize("line", ["train {log} -o m.gcvqae", "train log.csv -o {model}", "recommend {model} --user u1"])
def test_a_failure_is_one_line_and_writes_nothing(run, s3, put, bad, cause, line):
    message = run(line.format(log=bad.format("log.csv"), model=bad.format("m.gcvqae")))
    assert cause in message
    assert "\n" not in message
    assert "s3cr" not in message
    assert (keys(s3), [path.name for path in Path().iterdir()]) == (["shop/log.csv"], ["log.csv"])


def test_a_server_that_is_down(s3, free_port, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    with pytest.raises(GcvqaeError, match=r"^Cannot use s3://down/log.csv\S*: its server cannot be reached.$"):
        read("s3://down/log.csv")
    with pytest.raises(GcvqaeError, match="its server cannot be reached"):
        read(f"gs://anonymous@down/a?endpoint_override=127.0.0.1:{free_port()}&scheme=http&retry_limit_seconds=1")


@pytest.mark.parametrize("in_bucket", [False, True])
def test_a_delta_table_gives_its_current_rows(in_bucket, put, tmp_path):
    import deltalake

    place = "s3://shop/events" if in_bucket else str(tmp_path)
    deltalake.write_deltalake(
        place, table([("ana", 1), ("erased", 1), ("bo", 2)], event=["a", "a", "b"]), partition_by="event"
    )
    deltalake.DeltaTable(place).delete("user_id = 'erased'")
    deltalake.write_deltalake(place, table([("cy", 2)], event=["b"]), mode="append")
    log = read(place)
    assert (log.users.values.to_pylist(), len(log), log.kind_names) == (["bo", "cy", "ana"], 3, ("a", "b"))
    for inside in ("event=a", "*/*.parquet"):
        with pytest.raises(GcvqaeError, match="Delta table"):
            read(f"{place}/{inside}")
