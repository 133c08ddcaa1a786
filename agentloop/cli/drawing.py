"""Draws a timeline in the terminal: as a transcript, and as a waterfall."""

from collections.abc import Iterator

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from agentloop.cli.screen import call_line, glyphs, mark, one_line
from agentloop.cli.text import safe
from agentloop.timeline import Row, Scale, Timeline, words

_MESSAGE_CHARACTERS = 4_000
_RESULT_CHARACTERS = 300
_LABEL_CELLS = 24


def print_transcript(console: Console, timeline: Timeline) -> None:
    for row in timeline.rows:
        if row.label == "user" and row.kind == "message":
            console.print()
        for indent, line in _lines(console, row):
            console.print(Padding.indent(line, 4 * row.depth + indent))


def _lines(console: Console, row: Row) -> Iterator[tuple[int, Text]]:
    if row.call:
        call = call_line(row.call, _RESULT_CHARACTERS)
        yield 2, Text.assemble(mark(console, row.outcome), " ", call)
        yield 4, Text(one_line(row.text, _RESULT_CHARACTERS) or words.note(row), "dim")
    elif row.kind == "gap":
        yield 0, Text(f"({row.label} for {words.took(row)})", "dim")
    elif row.text or row.reasoning:
        # Indented under its speaker, so that no text can pass for another speaker's.
        stop = f" ({row.outcome})" if row.kind == "model" and row.outcome != "ok" else ""
        yield 0, Text(one_line(row.label) + stop, f"bold {_colour(row)}")
        thought = row.reasoning and f"Thought: {row.reasoning}"
        for text, style in ((thought, "dim italic"), (row.text, "")):
            if text:
                yield 2, Text(safe(words.bounded(text, _MESSAGE_CHARACTERS)), style)


def print_waterfall(console: Console, timeline: Timeline) -> None:
    rows = [row for row in timeline.rows if row.kind != "message"]
    cells = max(10, min(60, (console.width - _LABEL_CELLS) * 2 // 5 + 8))
    table = Table.grid(padding=(0, 1))
    table.add_column(no_wrap=True, max_width=_LABEL_CELLS, overflow="crop")
    table.add_column(no_wrap=True, width=cells, overflow="crop")
    table.add_column(no_wrap=True, justify="right")
    table.add_column(style="dim", overflow="fold")
    for row in rows:
        label = Text("  " * (row.depth + bool(row.call)) + one_line(row.label), _colour(row))
        bar = _bar(console, row, timeline.scale, cells)
        table.add_row(label, bar, words.took(row), Text(one_line(words.note(row))))
    console.print(table)
    key = "█ running   · waiting" + ("   ╱ stopped, not to scale" if timeline.scale.folded else "")
    console.print(Text(glyphs(console, key), "dim"))


def _bar(console: Console, row: Row, scale: Scale, cells: int) -> Text:
    queued, start, end = (round(scale.place(at) * cells) for at in (row.queued, row.start, row.end))
    start = min(start, cells - 1)
    queued = min(queued, start) if row.waits or not row.attempts else start
    length = max(end - start, 1) if words.took(row) else 0
    return Text.assemble(
        " " * queued,
        (glyphs(console, "·" * (start - queued)), "yellow"),
        (glyphs(console, ("╱" if row.kind == "gap" else "█") * length), _colour(row)),
    )


def _colour(row: Row) -> str:
    if row.outcome != "ok":
        return "yellow" if row.outcome in ("pending", "unfinished") else "red"
    return {"message": "blue", "model": "magenta", "tool": "green", "gap": "dim"}[row.kind]
