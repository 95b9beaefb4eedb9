"""Running the command line from tests."""

import shlex
import sys

import pytest
from logs import planted_pairs, write_csv

from gcvqae.cli import main


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Run a command in this process, in a folder with log.csv. Gives its exit code or error; `run.said` has stderr."""
    monkeypatch.chdir(tmp_path)
    write_csv(tmp_path / "log.csv", planted_pairs())

    def run(line):
        monkeypatch.setattr(sys, "argv", ["gcvqae", *shlex.split(line)])
        with pytest.raises(SystemExit) as ended:
            main()
        run.printed, run.said = capsys.readouterr()
        return ended.value.code or 0

    return run
