"""One self-contained page for one or more results: the finding first, then figures and pictures."""

import base64
import contextlib
import html
import importlib.util
import io
import os
import shutil
import uuid
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from biasvar.questions.result import Result, Summary, Table, printable
from biasvar.report.html import body, element

_STYLE = """
* { box-sizing: border-box; }
body { margin: 0; background: #f5f6f8; color: #1f2933; font: 16px/1.5 system-ui, sans-serif; }
main { max-width: 1280px; margin: auto; padding: 32px 20px; overflow-wrap: break-word; }
h1 { font-size: 1.5rem; line-height: 1.3; margin: 0 0 20px; }
h2 { font-size: 1.2rem; margin: 0 0 8px; }
p { max-width: 90ch; margin: 10px 0; }
section, article, aside { background: #fff; border: 1px solid #e4e7eb; border-radius: 8px;
  padding: 18px 22px; margin-bottom: 18px; }
.findings, .pictures { display: grid; gap: 0 18px;
  grid-template-columns: repeat(auto-fill, minmax(min(350px, 100%), 1fr)); }
.findings { grid-template-columns: repeat(auto-fit, minmax(min(420px, 100%), 1fr)); }
article { border-top: 4px solid #1f77b4; }
article h2 { font-size: .9rem; color: #52606d; margin: 0; }
article strong { display: block; font-size: 1.2rem; line-height: 1.35; margin: 4px 0; }
aside { background: #fff8ec; border-color: #f0d3a0; }
table { display: block; overflow-x: auto; border-collapse: collapse; margin: 16px 0;
  font-variant-numeric: tabular-nums; }
th, td { padding: 5px 14px; border-bottom: 1px solid #e4e7eb; }
th { font-size: .85rem; color: #52606d; }
th:first-child, td:first-child { padding-left: 0; }
td[style$="right"] { white-space: nowrap; }
img { width: 100%; margin-top: 16px; }
"""
_HEAD = f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>{_STYLE}</style>"""


def _picture(result: Result, kind: str) -> str:
    import matplotlib
    from matplotlib.figure import Figure

    from biasvar.report.plots import SIZE, draw

    figure, svg = Figure(figsize=SIZE, layout="constrained"), io.BytesIO()
    ax = draw(result, figure.add_subplot(), kind)
    # Text is left to the browser, which has fonts for every script. The salt makes ids repeat.
    settings: Any = {"svg.fonttype": "none", "svg.hashsalt": "biasvar"}
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(svg, format="svg", dpi=150, metadata={"Date": None})
    source = "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
    return f'<img alt="{html.escape(ax.get_title("left"))}" src="{source}">'


def _pictures(result: Result) -> str:
    if importlib.util.find_spec("matplotlib") is None:
        return element("p", 'For pictures, install matplotlib: pip install "biasvar[plot]"')
    from biasvar.report.plots import kinds

    return f'<div class="pictures">{"".join(_picture(result, k) for k in kinds(result))}</div>'


def _finding(result: Any) -> list[str]:
    """Return a diagnosis's verdict and what to do about it. Other results have neither."""
    return [result.headline, result.advice] if hasattr(result, "advice") else []


def _card(name: str, result: Result) -> str:
    headline, advice = _finding(result)
    heading = element("h2", name) if name else ""
    return f"<article>{heading}{element('strong', headline)}{element('p', advice)}</article>"


def _section(name: str, result: Result, page_title: str) -> str:
    title, parts = result.summary()
    said = [*_finding(result), page_title]
    heading = " · ".join(part for part in (name, title) if part and part not in said)
    rest = body(part for part in parts if isinstance(part, Table) or part not in said)
    return f"<section>{element('h2', heading) * bool(heading)}{rest}{_pictures(result)}</section>"


def page(
    results: Mapping[str, Result], about: Summary | None = None, cautions: Sequence[str] = ()
) -> str:
    """Return the page for some named results.

    `about` gives its title and closing notes, and `cautions` follow the findings.
    """
    first = next(iter(results.values()))
    title = about.title if about else "Diagnosis" if _finding(first) else first.summary().title
    cards = "".join(_card(name, result) for name, result in results.items() if _finding(result))
    blocks = [element("h1", title), f'<div class="findings">{cards}</div>']
    if cautions:
        blocks.append(
            f"<aside>{element('h2', 'Check before you trust this')}{body(cautions)}</aside>"
        )
    blocks += [_section(name, result, title) for name, result in results.items()]
    if about and about.parts:
        blocks.append(
            f"<section>{element('h2', 'How the table was read')}{body(about.parts)}</section>"
        )
    return "\n".join([_HEAD, element("title", title), "<main>", *blocks, "</main>\n</html>\n"])


def write_page(
    path: str | os.PathLike[str],
    results: Mapping[str, Result],
    about: Summary | None = None,
    cautions: Sequence[str] = (),
) -> None:
    """Write the page beside its place and then move it there, so that an old one is never lost."""
    content, place = page(results, about, cautions), Path(path).resolve()
    draft = place.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        if place.exists() and not place.is_file():
            raise OSError(None, "it is not a regular file")
        draft.write_text(content, encoding="utf-8")
        if place.exists():
            shutil.copymode(place, draft)
        draft.replace(place)
    except OSError as error:
        raise type(error)(f"Cannot write {printable(path)}: {error.strerror}.") from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
