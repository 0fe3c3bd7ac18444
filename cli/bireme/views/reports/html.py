"""A document as one HTML file: no script, and nothing to fetch."""

import base64
import hashlib
from importlib.resources import files

import jinja2
from markupsafe import Markup

from bireme.views.reports.document import Document, spans, visible


def to_html(document: Document) -> str:
    own = files("bireme.views.reports")
    style = (own / "page.css").read_text(encoding="utf-8")
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_shown,
    )
    environment.filters.update(kind=lambda value: type(value).__name__, spans=spans)
    page = environment.from_string((own / "page.html.jinja").read_text(encoding="utf-8"))
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    return page.render(document=document, style=Markup(style), digest=Markup(digest)).lstrip()


def _shown(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.2f}".rstrip("0").rstrip(".")
    return visible(value) if isinstance(value, str) and not isinstance(value, Markup) else value
