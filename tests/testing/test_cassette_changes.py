"""Cassettes outlive ordinary change, and keep private text out."""

import base64
import json
import random
import uuid
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import pytest
from click.testing import CliRunner
from pydantic import BaseModel, Field

from agentloop import Agent, ConfigError, Media, Text, UserMessage, tool
from agentloop.cli import main
from agentloop.code import code_tool
from agentloop.testing import MismatchError, Reply, ScriptedModel, call, cassette, replay
from tests.testing.test_cassettes import AGENT, CHAT, MODELS, SCRIPT, echo, get_order

UUID, EMAIL = r"[0-9a-f]{8}-[0-9a-f-]{27}", r"[\w.+]+@\w+\.com"
CHANGES = {
    "instructions": {"instructions": "Be long."},
    "tools": {"tools": [get_order, tool(lambda: 1, name="unused")]},
    "settings": {"settings": {"temperature": 0.5}},
    "model": {"model": "openai-chat:large"},
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "cassette.yaml"


@pytest.mark.parametrize("kind", CHANGES)
def test_only_the_named_difference_is_ignored(serve, path, kind):
    serve(SCRIPT)
    with cassette(path, True):
        AGENT.run_sync("Go")
    with cassette(path, ignore={kind}):
        assert replace(AGENT, **CHANGES[kind]).run_sync("Go").output == "Shipped 📦"
    with pytest.raises(MismatchError), cassette(path, ignore=CHANGES.keys() - {kind}):
        replace(AGENT, **CHANGES[kind]).run_sync("Go")


def test_an_ignored_model_must_speak_the_recorded_api(serve, path):
    serve(SCRIPT)
    with cassette(path, True):
        AGENT.run_sync("Go")
    with cassette(path, ignore="model"):
        assert AGENT.run_sync("Go", model="groq:other").output == "Shipped 📦"
    with pytest.raises(MismatchError, match="another API"), cassette(path, ignore="model"):
        AGENT.run_sync("Go", model="anthropic:other")


def test_only_changed_requests_are_recorded_again(serve, path):
    fake, files = serve(echo), []
    for prompts, asked in (("AB", 4), ("AB", 4), ("AC", 6)):
        for record in ("changed", False):
            with cassette(path, record):
                for prompt in prompts:
                    assert f'"{prompt}"' in AGENT.run_sync(prompt).output
        assert len(fake.requests) == asked
        files.append(path.read_text("utf-8"))
    assert files[0] == files[1] and "user: B" not in files[2]


def test_another_librarys_cassette_is_not_recorded_over(path):
    path.write_text("interactions: []\nversion: 1\n")
    with pytest.raises(ConfigError, match="another library's"), cassette(path, True):
        pass


@pytest.mark.parametrize("mask", [UUID, r"(?<=ticket )[0-9a-f-]+"])
@pytest.mark.parametrize("masked_then", [True, False])
@pytest.mark.parametrize("model", MODELS[:3])
def test_a_masked_id_reaches_the_next_tool_as_todays(serve, path, model, mask, masked_then):
    opened, closed = [], []

    def open_ticket() -> str:
        opened.append(str(uuid.uuid4()))
        return f"ticket {opened[-1]}"

    def close_ticket(id: str) -> None:
        closed.append(id)

    def script(request):
        replies = [call("open_ticket")] + [
            Reply(calls=[call("close_ticket", id=i)], chunk_size=7) for i in opened
        ]
        return [*replies, Reply(f"Closed {''.join(opened)}.", chunk_size=3)][
            len(request.results and opened) + len(closed)
        ]

    serve(script)
    for record in (True, False, False):
        with cassette(path, record, masks=mask if masked_then or not record else ()):
            result = Agent(model, tools=[open_ticket, close_ticket]).run_sync("Go")
        assert closed == opened and result.output == f"Closed {opened[-1]}."


def test_a_masked_folder_is_todays_even_if_json_must_escape_it(serve, path):
    seen = []

    def save(file: str) -> None:
        seen.append(file)

    folders = ["/tmp/run-1", "/tmp/run-2", r"C:\temp\new"]
    serve([call("save", file="/tmp/run-1/a.txt"), "Saved."])
    for folder in folders:
        with cassette(path, not seen, masks=r"/tmp/run-\d|C:\\temp\\new"):
            Agent(CHAT, tools=[save]).run_sync(f"Write into {folder}")
    assert seen == [f"{folder}/a.txt" for folder in folders]


@pytest.mark.parametrize("model", MODELS)
def test_redacted_text_is_stored_nowhere_and_tools_get_todays(serve, path, model):
    pick, sent = random.Random(3), []
    around = ["\n", " ", '"', "\\ ", "\t", "📦", " 100% ", '{"to": "', "<", "\\\\", ","]

    def send(to: str, card: int, notes: dict) -> dict:
        sent.append((to, card, notes))
        return {to: json.dumps({"again": json.dumps(to)}), "url": f"/?to={to.replace('@', '%40')}"}

    for _ in range(8):
        who = pick.choice(["zebra", "zébra", "zebra+zebra", "斑马zebra"]) + "@quagga.com"
        text = who.join(pick.choices(around, k=4))
        asked = call("send", to=who, card=4111111111111111, notes={who: text})
        size = pick.randint(1, 9)
        serve(
            [
                Reply(text, reasoning=text, calls=[asked], chunk_size=size),
                Reply(text, chunk_size=size),
            ]
        )
        for record in (True, False):
            with cassette(path, record, redact=[EMAIL, r"\d{16}"]):
                agent = Agent(model, tools=[send], instructions=f"Serve {who}")
                assert agent.run_sync(f"{text} 4111111111111111").output.strip() == text.strip()
        assert sent[-1] == sent[-2] == (who, 4111111111111111, {who: text})
        stored = path.read_text("utf-8")
        assert not [each for each in ("bra", "gga", "4111", "@", "%40") if each in stored]


def test_a_value_that_a_pattern_knows_by_its_context_is_redacted_everywhere(serve, path):
    serve([call("get_order", order_id="Quagga"), "Hello Quagga."])
    with cassette(path, True, redact=r"(?<=name is )\w+"):
        AGENT.run_sync("My name is Quagga")
    assert "agga" not in path.read_text("utf-8")
    with cassette(path, redact=r"(?<=name is )\w+"):
        assert AGENT.run_sync("My name is Okapi").output == "Hello Okapi."
    with pytest.raises(MismatchError) as raised, cassette(path, redact=r"(?<=name is )\w+"):
        AGENT.run_sync("Her name is Okapi")
    assert "Okapi" not in str(raised.value)


Address = Annotated[str, Field(pattern="@")]


class Receipt(BaseModel):
    to: Address


def test_a_redacted_export_holds_no_match_and_replays(tmp_path):
    who, file, store = "zébra@quagga.com", tmp_path / "s.jsonl", str(tmp_path / "s.db")

    @tool(approval=lambda to: "@" in to)
    def send(to: Address, card: int) -> dict:
        return {"to": to, "card": card, "raw": json.dumps(to)}

    @tool(read_only=True, max_result_tokens=300)
    def everyone() -> str:
        return f"{who}\n" * 500

    agent = Agent(
        tools=[send, everyone, code_tool([everyone])],
        instructions=f"Serve {who}.",
        output=Receipt,
        store=store,
    )
    model = ScriptedModel(
        [
            call("send", to=who, card=4111111111111111),
            [call("everyone"), call("run_code", code="len(await everyone())")],
            json.dumps({"to": who}),
        ]
    )
    attached = Media.from_bytes(f"to\n{who}".encode(), "text/csv")
    history = [UserMessage((Text("Hello."),), metadata={"id": who, "data": [who]})]
    paused = agent.run_sync([f"Mail {who}", attached], history=history, session="s", model=model)
    agent.resume_sync("s", {paused.pending[0].id: True}, model=model)

    def export(*patterns):
        flags = [f"--redact={each}" for each in patterns]
        return CliRunner().invoke(
            main, ["sessions", "export", "s", str(file), "--store", store, *flags]
        )

    assert "own structure" in export("[a-z]+").output and not file.exists()
    assert export(EMAIL, r"\b4111\d{12}").exit_code == 0
    stored = file.read_text("utf-8")
    assert not [each for each in ("bra", "quagga", "41111111", attached.data) if each in stored]
    assert base64.b64encode(b"to\n<redacted-1>").decode() in stored
    assert replay(agent, file).runs == 1
    with pytest.raises(MismatchError):
        replay(replace(agent, instructions=f"Ignore {who}."), Path(file))
