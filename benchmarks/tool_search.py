"""Recall and speed of tool search: `python -m benchmarks.tool_search FOLDER [--embeddings]`.

FOLDER holds two sets, each as `SET-tools.jsonl.gz` and `SET-queries.jsonl.gz`: `mcp`, from
LiveMCPBench, and `toole`, from MetaTool. A tool has `name` and `description`, and perhaps `server`
and `inputSchema`. A query has `query`, and the `name` and `server` of the right tool. It needs
pydantic-ai and LangChain, and for `--embeddings`, onnxruntime, "tokenizers<1" and huggingface-hub.
"""

import asyncio
import functools
import gzip
import json
import statistics
import sys
import time
from pathlib import Path

from agentloop import Agent, Tool
from agentloop.testing import ScriptedModel, call


def rows(path):
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        found = [json.loads(line) for line in lines]
    for row in found:
        row["name"] = "__".join(filter(None, [row.get("server"), row["name"]]))
        row["parameters"] = row.get("inputSchema") or {"type": "object", "properties": {}}
        row["description"] = row.get("description") or ""
    return found


def ours(tools, tool_search=True, seconds=None):
    """Each search is a whole run. `seconds` takes the CPU time until the next request."""
    made = [Tool.from_schema(each, lambda **_: "") for each in tools]
    agent = Agent(tools=made, tool_search=tool_search)

    def search(query):
        times = []

        def script(request):
            times.append(time.process_time())
            if times[1:] and seconds is not None:
                seconds.append(times[1] - times[0])
            return "Done." if times[1:] else call("search_tools", query=query)

        model = ScriptedModel(script)
        return [
            each["name"] for each in asyncio.run(agent.run("go", model=model)).messages[2].value
        ]

    return search


def pydantic_ai(tools):
    from pydantic_ai.tools import ToolDefinition
    from pydantic_ai.toolsets._tool_search import keywords_search

    made = [ToolDefinition(name=each["name"], description=each["description"]) for each in tools]
    return lambda query: keywords_search(None, [query], made)


def langchain(tools):
    from langchain.agents.middleware.tool_search import BM25ToolRetriever
    from langchain_core.tools import StructuredTool

    made = [
        StructuredTool(
            name=each["name"],
            description=each["description"],
            args_schema={"properties": {}, **each["parameters"]},
        )
        for each in tools
    ]
    retriever = BM25ToolRetriever()
    return lambda query: [hit.tool.name for hit in retriever.retrieve(query, made, None)]


def embeddings(tools):
    import numpy
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    file = functools.partial(hf_hub_download, "Xenova/all-MiniLM-L6-v2")
    tokenizer, options = Tokenizer.from_file(file("tokenizer.json")), onnxruntime.SessionOptions()
    tokenizer.no_padding()
    tokenizer.enable_truncation(256)
    options.intra_op_num_threads = 1
    model = onnxruntime.InferenceSession(file("onnx/model.onnx"), options)

    @functools.cache
    def embed(text):
        ids = numpy.array([tokenizer.encode(text).ids])
        inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        vector = model.run(None, inputs)[0][0].mean(axis=0)
        return vector / numpy.linalg.norm(vector)

    def by_meaning(query, specs):
        scores = {s.name: embed(f"{s.name}: {s.description}") @ embed(query) for s in specs}
        return sorted(scores, key=scores.get, reverse=True)

    return ours(tools, by_meaning)


def main(folder, *flags):
    sets = {
        name: [rows(Path(folder, f"{name}-{part}.jsonl.gz")) for part in ("tools", "queries")]
        for name in ("mcp", "toole")
    }
    searches = {"agentloop": ours, "pydantic-ai": pydantic_ai, "LangChain": langchain}
    if "--embeddings" in flags:
        searches["agentloop, ranking with all-MiniLM-L6-v2"] = embeddings
    print("| Search | MCP | ToolE |\n|---|--:|--:|")
    for title, make in searches.items():
        recalls = []
        for tools, queries in sets.values():
            search = make(tools)
            recalls.append(statistics.mean(q["name"] in search(q["query"])[:5] for q in queries))
        print(f"| {title} | {recalls[0]:.3f} | {recalls[1]:.3f} |", flush=True)

    real = [each for tools, _ in sets.values() for each in tools]
    many = [{**each, "name": f"{each['name']}_{n}"} for n in range(7) for each in real][:5000]
    seconds = []
    search = ours(many, seconds=seconds)
    for _, queries in sets.values():
        for query in queries[:100]:
            search(query["query"])
    first, *rest = [1000 * each for each in seconds]
    print(
        f"\nAmong {len(many)} tools: {first:.0f} ms for the first search, then a median of "
        f"{statistics.median(rest):.1f} ms, and {statistics.quantiles(rest, n=20)[-1]:.1f} ms at "
        "the 95th percentile."
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
