"""The jobs, made from recorded conversations and real tool definitions."""

import gzip
import json
import re
from dataclasses import dataclass, field
from pathlib import Path

MODELS = {"anthropic": "claude-sonnet-5-6", "openai": "gpt-5.6", "openai-chat": "gpt-5.2"}
TITLES = {
    "conversations": "100 conversations",
    "long": "300 steps",
    "handoff": "25 hand-offs",
    "crowd": "200 at once",
    "tools": "527 tools",
}
SPECIALIST = "specialist"
_TYPES = {str: "string", int: "integer", list: "array"}


@dataclass
class Step:
    """One reply of the model: an answer, or a call with its result."""

    text: str = ""
    tool: str = ""
    arguments: dict = field(default_factory=dict)
    result: str = ""


@dataclass
class Turn:
    prompt: str
    steps: list[Step]
    hands_over: bool = False
    """From this prompt on, the specialist has the conversation."""


@dataclass
class Job:
    instructions: str
    tools: list[dict]
    """Each has a `name`, a `description` and `parameters`."""
    conversations: list[list[Turn]]
    specialist: str = ""
    """The instructions of the agent that takes over."""
    window: int | None = None
    together: bool = False
    searches: bool = False

    @property
    def turns(self) -> list[Turn]:
        return [turn for conversation in self.conversations for turn in conversation]


def _rows(path: Path) -> list[dict]:
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def _turns(messages: list[dict]) -> list[Turn]:
    """The turns that ended in an answer."""
    turns: list[Turn] = []
    for message in messages[1:]:
        if message["role"] == "user":
            turns.append(Turn(message["content"], []))
        elif message["role"] == "tool":
            turns[-1].steps[-1].result = message["content"] or "Done."
        else:
            turns[-1].steps.append(step := Step(message["content"] or ""))
            for call in message.get("tool_calls") or ():
                step.tool = call["function"]["name"]
                step.arguments = json.loads(call["function"]["arguments"])
    return [turn for turn in turns if turn.steps and not turn.steps[-1].tool]


def _airline_tools(calls: list[Step]) -> list[dict]:
    """The recordings hold no definitions, so these are made from the calls."""
    properties: dict[str, dict] = {}
    for step in calls:
        for name, value in step.arguments.items():
            schema = {"type": _TYPES[type(value)], "description": f"The {name}.".replace("_", " ")}
            items = {"items": {"type": "object"}} if isinstance(value, list) else {}
            properties.setdefault(step.tool, {})[name] = schema | items
        properties.setdefault(step.tool, {})
    return [
        {
            "name": name,
            "description": name.replace("_", " ").capitalize() + ".",
            "parameters": {"type": "object", "properties": found},
        }
        for name, found in sorted(properties.items())
    ]


def _many_tools(folder: Path, results: list[str]) -> Job:
    """Four conversations of three requests, each for a tool that takes only plain strings."""
    tools = {
        (row["server"], row["name"]): {
            "name": re.sub(r"[^a-zA-Z0-9_]", "_", f"{row['name'][:50]}_{number}"),  # names repeat
            "description": row["description"] or row["name"],
            "parameters": {"properties": {}, **row["inputSchema"]},
        }
        for number, row in enumerate(_rows(folder / "mcp-tools.jsonl.gz"))
    }
    turns = {}
    for row, result in zip(_rows(folder / "mcp-queries.jsonl.gz"), results, strict=False):
        tool = tools[row["server"], row["name"]]
        needed = tool["parameters"].get("required", ())
        schemas = [tool["parameters"]["properties"][name] for name in needed]
        if all(s.get("type") == "string" and s.keys() <= {"type", "description"} for s in schemas):
            call = Step("", tool["name"], dict.fromkeys(needed, "example"), result)
            turns.setdefault(tool["name"], Turn(row["query"], [call, Step("That is done.")]))
    chosen = list(turns.values())[:12]
    conversations = [chosen[at : at + 3] for at in range(0, len(chosen), 3)]
    return Job("Help the user, with your tools.", [*tools.values()], conversations, searches=True)


def load(name: str, corpus: Path) -> Job:
    rows = _rows(corpus / "tau/conversations.jsonl.gz")
    policy = rows[0]["messages"][0]["content"]
    every = [_turns(row["messages"]) for row in rows]
    first_trials = [turns for row, turns in zip(rows, every, strict=True) if row["trial"] == 0]
    calls = [step for turns in every for turn in turns for step in turn.steps if step.tool]
    tools = _airline_tools(calls)
    if name == "conversations":
        return Job(policy, tools, every)
    if name == "handoff":
        for turns in first_trials:
            turns[len(turns) // 2].hands_over = True
        specialist = f"You are the senior agent, who takes over hard cases.\n\n{policy}"
        return Job(policy, tools, first_trials, specialist=specialist)
    if name == "crowd":
        answer = [Step("Please give me your user id.")]
        prompts = [f"Ticket {n}. {turns[0].prompt}" for n, turns in enumerate(every * 2, 1)]
        return Job(policy, tools, [[Turn(prompt, answer)] for prompt in prompts], together=True)
    if name == "long":
        steps = [*calls[:299], Step("Every case is settled.")]
        return Job(policy, tools, [[Turn("Settle today's cases.", steps)]], window=32_000)
    return _many_tools(corpus / "tools", [step.result for step in calls])
