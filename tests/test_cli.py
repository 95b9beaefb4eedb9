import csv
import io
import json
import os
import pty
import shlex
import signal
import subprocess
import sys
import time
import zipfile
from contextlib import suppress

import fastexcel
import pandas as pd
import pytest
from logs import hurry, planted_pairs, table, write_csv

import gcvqae
from gcvqae.cli import main

COMMAND = [sys.executable, "-m", "gcvqae"]
HOSTILE = ["=1+1", "@SUM(A1)", "'=quoted", "-dash", "[bold]x[/bold]", "\x1b[31mred", 'a,"b"', "007"]


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Run a command in this process. Gives its output, or with `fails` its error message."""
    monkeypatch.chdir(tmp_path)
    write_csv(tmp_path / "log.csv", planted_pairs())

    def run(line, *more, fails=False):
        monkeypatch.setattr(sys, "argv", ["gcvqae", *shlex.split(line), *map(str, more)])
        with pytest.raises(SystemExit) as ended:
            main()
        run.last = capsys.readouterr()
        assert bool(ended.value.code) == fails, run.last.err
        return ended.value.code if fails else run.last.out

    return run


@pytest.fixture
def trained(run):
    run("train log.csv -o m.gcvqae --model gcvqae --epochs 3")
    return gcvqae.load("m.gcvqae")


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_help_imports_nothing_heavy():
    probe = "import sys, gcvqae.cli; print({'torch', 'numpy', 'pyarrow', 'scipy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", probe], text=True) == "set()\n"


def test_demo(run, monkeypatch):
    hurry(monkeypatch)
    shown = run("demo")
    assert all(part in shown for part in ("synthetic", "popular", "shopper-1 bought", "gcvqae train"))
    assert all(part in shown for part in ("recent", "repeat", "seen items included", " ago"))


def test_train_reports_columns_rows_metrics_and_what_the_file_holds(run):
    shown = run("train log.csv -o m.gcvqae --model sparse-ease --set l2=5")
    assert "sparse-ease" in shown and "popular" in shown and "48 validation users" in shown
    assert all(part in run.last.err for part in ("user = user_id", "1,920 used", "every user's id and history"))
    assert gcvqae.load("m.gcvqae").options.l2 == 5


def test_lists_equal_the_python_api(run, trained):
    for words, query in {
        "--user u1 --user u2": {"users": ["u1", "u2"]},
        "--item c0-1 --item c0-2": {"history": ["c0-1", "c0-2"]},
        "--user u1 --item c0-1": {"users": "u1", "history": ["c0-1"]},
        "--all-users --include-seen": {"all_users": True, "include_seen": True},
        "--history log.csv --variety 0.5": {"history": table(planted_pairs()), "variety": 0.5},
    }.items():
        shown = run(f"recommend m.gcvqae -k 3 {words}")
        assert shown.startswith("user_id,item_id,score,rank,personal\n")
        assert [row["item_id"] for row in rows(shown)] == trained.recommend(**query, k=3)["item_id"]
    assert [r["item_id"] for r in rows(run("similar m.gcvqae --item c1-1"))] == trained.similar_items("c1-1")["item_id"]
    assert [r["user_id"] for r in rows(run("similar m.gcvqae --user u1"))] == trained.similar_users("u1")["user_id"]
    item = trained.recommend("u1")["item_id"][0]
    reasons = rows(run(f"explain m.gcvqae --user u1 --item {item}"))
    assert [row["because_of"] for row in reasons] == trained.explain(item, user="u1")["because_of"] != []


def test_filters_from_files_and_unknown_users(run, trained, tmp_path):
    (tmp_path / "allow.txt").write_text("c2-1\nc2-2\nc2-3\n")
    write_csv(tmp_path / "deny.csv", [("u1", "c2-2")])
    found = rows(run("recommend m.gcvqae --user u1 --user nobody --allow allow.txt --deny deny.csv"))
    assert sorted((row["user_id"], row["item_id"], row["personal"]) for row in found) == [
        *(("nobody", f"c2-{n}", "false") for n in (1, 2, 3)),
        *(("u1", f"c2-{n}", "true") for n in (1, 3)),
    ]
    assert "does not know the user: nobody" in run.last.err


def test_titles_from_an_items_file(run, trained, tmp_path):
    (tmp_path / "items.csv").write_bytes("item_id;name\nc2-1;Crème\n".encode("cp1252"))
    titles = "--items items.csv --items-encoding cp1252"
    run(f"train log.csv -o titled.gcvqae --model popular {titles}")
    for line in ("recommend titled.gcvqae", f"recommend m.gcvqae {titles}"):
        found = {row["item_id"]: row["title"] for row in rows(run(f"{line} --item c0-0 -k 99"))}
        assert (found["c2-1"], found["c2-2"]) == ("Crème", "")


@pytest.mark.parametrize(
    ("name", "read"),
    [("a.csv", pd.read_csv), ("a.parquet", pd.read_parquet), ("a.jsonl", lambda path: pd.read_json(path, lines=True))],
)
def test_output_goes_by_extension(run, trained, name, read):
    run(f"recommend m.gcvqae --all-users -o {name}")
    pd.testing.assert_frame_equal(read(name), trained.recommend(all_users=True).to_pandas(), check_dtype=False)


def test_evaluate_prints_one_flat_object(run, trained, tmp_path):
    target = write_csv(tmp_path / "target.csv", planted_pairs(40, seed=1))
    found = json.loads(run("evaluate m.gcvqae --target target.csv --json"))
    assert found == trained.evaluate(target).to_dict()
    assert {"ndcg@20", "ndcg@100", "recall@20", "capped_recall@50"} <= set(found)
    assert json.loads(run("evaluate log.csv --model ease --split interactions --json"))["users"] == 240
    assert "On 48 users" in run("evaluate m.gcvqae --split users --model popular")


def test_inspect_update_and_export(run, trained, tmp_path):
    assert json.loads(run("inspect log.csv --json"))["likes_per_user"]["median"] == 8
    assert all(part in run("inspect m.gcvqae") for part in ("option width", "codebook perplexity", "file megabytes"))
    write_csv(tmp_path / "new.csv", [("newcomer", "novelty")])
    run("update m.gcvqae new.csv -o m.gcvqae")
    assert "Added 1 users, 1 items" in run.last.err
    run("export m.gcvqae --what user-codes -o codes.csv")
    assert pd.read_csv("codes.csv").shape == (241, 129)
    run("export m.gcvqae -o shared.gcvqae")
    assert json.loads(run("inspect shared.gcvqae --json"))["holds_histories"] is False
    assert "group_size" in run("models gcvqae") and "sparse-ease" in run("models")


def test_tune_resumes_and_prints_a_command_that_repeats_it(run):
    run("tune log.csv -o t.gcvqae --model sparse-ease --set neighbours=9 --trials 3 --min-user-items 2")
    shown = run("tune log.csv -o t.gcvqae --model sparse-ease --set neighbours=9 --trials 5 --min-user-items 2")
    assert [line[:7] for line in run.last.err.splitlines() if line.startswith("Trial")] == ["Trial 4", "Trial 5"]
    tuned = gcvqae.load("t.gcvqae")
    run(shown.splitlines()[-1].removeprefix("gcvqae "))
    assert "--min-user-items 2" in shown and tuned.options.neighbours == 9
    assert list(gcvqae.load("t.gcvqae").recommend("u1")) == list(tuned.recommend("u1"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train missing.csv -o x.gcvqae", "missing.csv"),
        ("train log.csv -o log.csv", "is an input"),
        ("train log.csv -o nowhere/x.gcvqae", "no folder"),
        ("train log.csv -o notes.txt", "is not a model"),
        ("train log.csv -o x.gcvqae --model nope", "The models are"),
        ("train log.csv -o x.gcvqae --set width", "KEY=VALUE"),
        ("train log.csv -o x.gcvqae --device tpu", "Unknown device"),
        ("tune log.csv -o x.gcvqae --study notes.txt", "is not a study"),
        ("recommend log.csv --user u1", "not a gcvqae model"),
        ("recommend m.gcvqae", "Say who"),
        ("recommend m.gcvqae --user nobody --strict", "does not know"),
        ("recommend m.gcvqae --history log.csv -o log.csv", "is an input"),
        ("recommend m.gcvqae --user u1 -o lists.doc", "End its name"),
        ("similar m.gcvqae --item nothing", "does not know"),
        ("evaluate m.gcvqae", "--target"),
        ("evaluate log.csv --split time", "needs times"),
        ("compare log.csv --report log.csv", "is an input"),
        ("export m.gcvqae -o m.gcvqae", "is an input"),
        ("serve m.gcvqae --host 0.0.0.0", "GCVQAE_API_KEY"),
    ],
)
def test_bad_input_gets_a_message_and_loses_nothing(run, trained, tmp_path, line, message):
    (tmp_path / "notes.txt").write_text("keep me")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert message in run(line, fails=True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.fixture
def hostile(tmp_path):
    model = gcvqae.train(table([("ana", "plain"), *(("bob", item) for item in HOSTILE)]), "popular")
    model.save(tmp_path / "h.gcvqae")
    return model


def test_ids_stay_text_in_a_spreadsheet_and_round_trip(hostile, tmp_path):
    for name in ("a.csv", "a.xlsx"):
        hostile.recommend("ana").write(tmp_path / name)
    assert sorted(gcvqae.read(tmp_path / "a.csv").items.values.to_pylist()) == sorted(HOSTILE)
    sheet = fastexcel.read_excel(tmp_path / "a.xlsx").load_sheet(0).to_arrow()["item_id"].to_pylist()
    assert sorted(cell.replace("_x001B_", "\x1b") for cell in sheet) == sorted(HOSTILE)  # XML's spelling of escape
    cells = [row["item_id"] for row in rows((tmp_path / "a.csv").read_text())]
    assert {"'=1+1", "'@SUM(A1)", "-dash"} <= set(cells)
    assert b"<f>" not in zipfile.ZipFile(tmp_path / "a.xlsx").read("xl/worksheets/sheet1.xml")
    piped = subprocess.check_output([*COMMAND, "recommend", tmp_path / "h.gcvqae", "--user", "ana"], text=True)
    assert sorted(row["item_id"] for row in rows(piped)) == sorted(HOSTILE)


def test_a_terminal_gets_a_table_that_ids_cannot_steer(hostile, tmp_path):
    screen, terminal = pty.openpty()
    subprocess.run([*COMMAND, "recommend", tmp_path / "h.gcvqae", "--user", "ana"], stdout=terminal, check=True)
    os.close(terminal)
    shown = b""
    with suppress(OSError):
        while more := os.read(screen, 4096):
            shown += more
    assert b"[bold]x[/bold]" in shown and rb"\x1b[31mred" in shown and b"user_id,item_id" not in shown


def test_ctrl_c_saves_the_model_so_far(tmp_path):
    log, model = write_csv(tmp_path / "log.csv", planted_pairs()), tmp_path / "m.gcvqae"
    screen, terminal = pty.openpty()
    words = [*COMMAND, "train", log, "-o", model, "--model", "gcvqae", "--epochs", "100000"]
    with subprocess.Popen(words, stderr=terminal, env=os.environ | {"TERM": "xterm", "COLUMNS": "120"}) as process:
        shown, deadline = b"", time.monotonic() + 120
        while b"loss" not in shown and time.monotonic() < deadline and process.poll() is None:
            shown += os.read(screen, 4096)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    assert b"left" in shown and gcvqae.load(model).report.interrupted


@pytest.mark.parametrize(
    ("line", "module"),
    [
        ("reproduce --quick", "matplotlib"),
        ("compare log.csv --report report.html", "jinja2"),
        ("tune log.csv -o m.gcvqae", "optuna"),
        ("serve m.gcvqae", "fastapi"),
    ],
)
def test_a_missing_extra_names_its_install_command(run, monkeypatch, line, module):
    monkeypatch.setitem(sys.modules, module, None)
    assert "pip install" in run(line, fails=True)


@pytest.mark.parametrize("day", ["", "user_id,item_id\n", "user_id,item_id\n,c0-1\n"])
def test_an_update_with_nothing_new_says_so_and_succeeds(run, trained, tmp_path, day):
    (tmp_path / "day.csv").write_text(day)
    before = (tmp_path / "m.gcvqae").stat().st_mtime_ns
    for output in ("m.gcvqae", "next.gcvqae"):
        run(f"update m.gcvqae day.csv -o {output}")
        assert "Nothing was new" in run.last.err and gcvqae.load(output).checksum == trained.checksum
    assert (tmp_path / "m.gcvqae").stat().st_mtime_ns == before


def test_a_filter_that_matches_nothing_gets_one_line(run, trained, tmp_path):
    (tmp_path / "deny.txt").write_text("C2-1\n")
    run("recommend m.gcvqae --user u1 --deny deny.txt")
    assert run.last.err == "Warning: None of the items in one deny list is known to the model.\n"


def test_update_reads_as_train_did_and_says_so(run, tmp_path):
    (tmp_path / "shop.csv").write_text("invoice,customer,sku,event\ni1,ana,rug,purchase\ni2,bob,mug,view\n")
    (tmp_path / "day.csv").write_text("invoice,customer,sku,event\ni3,cy,rug,purchase\ni4,cy,pot,view\n")
    run("train shop.csv -o m.gcvqae --model popular --user-column invoice --where event=purchase")
    run("update m.gcvqae day.csv -o m.gcvqae")
    assert "user = invoice" in run.last.err and "Only rows where event=purchase" in run.last.err
    assert (gcvqae.load("m.gcvqae").users, gcvqae.load("m.gcvqae").items) == (["i1", "i3"], ["rug"])
