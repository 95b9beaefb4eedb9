"""The pages that the service shows."""

import base64
import hashlib
from importlib.resources import files

_SCRIPTS = "state.js", "server.js", "elements.js", "views.js"


def _text(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")


def _source(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def inspection_page() -> tuple[str, str]:
    """As one file, and a content policy that lets it run only its own script and reach only its own server."""
    style, script = _text("page.css"), "\n".join(map(_text, _SCRIPTS))
    page = _text("page.html").replace("/* STYLE */", style).replace("/* SCRIPT */", script)
    policy = (
        f"default-src 'none'; script-src {_source(script)}; style-src {_source(style)}; connect-src 'self'; "
        "img-src data:; form-action 'none'; frame-ancestors 'none'"
    )
    return page, policy


def api_page() -> str:
    return _text("openapi.html")
