"""Times agentloop beside other libraries, against one scripted provider on loopback.

Run `python -m benchmarks.speed` from the repository's root, on Linux. The peers are listed in
benchmarks/speed/requirements.txt. It exits with 1 if any run was wrong, but not for a missed
target.
"""

import argparse
import asyncio
import resource
import sys

from benchmarks.speed import tables
from benchmarks.speed.bench import Bench
from benchmarks.speed.jobs import GROUPS, JOBS, LIBRARIES, MODELS


async def main(options: argparse.Namespace) -> list[str]:
    chosen = {
        name: [job for job in group if {name, job.name} & set(options.jobs)]
        for name, group in GROUPS.items()
    }
    tables.machine()
    if options.tiny:
        print("The jobs are cut down, so no figure or verdict below means anything.")
    async with Bench(options.samples, options.tiny) as bench:
        for name, jobs in chosen.items():
            usual = MODELS if name == "core" else ["openai-chat"]
            for wire in (options.wires or usual) if jobs else ():
                if name == "scale":
                    await tables.scale(bench, jobs, wire)
                elif name == "leaks":
                    await tables.leaks(bench, jobs, wire)
                elif name == "postgres":
                    from tests.stores.server import postgres_server

                    with postgres_server(fsync=True) as server:
                        bench.new_database = server.new_database
                        await tables.compare(bench, jobs, wire, options.libraries)
                else:
                    await tables.compare(bench, jobs, wire, options.libraries)
    if "imports" in options.jobs:
        await tables.launches(options.samples or 7)
    return bench.failures


parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
add = parser.add_argument
add("--jobs", nargs="+", choices=[*GROUPS, "imports", *JOBS], default=["core", "imports"])
add("--wires", nargs="+", choices=MODELS, help="default: all for the core jobs, else openai-chat")
add("--libraries", nargs="+", choices=LIBRARIES, default=LIBRARIES)
add("--samples", type=int, help="of each job, in place of its own number")
add("--tiny", action="store_true", help="only check that the jobs run")

most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]  # a socket for each run at once
resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
sys.exit("\n".join(asyncio.run(main(parser.parse_args()))) or 0)
