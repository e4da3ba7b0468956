"""Render and write HTML pages."""

from pathlib import Path
from typing import Any

import jinja2

_PAGES = jinja2.Environment(loader=jinja2.PackageLoader("fewlabel.report", "."), autoescape=True)
_PAGES.filters |= {"percent": "{:.1%}".format, "commas": "{:,}".format}


def render_page(template: str, **values: Any) -> str:
    """Fill in a template of this package. Every value is escaped."""
    return _PAGES.get_template(template).render(**values)


def write_page(file: Path, page: str) -> None:
    """Write a page as UTF-8, with the same bytes on every system."""
    file.write_text(page, encoding="utf-8", errors="backslashreplace", newline="\n")
