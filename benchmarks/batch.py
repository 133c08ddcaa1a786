"""What `agentloop batch` costs as its file grows: `python -m benchmarks.batch [ROWS...]`.

The model answers at once, in the same process. Each size is run twice in a new process: to its
end, and again with nothing left to do.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from agentloop import Agent, AssistantMessage, Text


class Instant:
    name, window = "instant", None

    async def respond(self, request, emit):
        return AssistantMessage((Text(request.messages[-1].text.upper()),))


agent = Agent(Instant())


def measure(path):
    """The command's CPU in seconds, and its peak memory in megabytes."""
    command = [sys.executable, "-m", "agentloop", "batch", "benchmarks.batch:agent", path]
    with subprocess.Popen(command) as process:
        _, status, used = os.wait4(process.pid, 0)
    assert status == 0
    return f"{used.ru_utime + used.ru_stime:.1f} | {used.ru_maxrss / 1024:.1f}"


def main(*sizes):
    for size in map(int, sizes or (5_000, 50_000)):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "rows.csv")
            with path.open("w") as file:
                file.write("id,prompt\n")
                file.writelines(
                    f"{n},Ticket {n}: {'my parcel is late. ' * 10}\n" for n in range(size)
                )
            first, again = measure(path), measure(path)
            with path.with_suffix(".results.jsonl").open() as file:
                right = sum(r["output"] == r["prompt"].upper() for r in map(json.loads, file))
        assert right == size
        print(f"| {size:,} | {first} | {again} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
