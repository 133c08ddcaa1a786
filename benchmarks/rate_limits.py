"""300 runs at once against each kind of rate limit: `python -m benchmarks.rate_limits [WORD]`.

It exits with 1 if any run fails. WORD chooses the limits whose description holds it.
"""

import asyncio
import sys
import time

from agentloop import Agent, Result
from agentloop.adapters import OpenAIChat
from agentloop.testing import FakeProvider, HttpError, Reply
from benchmarks.limiters import Concurrency, FixedWindow, SlidingWindow, TokenBucket

RUNS = 300
LIMITS = {
    "30 in any second, `Retry-After: 1`": SlidingWindow(30),
    "30 in each second, `Retry-After: 1`": FixedWindow(30),
    "A bucket of 30, filled at 30 a second, `Retry-After: 1`": TokenBucket(30),
    "The same bucket, naming the exact wait": TokenBucket(30, names="exact"),
    "30 in any second, naming no wait": SlidingWindow(30, names=None),
    "30 at once, replies of 2 s, naming no wait": Concurrency(30, 2, names=None),
    "30 a second, evenly spaced, `Retry-After: 1`": TokenBucket(30, burst=1),
    "10 at once, replies of 0.2 s, `Retry-After: 1`": Concurrency(10, 0.2),
}


async def measure(limiter, runs=RUNS):
    """How many runs finished, their time over the least possible, and the requests for each."""
    latency = limiter.period if isinstance(limiter, Concurrency) else 0

    def script(request):
        if request.body["model"] == "limited" and (wait := limiter.wait(time.monotonic())):
            return HttpError(429, "Too many requests.", retry_after=limiter.retry_after(wait))
        return Reply("OK", delay=latency)

    with FakeProvider(script) as fake:
        url = f"{fake.url}/v1"
        await Agent(OpenAIChat("warm-up", base_url=url)).run("Go")  # imports the SDK
        agent = Agent(OpenAIChat("limited", base_url=url))
        start = time.monotonic()
        ends = await asyncio.gather(*(agent.run("Go") for _ in range(runs)), return_exceptions=True)
        seconds = time.monotonic() - start
    finished = sum(isinstance(end, Result) and end.output == "OK" for end in ends)
    return finished, seconds / (limiter.least(runs) + latency), (len(fake.requests) - 1) / runs


def main(word=""):
    print("| Limit | Finished | Time over the least | Requests a run |\n|---|--:|--:|--:|")
    failed = False
    for name, limiter in LIMITS.items():
        if word in name:
            finished, slowdown, requests = asyncio.run(measure(limiter))
            print(f"| {name} | {finished} | {slowdown:.2f} | {requests:.2f} |", flush=True)
            failed |= finished < RUNS
    return failed


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:2]))
