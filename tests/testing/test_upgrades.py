"""A version of agentloop that words everything otherwise replays the same recordings."""

import json
import logging
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from agentloop import (
    Agent,
    AssistantMessage,
    Media,
    MemoryStore,
    Text,
    ToolError,
    UserMessage,
    tool,
)
from agentloop.adapters import OpenAIChat
from agentloop.code import code_tool
from agentloop.testing import HttpError, call, cassette, replay

CHAT = "openai-chat:small"


@tool(parallel_safe=True)
def save(text: str) -> str:
    return str(1 / len(text.strip()))


@tool(approval=True)
def refund() -> str:
    return "Refunded."


@tool(read_only=True)
def photo() -> Media:
    return Media.from_bytes(b"cat", "image/png")


@tool(read_only=True, max_result_tokens=20)
def manual() -> str:
    return "step " * 200


def mute():
    raise ToolError("")


def code(text):
    return call("run_code", code=text)


CLERK = Agent(tools=[save], name="clerk").as_tool()
AGENTS = {
    "calls": Agent(CHAT, tools=[save, refund, manual, mute, CLERK]),
    "code": Agent(CHAT, tools=[code_tool([save, refund, photo, CLERK], max_result_tokens=200)]),
    "react": Agent(CHAT, tools=[CLERK], mode="react", output=int),
    "long": Agent(CHAT),
}
SCRIPT = [
    [call("gone"), call("save"), call("refund")],
    call("save", text=" "),
    call("refund"),
    call("mute"),
    replace(call("manual"), id="m"),
    [
        call("read_result", call_id="m", offset=60),
        call("read_result", call_id="m", search="step"),
        call("read_result", call_id="other"),
    ],
    call("clerk", prompt=" "),
    *(call("clerk", prompt="Fail"), call("save", text="a"), HttpError(401)),
    "Done.",
    # In code
    code("print('a')\n1"),
    code("x = 1"),
    code("save(text='a')"),
    code("await save(text='a')\nawait save(wrong=1)"),
    code("await save(text=' ')"),
    code("await clerk(prompt=' ')"),
    code("print(await photo())\ntry:\n  await refund()\nexcept ToolError as e:\n  print(e)"),
    code("print('line\\n' * 500)\n2"),
    code("raise ValueError('long\\n' * 2000)"),
    "Done.",
    # In ReAct
    *("Action: clerk\nAction Input: {[", "Final Answer: x", "Final Answer: 7"),
    # Too long
    *("One.", "Two.", HttpError(400, "prompt is too long", code="context_length_exceeded")),
]


def converse(path, record, store):
    """All that the models were told."""
    told = []
    with cassette(path, record):
        for name, agent in AGENTS.items():
            agent = replace(agent, store=store)
            for prompt in ["word " * 300, "more " * 300, "Next"] if name == "long" else ["Go"]:
                result = agent.run_sync(prompt, session=name)
                while result.pending:
                    result = agent.resume_sync(result, {each.id: False for each in result.pending})
            told += [message.text for message in result.messages]
    return told


def play(path, record):
    """Record a cassette and sessions, or replay them."""
    store = path.with_suffix(".db")
    told = converse(path, record, store if record else MemoryStore())
    for name, agent in AGENTS.items():
        replay(replace(agent, store=store), name)
    return told


def play_reworded(path, record):
    launcher = Path(__file__).with_name("reworded.py")
    command = [sys.executable, launcher, __file__, path, "record" * record]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("versions", [(play, play_reworded), (play_reworded, play)])
def test_all_our_wording_may_change(serve, tmp_path, versions):
    steps = iter(SCRIPT)
    serve(lambda _: next(steps, "Short."))
    old, new = versions
    before, after = old(tmp_path / "it.yaml", True), new(tmp_path / "it.yaml", False)
    changed = "\n".join(
        text for pair in zip(before, after, strict=True) if len(set(pair)) > 1 for text in pair
    )
    for words in ("stopped with", "writes ran", "Now Printed", "denied", "invalid", "summary"):
        assert words in changed


def test_a_summary_may_take_more_requests_than_it_did(serve, tmp_path, monkeypatch):
    """0.1.0 did not read cleared results, so its summaries took fewer."""
    provider = serve(lambda _: "Short.")
    history = [UserMessage((Text("word " * 300),)), AssistantMessage((Text("Yes."),))] * 20
    agent = Agent(OpenAIChat("small", window=3000))
    with monkeypatch.context() as old, cassette(tmp_path / "it.yaml", True):
        old.setattr("agentloop.runtime.summary._record", lambda *_: ["All of it."])
        agent.run_sync("Next", history=history)
    with cassette(tmp_path / "it.yaml", False):
        result = agent.run_sync("Next", history=history)
    assert result.output == "Short." and len(result.usage.calls) > len(provider.requests) == 2


if __name__ == "__main__":
    logging.disable()
    print(json.dumps(play(Path(sys.argv[1]), bool(sys.argv[2]))))
