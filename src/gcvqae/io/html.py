"""Tables as a notebook shows them."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

from gcvqae.io.text import TextTable, printable


def _text(value: Any) -> str:
    return escape(printable(value))


def html_table(header: Sequence[str], rows: Iterable[Sequence[Any]], caption: str = "") -> str:
    """Its classes keep a notebook from reading two prices in dollars as a formula."""
    head = "".join(f"<th>{_text(name)}</th>" for name in header)
    body = "".join("<tr>" + "".join(f"<td>{_text(cell)}</td>" for cell in row) + "</tr>" for row in rows)
    above = f'<caption style="caption-side: top; text-align: left">{_text(caption)}</caption>' if caption else ""
    return (
        f'<table class="tex2jax_ignore mathjax_ignore">{above}'
        f"<thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
    )


def html_tables(tables: Iterable[TextTable]) -> str:
    return "".join(html_table(table.header, table.rows, table.caption) for table in tables)


def html_paragraphs(texts: Iterable[str]) -> str:
    return "".join(f'<p class="tex2jax_ignore mathjax_ignore">{_text(text)}</p>' for text in texts)
