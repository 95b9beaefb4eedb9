import subprocess
import sys
from typing import Any

import pytest
import typer
from typer.testing import CliRunner

from gcvqae import read
from gcvqae.cli.read_options import with_read_options
from gcvqae.errors import GcvqaeError


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"user_colum": "a"}, "user_column"),
        ({"min_rating": float("nan")}, "--min-rating"),
        ({"min_rating": 3}, "--rating-column"),
        ({"min_user_items": -1}, "--min-user-items"),
        ({"where": "event"}, "--where"),
        ({"encoding": "rot13"}, "--encoding"),
        ({"item_column": 9}, "--item-column"),
        ({"user_column": 2, "item_column": "item"}, "different"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(GcvqaeError, match=message):
        read({"user": [1], "item": [2]}, **options)


def test_flags_arrive_as_a_dict():
    app, calls = typer.Typer(), []

    @app.command()
    @with_read_options
    def train(log: str, seed: int = 0, *, reading: dict[str, Any]):
        calls.append((log, seed, reading))

    flags = "--seed 3 --no-header --min-rating 0 --where a=1 --where b=2 --user-column 2"
    for arguments in ("x", f"x {flags}"):
        assert CliRunner().invoke(app, arguments).exit_code == 0
    given = {"header": False, "min_rating": 0, "where": ["a=1", "b=2"], "user_column": "2"}
    assert calls == [("x", 0, {}), ("x", 3, given)]
    assert "Reading the log" in CliRunner().invoke(app, "--help").output


def test_options_import_nothing_heavy():
    check = "import sys, gcvqae.data.reading.options; sys.exit(bool({'numpy', 'pyarrow'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", check], check=True)
