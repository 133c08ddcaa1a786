"""Draws HTML pages, which have no script and load nothing: their frame, and a timeline."""

import html
from collections.abc import Callable, Sequence
from importlib.resources import files

import click

from agentloop.cli.screen import one_line
from agentloop.cli.text import safe, safe_json
from agentloop.timeline import Row, Scale, Timeline, words

_PAGE_CHARACTERS = 2_000_000
"""Shared among the rows, each of whose texts gets from 1,000 to 20,000 characters."""

_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title} - agentloop</title>
<style>{style}</style>
</head>
<body>
<h1>{title}</h1>
{body}
</body>
</html>
"""
_TIMELINE = """<p class="quiet">{origin}</p>
<dl>{totals}</dl>
<p class="quiet key"><i class="model"></i>model <i class="tool"></i>tool <i class="bad"></i>failed
<i class="wait"></i>waiting <i class="gap"></i>stopped, not to scale.
Open a row for its arguments and result.</p>
<main>
{rows}
</main>
"""
_FOLD = 50


def _html_name(context: click.Context, option: click.Parameter, name: str | None) -> str | None:
    if name is not None and not name.lower().endswith((".html", ".htm")):
        raise click.UsageError("The name of the --html FILE must end in .html.")
    return name


html_option = click.option(
    "--html", metavar="FILE", callback=_html_name, help="Write one self-contained page."
)


def document(title: str, body: str) -> str:
    style = files(__package__).joinpath("page.css").read_text("utf-8")
    return _PAGE.format(title=escaped(title), style=style, body=body)


def folded(items: Sequence[str], noun: str, hint: Callable[[slice], str] | None = None) -> str:
    """Many items in groups of 50, of which only the first is open."""
    if len(items) <= 2 * _FOLD:
        return "\n".join(items)
    groups = (slice(n, min(n + _FOLD, len(items))) for n in range(0, len(items), _FOLD))
    return "\n".join(
        f'<details class="fold"{" open" * (not group.start)}><summary>{noun} {group.start + 1:,} '
        f"to {group.stop:,} <small>{escaped(hint(group)) if hint else ''}</small></summary>"
        f"<section>{''.join(items[group])}</section></details>"
        for group in groups
    )


def page(timeline: Timeline, title: str) -> str:
    limit = max(1_000, min(20_000, _PAGE_CHARACTERS // max(len(timeline.rows), 1)))
    totals, rows = words.totals(timeline).items(), timeline.rows
    drawn = [_row(row, timeline.scale, limit) for row in rows]
    body = _TIMELINE.format(
        origin=escaped(words.origin(timeline)),
        totals="".join(f"<div><dt>{k}</dt><dd>{escaped(v)}</dd></div>" for k, v in totals),
        rows=folded(drawn, "Rows", lambda group: _hint(rows[group])),
    )
    return document(title, body)


def _hint(rows: Sequence[Row]) -> str:
    """What a folded group hides: its failures, and its first prompt."""
    failed = sum(row.outcome not in ("ok", "pending", "unfinished") for row in rows)
    prompt = next((row.text for row in rows if row.label == "user"), "")
    return (f"({failed} failed) " if failed else "") + one_line(prompt, 120)


def _row(row: Row, scale: Scale, limit: int) -> str:
    sections = {"Reasoning": row.reasoning, "Reply" if row.reasoning else "": row.text}
    hint = ""
    if row.call:
        arguments = row.call.broken or safe_json(row.call.arguments, indent=2)
        sections = {f"Arguments of {one_line(row.call.id)}": arguments, "Result": row.text}
        hint = one_line(", ".join(map(safe_json, row.call.arguments.values())), 80)
    body = "".join(
        f"{f'<h2>{escaped(name)}</h2>' if name else ''}"
        f"<pre>{escaped(words.bounded(text, limit))}</pre>"
        for name, text in sections.items()
        if text
    )
    state = {"ok": "", "pending": " open", "unfinished": " open"}.get(row.outcome, " bad")
    summary = (
        f'<span class="label">{escaped(one_line(row.label))} <small>{escaped(hint)}</small></span>'
        f'<span class="track">{_bars(row, scale)}</span>'
        f'<span class="took">{words.took(row)}</span>'
        f'<span class="note">{escaped(one_line(words.note(row), 500))}</span>'
    )
    opened = " open" if not row.call and len(row.text or row.reasoning) < 1_000 else ""
    attributes = f'class="{row.kind}{state}" style="--depth:{row.depth * 2 + bool(row.call)}"'
    if not body:
        return f'<div {attributes}><div class="row">{summary}</div></div>'
    return f'<details {attributes}{opened}><summary class="row">{summary}</summary>{body}</details>'


def _bars(row: Row, scale: Scale) -> str:
    def bar(kind: str, since: float, until: float) -> str:
        left, right = scale.place(since), scale.place(until)
        return f'<i class="{kind}" style="left:{left:.2%};width:{max(right - left, 0):.2%}"></i>'

    waiting = bar("wait", row.queued, row.start) if row.start > row.queued else ""
    return waiting + (bar("run", row.start, row.end) if words.took(row) else "")


def escaped(text: str) -> str:
    return html.escape(safe(text))
