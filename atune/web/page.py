"""The HTML: one file with its style, its scripts and plotly.js, which can load nothing else."""

from base64 import b64encode
from hashlib import sha256
from html import escape
from importlib.resources import files
from string import Template
from typing import Any

import orjson

from atune.analysis.charts_parts import COLOURS, SCALES
from atune.version import __version__

# They share one scope, and the last starts the page.
_SCRIPTS = ("text", "elements", "view", "packs", "plots", "table", "history", "cards", "page")
_MOST_TITLES = 3


def page(report: dict[str, Any] | None) -> bytes:
    """Without a report's data, the page asks its server, and may reach that alone."""
    library = (files("plotly") / "package_data" / "plotly.min.js").read_text(encoding="utf-8")
    script = "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    policy = {
        "default-src": "'none'",
        "script-src": f"{_hash(library)} {_hash(script)}",
        # plotly styles what it draws. A style can fetch nothing, as no source is allowed.
        "style-src": "'unsafe-inline'",
        "img-src": "data:",
        "connect-src": "'none'" if report else "'self'",
        "base-uri": "'none'",
        "form-action": "'none'",
    }
    data = {"version": __version__, "scales": SCALES, "report": report}
    tones = "".join(f"--{tone}:{colour};" for tone, colour in COLOURS.items())
    # For what reads the file and runs no script, such as a search or a preview.
    titles = [each["title"] for each in report["studies"]] if report else []
    title = " · ".join([*titles[:_MOST_TITLES], "atune report" if report else "atune"])
    parts = {
        "title": escape(title),
        "policy": "; ".join(f"{name} {sources}" for name, sources in policy.items()),
        "style": f":root{{{tones}}}\n{_asset('page.css')}",
        "library": library,
        "script": script,
    }
    # The data can be most of the page, so it stays bytes and is copied as little as may be.
    halves = (Template(half).substitute(parts) for half in _asset("page.html").split("$data"))
    # With no "<" in it, no text can end the element that holds the data.
    return orjson.dumps(data).replace(b"<", b"\\u003c").join(half.encode() for half in halves)


def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"
