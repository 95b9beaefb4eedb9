"""Each feature of the default model through Python, the command line and HTTP. A command's time includes start-up."""

import json
import os
import sys
from collections.abc import Callable
from http.client import HTTPConnection
from typing import Any

import numpy as np
from harness import WORK, Split, header, measured, row, timed
from serving import free_port, our_server

import gcvqae
from gcvqae.io.results import write_tables

_JSON = {"Content-Type": "application/json"}


def _median(action: Callable[[], Any]) -> str:
    """After one call to warm up, of up to 21 calls within two seconds."""
    seconds = [timed(action)[1] for _ in range(2)][1:]
    while sum(seconds) < 2 and len(seconds) < 21:
        seconds.append(timed(action)[1])
    return f"{1000 * np.median(seconds):,.1f} ms"


def _command(*words: Any) -> str:
    return f"{measured(sys.executable, '-m', 'gcvqae', *words)[1]:.1f} s"


def interfaces(split: Split) -> None:
    path, log = split.model_file("hybrid"), split.folder / "train.csv"
    target, history = split.folder / "target.csv", split.folder / "history.csv"
    model = gcvqae.load(path)
    user, allowed = model.users[len(model.users) // 2], model.items[::100]
    items, best = model.history(user)["item_id"], model.recommend(user)["item_id"][0]
    (allow := WORK / "allow.csv").write_text("\n".join(["item_id", *allowed]))
    pairs = model.recommend(model.users[:1000], k=100).table.select(["user_id", "item_id"])
    write_tables([pairs], WORK / "pairs.csv")
    # Each feature in Python, as a command, and as a request.
    features = {
        "Read and describe the log": (lambda: gcvqae.read(log).describe(), ["inspect", log], None),
        "Load and describe the model": (lambda: gcvqae.load(path).describe(), ["inspect", path], None),
        "Top 10 for a user": (
            lambda: model.recommend(user),
            ["recommend", path, "--user", user],
            (f"/users/{user}/recommendations", None),
        ),
        "The same among 1% of the items": (
            lambda: model.recommend(history=items, allow=allowed),
            ["recommend", path, "--user", user, "--allow", allow],
            ("/recommendations", {"history": items, "allow": allowed}),
        ),
        "Similar items": (
            lambda: model.similar_items(best),
            ["similar", path, "--item", best],
            (f"/items/{best}/similar", None),
        ),
        "Similar users": (
            lambda: model.similar_users(user),
            ["similar", path, "--user", user],
            (f"/users/{user}/similar", None),
        ),
        "What goes with an item": (
            lambda: model.together(best),
            ["together", path, "--item", best],
            (f"/items/{best}/together", None),
        ),
        "An item's audience of 100": (
            lambda: model.audience(best, 100),
            ["audience", path, "--item", best, "-k", 100],
            (f"/items/{best}/audience?k=100", None),
        ),
        "Score 100 items for a user": (
            lambda: model.score(allowed[:100], user=user),
            None,
            ("/scores", {"user_id": user, "items": allowed[:100]}),
        ),
        "Score 100 items for each of 1,000 users": (
            lambda: model.score(pairs),
            ["score", path, WORK / "pairs.csv"],
            None,
        ),
        "Forget a user": (
            lambda: gcvqae.forget(model, user),
            ["forget", path, "--user", user, "-o", WORK / "forgotten.gcvqae"],
            None,
        ),
        "Explain an item": (
            lambda: model.explain(best, user=user),
            ["explain", path, "--user", user, "--item", best],
            ("/explanations", {"user_id": user, "item_id": best}),
        ),
        "Top 10 for all users, to CSV": (
            lambda: model.recommend(all_users=True).write(WORK / "lists.csv"),
            ["recommend", path, "--all-users", "-o", WORK / "lists.csv"],
            None,
        ),
        "Evaluate": (
            lambda: model.evaluate(target, history),
            ["evaluate", path, "--target", target, "--history", history],
            None,
        ),
        "Export user codes": (
            model.user_codes,
            ["export", path, "--what", "user-codes", "-o", WORK / "codes.parquet"],
            None,
        ),
    }
    header("job", "Python", "HTTP", "command")
    with our_server(port := free_port(), path):

        def request(route: str, body: Any) -> None:
            connection = HTTPConnection("127.0.0.1", port)
            connection.request("POST" if body else "GET", route, body and json.dumps(body), _JSON)
            assert connection.getresponse().status == 200

        for name, (call, words, asked) in features.items():
            over_http = _median(lambda asked=asked: request(*asked)) if asked else ""
            row(name, _median(call), over_http, _command(*words) if words else "")


def one_command(split: Split) -> None:
    """A whole `recommend --user`, taking turns with an import of PyTorch."""
    path = split.model_file("hybrid")
    ours = "-m", "gcvqae", "recommend", path, "--user", gcvqae.load(path).users[0]
    turns = [[measured(sys.executable, *words)[1] for words in (ours, ("-c", "import torch"))] for _ in range(8)]
    command, importing = np.median(turns[1:], axis=0)
    header("`gcvqae recommend --user`", "`import torch`", "ratio")
    row(f"{command:.2f} s", f"{importing:.2f} s", f"{command / importing:.2f}")


def start_up(split: Split) -> None:
    header("command", "first run, which compiles", "later runs")
    os.environ["NUMBA_CACHE_DIR"] = str(WORK / "compiled")
    for words in (["--help"], ["demo"]):
        row(f"`gcvqae {words[0]}`", _command(*words), _command(*words))
    del os.environ["NUMBA_CACHE_DIR"]
