"""Simulates what each library's input tokens would cost. See docs/bill.md."""

import argparse
import json
import pickle
import subprocess
import sys
import tempfile
import zlib
from itertools import product
from pathlib import Path

from agentloop.testing import FakeProvider
from benchmarks.bill.jobs import MODELS, TITLES, Job, load
from benchmarks.bill.provider import Provider
from benchmarks.speed.bench import ROOT, environment
from benchmarks.speed.jobs import FRAMEWORKS, OURS

MODES = ("default", "tuned")


def is_played(wire: str, library: str, mode: str) -> bool:
    """agentloop has only its defaults, and openai-agents has no Anthropic wire."""
    return (library, mode) != (OURS, "tuned") and (library, wire) != ("openai-agents", "anthropic")


def measure(job: Job, wire: str, library: str, mode: str, python: str = sys.executable) -> dict:
    """The bill of one library, or why it did not finish the job."""
    provider = Provider(job, wire)

    async def script(request):
        fake.requests.clear()  # they would take gigabytes
        return await provider(request)

    with FakeProvider(script) as fake, tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "job")).write_bytes(pickle.dumps(job))
        command = [python, "-m", "benchmarks.bill.worker", path, library, wire, mode]
        variables = environment(fake.url, folder)
        done = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)
    if done.returncode or provider.steps:
        said = fake.refusals[-1:] or done.stderr.strip().splitlines()[-1:] or ["replies are left"]
        return {"failed": "it outgrew the window" if provider.overflowed else said[0][:300]}
    return {
        "billed": round(provider.cache.billed),
        "ideal": round(provider.cache.ideal),
        "floor": round(provider.cache.floor),
        "sent": round(provider.cache.sent),
        "requests": provider.requests,
        "summaries_billed": round(provider.summaries_billed),
        "results_changed": provider.results_changed,
    }


def table(results: dict[str, dict]) -> str:
    """Thousands of tokens at the input price, each with agentloop's ratio to it."""
    lines = [
        "| Model | Job | agentloop | Ideal cache | Floor | Peer at defaults | Peer with options |",
        "|---|---|--:|--:|--:|--:|--:|",
    ]
    for wire, name in product(MODELS, TITLES):
        if not (ours := results.get(f"{name} {wire} {OURS} default", {})).get("billed"):
            continue
        others = [(ours["ideal"], ""), (ours["floor"], "")]
        for modes in (MODES[:1], MODES):  # where an option costs more, the best is to leave it off
            played = [
                (peer, results[key])
                for peer, mode in product(FRAMEWORKS, modes)
                if (key := f"{name} {wire} {peer} {mode}") in results
            ]
            bills = [(got["billed"], f"{peer}, ") for peer, got in played if "billed" in got]
            others.append(min(bills, default=(0, "none finished" if played else "–")))
        cells = [
            f"{who}{bill / 1000:,.0f} ({ours['billed'] / bill:.2f})" if bill else who
            for bill, who in others
        ]
        row = [MODELS[wire], TITLES[name], f"{ours['billed'] / 1000:,.0f}", *cells]
        lines.append(f"| {' | '.join(row)} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.bill", description=__doc__)
    parser.add_argument("corpus", type=Path, help="the folder that holds tau/ and tools/")
    choices = {"jobs": TITLES, "wires": MODELS, "libraries": (OURS, *FRAMEWORKS), "modes": MODES}
    for name, values in choices.items():
        parser.add_argument(f"--{name}", nargs="*", choices=values, default=list(values))
    parser.add_argument("--peers", default=sys.executable, help="the Python that has the peers")
    parser.add_argument(
        "--results", type=Path, help="a file of results, whose peers are not run again"
    )
    options = parser.parse_args()
    saved = options.results and options.results.exists()
    results = dict(map(json.loads, options.results.read_bytes().splitlines())) if saved else {}
    for name in options.jobs:
        job = load(name, options.corpus)
        digest = zlib.crc32(repr(job).encode())  # a result of the job as it once was is not used
        results = {
            k: got for k, got in results.items() if k.split()[0] != name or got["job"] == digest
        }
        for case in product(options.wires, options.libraries, options.modes):
            key = " ".join((name, *case))
            if is_played(*case) and (OURS in case or key not in results):
                python = sys.executable if OURS in case else options.peers
                results[key] = {**measure(job, *case, python), "job": digest}
                print(line := json.dumps([key, results[key]]), file=sys.stderr, flush=True)
                if options.results:
                    with options.results.open("a", encoding="utf-8") as file:
                        print(line, file=file)
    print(table(results))
    ours = [result for case, result in results.items() if OURS in case]
    sys.exit(any("failed" in result or result["results_changed"] for result in ours))


if __name__ == "__main__":
    main()
