"""Draws a timeline as one HTML page, which has no script and loads nothing."""

import html
from importlib.resources import files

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
<p class="quiet">{origin}</p>
<dl>{totals}</dl>
<p class="quiet key"><i class="model"></i>model <i class="tool"></i>tool <i class="bad"></i>failed
<i class="wait"></i>waiting <i class="gap"></i>stopped, not to scale.
Open a row for its arguments and result.</p>
<main>
{rows}
</main>
</body>
</html>
"""


def page(timeline: Timeline, title: str) -> str:
    limit = max(1_000, min(20_000, _PAGE_CHARACTERS // max(len(timeline.rows), 1)))
    totals = words.totals(timeline).items()
    return _PAGE.format(
        title=_text(title),
        style=files(__package__).joinpath("page.css").read_text("utf-8"),
        origin=_text(words.origin(timeline)),
        totals="".join(f"<div><dt>{k}</dt><dd>{_text(v)}</dd></div>" for k, v in totals),
        rows="\n".join(_row(row, timeline.scale, limit) for row in timeline.rows),
    )


def _row(row: Row, scale: Scale, limit: int) -> str:
    sections = {"Reasoning": row.reasoning, "Reply" if row.reasoning else "": row.text}
    hint = ""
    if row.call:
        arguments = row.call.broken or safe_json(row.call.arguments, indent=2)
        sections = {f"Arguments of {one_line(row.call.id)}": arguments, "Result": row.text}
        hint = one_line(", ".join(map(safe_json, row.call.arguments.values())), 80)
    body = "".join(
        f"{f'<h2>{_text(name)}</h2>' if name else ''}<pre>{_text(words.bounded(text, limit))}</pre>"
        for name, text in sections.items()
        if text
    )
    state = {"ok": "", "pending": " open", "unfinished": " open"}.get(row.outcome, " bad")
    summary = (
        f'<span class="label">{_text(one_line(row.label))} <small>{_text(hint)}</small></span>'
        f'<span class="track">{_bars(row, scale)}</span>'
        f'<span class="took">{words.took(row)}</span>'
        f'<span class="note">{_text(one_line(words.note(row), 500))}</span>'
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


def _text(text: str) -> str:
    return html.escape(safe(text))
