"""Takes each kind of measurement, and prints it as a Markdown table."""

import os
import platform
import re
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from statistics import median

from benchmarks.speed.bench import Bench, Sample, launch
from benchmarks.speed.jobs import FRAMEWORKS, NO_WIRE, OURS, SCALE, Job

_COMMANDS = {
    "import agentloop": ("-c", "import agentloop"),
    "from agentloop import Agent, tool": ("-c", "from agentloop import Agent, tool"),
    "agentloop --help": ("-m", "agentloop", "--help"),
}
_LAUNCH_MILLISECONDS = 200
_FAILED = "failed"


def machine() -> None:
    """What the figures depend on, apart from the versions in requirements.txt."""
    models = re.findall(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    processor = models[0] if models else platform.machine()
    print(
        f"{len(os.sched_getaffinity(0))} cores of {processor}, Python {platform.python_version()}"
    )


async def compare(bench: Bench, jobs: Sequence[Job], wire: str, libraries: Sequence[str]) -> None:
    """Each library's median, and agentloop's as a share of the fastest framework's."""
    _head(wire, *libraries, "ours ÷ best framework", "target")
    blanks = {each: "no wire" if (each, wire) in NO_WIRE else "–" for each in libraries}
    # A feature gets processes of its own, since some change a whole process.
    for (feature, peers), group in groupby(jobs, lambda job: (job.feature, job.peers)):
        able = [each for each in libraries if each in (OURS, *peers) and blanks[each] != "no wire"]
        gaps = blanks | dict.fromkeys(able, _FAILED)
        results = await bench.measure(list(group), wire, able)
        for job, taken in results.items():
            figures = {each: _median(got, job.measure) for each, got in taken.items() if got}
            clock, count = "wall" if job.measure == "wall" else "CPU", bench.samples_of(job)
            basis = f"median of {count}" if count > 1 else "1 sample"
            _ratio_row(f"{job.title} ({clock} ms, {basis})", figures, gaps, job.target)
        if not feature:
            peaks = {
                each: max(sample["peak"] for taken in results.values() for sample in taken[each])
                for each in able
                if all(taken[each] for taken in results.values())
            }
            names = ", ".join(f"`{job.name}`" for job in results)
            _ratio_row(f"Peak memory over {names} (MB)", peaks, gaps, 1)


async def scale(bench: Bench, jobs: Sequence[Job], wire: str) -> None:
    """Whether time and memory grow faster than the bytes that must be sent."""
    _head(wire, "CPU ms", "MB over a warm process", "MB sent", "no faster than the bytes")
    for job in jobs:
        sizes = []
        for each in (SCALE[job], job):
            warm = each.tiny()
            taken = await bench.measure([warm, each], wire, [OURS])
            if got := taken[each][OURS]:
                grown = got[-1]["peak"] - taken[warm][OURS][-1]["peak"]
                sizes.append((_median(got, "cpu"), max(grown, 0.1), got[0]["sent"] / 2**20))
        if len(sizes) == 2:
            pairs = list(zip(*sizes, strict=True))
            *costs, sent = (large / small for small, large in pairs)
            cells = [f"{a:,.1f} → {b:,.1f} (×{b / a:.1f})" for a, b in pairs]
            _row(job.title, *cells, _verdict(max(costs) <= sent))


async def leaks(bench: Bench, jobs: Sequence[Job], wire: str) -> None:
    """What the process holds after its first sample, and after its last."""
    gauges = {"memory": "MB", "blocks": "allocations", "threads": "threads", "files": "open files"}
    _head(wire, *gauges.values(), "no leak")
    for job in jobs:
        if got := (await bench.measure([job], wire, [OURS]))[job][OURS]:
            first, last = got[0], got[-1]
            runs = (1 if bench.tiny else job.in_a_row) * len(got)
            # Caches settle, and the pool of threads may grow to the width of a turn.
            slack = {"memory": 2, "blocks": 1000, "threads": job.calls - 1, "files": 0}
            steady = all(last[name] <= first[name] + slack[name] for name in gauges)
            cells = [f"{first[name]:,.0f} → {last[name]:,.0f}" for name in gauges]
            _row(f"{runs:,} of {job.title}", *cells, _verdict(steady))


async def launches(samples: int) -> None:
    """How long agentloop takes to load, with the interpreter's own start."""
    _head("", "wall ms", "SDKs loaded", f"under {_LAUNCH_MILLISECONDS} ms, with none")
    for title, arguments in _COMMANDS.items():
        _, packages = await launch("-X", "importtime", *arguments)
        sdks = sorted(packages & {"openai", "anthropic", "litellm"})
        took = median([(await launch(*arguments))[0] for _ in range(samples)])
        met = took < _LAUNCH_MILLISECONDS and not sdks
        _row(f"`{title}`", f"{took:.0f}", ", ".join(sdks) or "none", _verdict(met))


def _median(samples: list[Sample], measure: str) -> float:
    return median(sample[measure] for sample in samples)


def _ratio_row(
    title: str, figures: dict[str, float], blanks: dict[str, str], target: float | None
) -> None:
    cells = [f"{figures[each]:,.1f}" if each in figures else blanks[each] for each in blanks]
    rivals = [figures[each] for each in FRAMEWORKS if each in figures]
    # A framework that failed might have been the best.
    lost = any(blanks.get(each) == _FAILED and each not in figures for each in (OURS, *FRAMEWORKS))
    if lost or not (rivals and OURS in figures):
        return _row(title, *cells, "–", "–")
    ratio = figures[OURS] / min(rivals)
    goal = f"{target}: {_verdict(ratio <= target)}" if target else "–"
    return _row(title, *cells, f"{ratio:.2f}", goal)


def _verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def _head(*cells: str) -> None:
    print()
    _row(*cells)
    _row("---", *["--:"] * (len(cells) - 1))


def _row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)
