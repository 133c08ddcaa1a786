"""Tokens and wall time to count the causes across 200 orders, with and without code mode.

The model is scripted, and is served over loopback HTTP. It counts a token for 4 bytes of JSON,
takes a fixed time for any reply, and always writes a correct script. So this measures the
harness and the traffic, and says nothing about how well a real model writes code.

python benchmarks/code_mode.py
"""

import argparse
import asyncio
import json
import os
import statistics
import time
from collections import Counter

from agentloop import Agent, tool
from agentloop.code import code_tool
from agentloop.testing import FakeProvider, Reply, call

CAUSES = ("stock", "stock", "payment", "stock", "address")
CODE = """\
import asyncio
from collections import Counter
orders = await asyncio.gather(*[get_order(n) for n in range({orders})])
Counter(order["cause"] for order in orders)"""


async def measure(way, options):
    """One run's model calls, input tokens, output tokens and seconds."""

    @tool(read_only=True)
    async def get_order(order_id: int) -> dict[str, str | int]:
        """Look an order up."""
        await asyncio.sleep(options.tool_seconds)
        return {
            "id": order_id,
            "customer": f"customer-{order_id}@example.com",
            "status": "delayed",
            "cause": CAUSES[order_id % len(CAUSES)],
            "cents": 1999 + order_id,
        }

    def script(request):
        text, calls, results = "", [], request.results
        if way == "Code mode" and results:
            text = results[0]
        elif way == "Code mode":
            calls = [call("run_code", code=CODE.format(orders=options.orders))]
        elif len(results) == options.orders:
            text = json.dumps(Counter(json.loads(result)["cause"] for result in results))
        else:
            ids = [len(results)] if way == "One call at a time" else range(options.orders)
            calls = [call("get_order", order_id=n) for n in ids]
        return Reply(text, calls, delay=options.model_seconds)

    tools = [code_tool([get_order]) if way == "Code mode" else get_order]
    agent = Agent("openai-chat:scripted", tools=tools, max_steps=options.orders + 1)
    with FakeProvider(script) as fake:
        os.environ.update(fake.env)
        start = time.perf_counter()
        result = await agent.run("Count the causes across the orders.")
        seconds = time.perf_counter() - start
    right = Counter(CAUSES[n % len(CAUSES)] for n in range(options.orders))
    if json.loads(result.output) != right:
        raise SystemExit(f"{way} gave a wrong count: {result.output}")
    return len(fake.requests), result.usage.input_tokens, result.usage.output_tokens, seconds


async def main(options):
    await measure("Code mode", options)  # loads the SDK and the sandbox
    runs = {way: [] for way in ("One call at a time", "All calls in one reply", "Code mode")}
    for _ in range(options.repeats):
        for way, results in runs.items():
            results.append(await measure(way, options))
    print(f"Scripted model: {options.model_seconds} s a reply, {options.tool_seconds} s a call.\n")
    print("| Way | Model calls | Input tokens | Output tokens | Seconds |\n|---|---|---|---|---|")
    for way, results in runs.items():
        calls, read, written, seconds = map(statistics.median, zip(*results, strict=True))
        print(f"| {way} | {calls:.0f} | {read:,.0f} | {written:,.0f} | {seconds:.2f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--orders", type=int, default=200)
    parser.add_argument("--model-seconds", type=float, default=0.1)
    parser.add_argument("--tool-seconds", type=float, default=0.02)
    parser.add_argument("--repeats", type=int, default=3)
    asyncio.run(main(parser.parse_args()))
