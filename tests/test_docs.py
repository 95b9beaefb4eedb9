"""The docs' examples run, their links lead somewhere, and the reference is current.

A page's `python` and `sh` blocks run in order, in a folder with the files that the README's commands make.
Commands that need a network, a checkout or minutes stand in `text` blocks.
"""

import os
import re
import runpy
import shlex
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from logs import LOOPBACK, hurry

from gcvqae.cli import main
from gcvqae.models import registry

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def command(line):
    """gcvqae's own commands run in this process, which spares PyTorch's start-up."""
    words = shlex.split(line, comments=True)
    if words[0] != "gcvqae":
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        environment = os.environ | {"PATH": path, "no_proxy": "localhost", "GLOO_SOCKET_IFNAME": LOOPBACK}
        return subprocess.run(line, shell=True, check=True, env=environment, timeout=240)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as ended:
        patch.setattr(sys, "argv", words)
        main()
    assert not ended.value.code, line


@contextmanager
def server(line, port):
    with subprocess.Popen([sys.executable, "-m", *shlex.split(line)[:-1]], stderr=subprocess.PIPE) as process:
        try:
            assert port.encode() in process.stderr.readline()
            yield
        finally:
            process.kill()


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        hurry(patch)
        patch.chdir(folder := tmp_path_factory.mktemp("docs"))
        command("gcvqae demo -o events.csv")
        command("gcvqae train events.csv -o shop.gcvqae")
    return folder


@pytest.mark.parametrize("page", [p for p in PAGES if re.search("```(python|sh)", p.read_text())], ids=lambda p: p.stem)
def test_the_examples_run(page, files, tmp_path, monkeypatch, capsys):
    if "gcvqae demo -o" not in (text := page.read_text()):
        shutil.copytree(files, tmp_path, dirs_exist_ok=True)
    hurry(monkeypatch)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("gcvqae.models.options._by_name", registry())  # a copy, since a page adds a model
    with socket.create_server(("127.0.0.1", 0)) as free:
        names, printed, port = {}, "", str(free.getsockname()[1])
    for kind, code in BLOCK.findall(text):
        assert kind in ("python", "sh", "text", "output")
        if kind == "output":  # its figures depend on the processor, so only its shape is held
            assert code.split("\n")[0].split() == printed.split("\n")[0].split()
            assert code.count("\n") == printed.count("\n")
        elif kind == "python":
            exec(code, names)
        elif kind == "sh":
            with ExitStack() as servers:
                for line in code.replace("\\\n", "").replace("8000", port).splitlines():
                    servers.enter_context(server(line, port)) if line.endswith("&") else command(line)
        printed = capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (name or page.name)
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_reference_is_current():
    for path, text in runpy.run_path(str(ROOT / "docs/reference.py"))["pages"]().items():
        assert path.read_text(encoding="utf-8") == text, "Run python docs/reference.py"
