"""Draws the reports of a comparison: in a terminal, as JSON and as a page."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

from rich import box
from rich.console import Console, RenderableType
from rich.table import Column, Table

from agentloop.cli.page import document, escaped, folded
from agentloop.cli.screen import one_line
from agentloop.testing.comparison.report import VERDICTS, Case, Line, Report, Trajectory
from agentloop.timeline import words

_SHOWN = 10
"""Cases for each model that a terminal shows, and that a page shows unfolded."""
_MEASURES: dict[str, tuple[Callable[[Trajectory], float | None], Callable[[float], str]]] = {
    "steps": (lambda side: side.steps, "{:.1f}".format),
    "tokens": (lambda side: side.usage.total_tokens or None, "{:,.0f}".format),
    "cost": (lambda side: side.usage.cost, "${:.4f}".format),
    "latency": (lambda side: side.seconds, words.duration),
}


def _means(report: Report) -> dict[str, tuple[float | None, float | None]]:
    """Now and then, over the cases that both sides answered: a stopped one would look cheap."""
    cases = [case for case in report.cases if case.now.answered and case.recorded.answered]

    def mean(values: list[Any]) -> float | None:
        return fmean(values) if values and None not in values else None

    return {
        name: (mean([of(case.now) for case in cases]), mean([of(case.recorded) for case in cases]))
        for name, (of, _) in _MEASURES.items()
    }


def _summary(reports: Sequence[Report]) -> list[list[str]]:
    """Rows of a label and a cell for each model."""
    columns = []
    for report in reports:
        column = {"": one_line(report.model)}
        for verdict, s in report.shares.items():
            column[verdict] = f"{s.count:,}: {s.share:.0%} ({s.low:.0%} to {s.high:.0%})"
        # Where nothing was written, a model that does nothing is the same too.
        if wrote := [c.verdict for c in report.cases if c.recorded_writes and not c.skipped]:
            column["same, of those with writes"] = f"{wrote.count('same'):,} of {len(wrote):,}"
        if skipped := sum(case.skipped for case in report.cases):
            column["not run: over budget"] = f"{skipped:,}"
        if report.agreement is not None:
            column["agrees with itself"] = f"{report.agreement:.0%}"
        for name, means in _means(report).items():
            now, then = ("?" if mean is None else _MEASURES[name][1](mean) for mean in means)
            column[f"{name} a run"] = f"{now} (was {then})"
        columns.append(column | {"used in all": words.spending(report.usage)})
    labels = dict.fromkeys(label for column in columns for label in column)
    return [[label, *(column.get(label, "") for column in columns)] for label in labels]


def _notable(report: Report) -> list[Case]:
    cases = (case for case in report.cases if case.verdict != "same" and not case.skipped)
    return sorted(cases, key=lambda case: VERDICTS.index(case.verdict))


def _title(case: Case) -> str:
    run = f", run {case.run}" if case.run else ""
    return one_line(case.session) + run + (f", attempt {case.attempt}" if case.attempt > 1 else "")


def as_json(report: Report) -> dict[str, Any]:
    usages = {"usage": report.usage, "recorded_usage": report.recorded_usage}
    return {
        "model": report.model,
        "shares": report.shares,
        "agreement": report.agreement,
        "means": {
            name: {"now": now, "recorded": then} for name, (now, then) in _means(report).items()
        },
        **{
            name: {"input_tokens": u.input_tokens, "output_tokens": u.output_tokens, "cost": u.cost}
            for name, u in usages.items()
        },
        "cases": report.cases,
    }


def print_reports(console: Console, reports: Sequence[Report]) -> None:
    head, *rows = _summary(reports)
    console.print(_table(head, rows, expand=False))
    for report in reports:
        cases = _notable(report)
        for case in cases[:_SHOWN]:
            console.print(f"\n{case.verdict}: {_title(case)}", style="bold")
            for line in (*([f"> {case.prompt}"] if case.prompt else ()), *case.reasons[:4]):
                console.print(one_line(line, 1000))
            if case.run:
                sides = [_around(case.recorded), _around(case.now)]
                console.print(_table(["recorded", one_line(report.model)], [sides], expand=True))
        if more := len(cases[_SHOWN:]):
            console.print(f"\n{words.count(more, 'more case')}: see --html or --json.")


def _table(head: Sequence[str], rows: Sequence[Sequence[RenderableType]], expand: bool) -> Table:
    columns = (Column(heading, overflow="fold", ratio=1) for heading in head)
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, expand=expand)
    for row in rows:
        table.add_row(*row)
    return table


def _first_shown(side: Trajectory) -> int:
    """Two lines before the first that differs, or before the last if none does."""
    marked = (index for index, line in enumerate(side.lines) if line.differs)
    return max(next(marked, len(side.lines) - 1) - 2, 0)


def _around(side: Trajectory) -> Table:
    """The lines near the first difference. One that wraps stays clear of the marks."""
    start = _first_shown(side)
    grid = Table.grid(Column(width=2), Column(overflow="fold"))
    if start:
        grid.add_row("", f"({start} earlier)", style="dim")
    for line in side.lines[start : start + 5]:
        text = f"{line.kind}: {one_line(line.text)}"
        grid.add_row("!" * line.differs, text, style="red" if line.differs else "")
    return grid


def page(reports: Sequence[Report], title: str) -> str:
    head, *rows = ([escaped(cell) for cell in row] for row in _summary(reports))
    body = [
        '<p class="quiet">Cases of each verdict, their share and its 95% confidence interval.</p>',
        f"<table><tr>{''.join(f'<th>{cell}</th>' for cell in head)}</tr>",
        *(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows),
        "</table>",
    ]
    for report in reports:
        cases = [_case(case, index < _SHOWN) for index, case in enumerate(_notable(report))]
        heading = f"{escaped(report.model)}: {words.count(len(cases), 'case')} not the same"
        body.append(f'<h2 class="candidate">{heading}</h2>{folded(cases, "Cases")}')
    return document(f"Comparison of {title}", "\n".join(body))


def _case(case: Case, is_open: bool) -> str:
    reasons = "".join(f"<li>{escaped(reason)}</li>" for reason in case.reasons)
    sides = _side("Recorded", case.recorded) + _side("Now", case.now) if case.run else ""
    return (
        f'<details class="case"{" open" * is_open}><summary><b class="{case.verdict}">'
        f"{case.verdict}</b> {escaped(_title(case))} <small>{escaped(one_line(case.prompt))}"
        f'</small></summary><ul>{reasons}</ul><div class="sides">{sides}</div></details>'
    )


def _side(name: str, side: Trajectory) -> str:
    start = _first_shown(side)
    lines = side.lines[:start], side.lines[start : start + 5], side.lines[start + 5 :]
    before, around, after = ("".join(map(_line, each)) for each in lines)
    before = before and f"<details><summary>{start} earlier</summary>{before}</details>"
    after = after and f"<details><summary>{len(lines[2])} later</summary>{after}</details>"
    return f"<div><h2>{name}</h2>{before}{around}{after}</div>"


def _line(line: Line) -> str:
    return (
        f'<div class="line{" differs" * line.differs}"><small>{line.kind}</small>'
        f"<div>{escaped(line.text)}<small>{escaped(line.result)}</small></div></div>"
    )
