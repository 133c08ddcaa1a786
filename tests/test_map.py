"""`agent.map`."""

import asyncio
import itertools
from contextlib import aclosing

import pytest

from agentloop import (
    Agent,
    AuthError,
    ConfigError,
    Media,
    MemoryStore,
    QuotaError,
    SessionBusyError,
    StoreError,
    tool,
)
from agentloop.testing import HttpError, ScriptedModel, call


def shout(request):
    return request.last_user.upper()


async def outcomes(agent, prompts, **options):
    return {key: each async for key, each in agent.map(prompts, **options)}


async def test_results_come_as_they_end_and_an_error_stops_no_other():
    others_came = asyncio.Event()

    async def script(request):
        if request.last_user == "slow":
            await others_came.wait()
        return HttpError(403) if request.last_user == "bad" else shout(request)

    came = {}
    prompts = {1: "slow", 2: "bad", 3: " ", 4: "quick"}
    async for key, each in Agent(ScriptedModel(script)).map(prompts, concurrency=2):
        came[key] = each
        if key == 4:
            others_came.set()

    assert list(came) == [2, 3, 4, 1]
    assert (came[1].output, type(came[2]), type(came[3])) == ("SLOW", AuthError, ConfigError)


async def test_endless_prompts_are_read_only_as_results_are_taken():
    numbers, model = itertools.count(), ScriptedModel(shout)
    async with aclosing(Agent(model).map(((n, "a") for n in numbers), concurrency=3)) as results:
        await anext(results)
        for _ in range(200):
            await asyncio.sleep(0)
        assert next(numbers) == len(model.requests) == 3


@pytest.mark.parametrize("closed", [True, False])
async def test_leaving_early_cancels_the_rest_and_a_restart_resumes_them(closed):
    began, cancelled, writes = asyncio.Event(), asyncio.Event(), []

    @tool
    def write() -> None:
        writes.append(1)

    async def script(request):
        if request.last_user == "quick":
            await began.wait()
        elif not request.results:
            return call("write")
        elif not began.is_set():
            began.set()
            try:
                await asyncio.Event().wait()
            finally:
                cancelled.set()
        return shout(request)

    agent = Agent(ScriptedModel(script), tools=[write], store=MemoryStore())
    prompts, before = {"a": "quick", "b": "slow"}, asyncio.all_tasks()
    if closed:
        async with aclosing(agent.map(prompts)) as results:
            await anext(results)
        assert cancelled.is_set() and (await agent.read("b")).status == "cancelled"
    else:
        async for _ in agent.map(prompts):
            break
        await cancelled.wait()
        await asyncio.wait(asyncio.all_tasks() - before)

    assert [each.output for each in (await outcomes(agent, prompts)).values()] == ["QUICK", "SLOW"]
    assert writes == [1]


@pytest.mark.parametrize("prompt", ["a", "half \ud83d", ["a", Media("image/png", "AAAA")]])
async def test_a_restart_asks_nothing_and_never_answers_another_prompt(prompt, tmp_path):
    model = ScriptedModel(["One."])
    agent = Agent(model, store=tmp_path / "s.db")
    for _ in range(2):
        assert (await outcomes(agent, {"k": prompt}))["k"].output == "One."
    error = (await outcomes(agent, {"k": "b"}))["k"]

    assert isinstance(error, StoreError) and "another prompt" in str(error)
    assert len(model.requests) == 1


async def test_a_session_that_has_gone_on_does_not_give_its_later_answer():
    agent = Agent(ScriptedModel(shout), store=MemoryStore())
    await outcomes(agent, {"k": "a"})
    await agent.run("b", session="k")
    assert isinstance((await outcomes(agent, {"k": "a"}))["k"], StoreError)


async def test_a_key_that_comes_twice_runs_once():
    model = ScriptedModel(shout)
    ends = [e async for _, e in Agent(model, store=MemoryStore()).map([("k", "a")] * 9)]
    assert len(model.requests) == 1
    assert all(isinstance(end, SessionBusyError) or end.output == "A" for end in ends)


@pytest.mark.parametrize(
    ("fault", "kind"),
    [(HttpError(401), AuthError), (HttpError(429, code="insufficient_quota"), QuotaError)],
)
async def test_an_error_that_every_prompt_would_meet_stops_the_batch(fault, kind, serve):
    fake = serve(lambda _: fault)
    with pytest.raises(kind):
        await outcomes(Agent("openai-chat:test"), dict.fromkeys(range(99), "a"), concurrency=2)
    assert len(fake.requests) == 2


@pytest.mark.parametrize(
    ("model", "prompts", "concurrency"),
    [("nobody:x", dict.fromkeys(range(9), "a"), 2), (None, ["ab"], 2), (None, {}, 0)],
)
async def test_a_wrong_set_up_is_raised(model, prompts, concurrency):
    with pytest.raises(ConfigError):
        await outcomes(Agent(ScriptedModel([])), prompts, model=model, concurrency=concurrency)


async def test_a_set_up_that_fails_only_at_the_request_is_raised_too(serve, monkeypatch):
    serve([])
    monkeypatch.setenv("OPENAI_API_KEY", "not\na kéy")
    with pytest.raises(ConfigError, match="API key"):
        await outcomes(Agent("openai-chat:test"), dict.fromkeys(range(9), "a"), concurrency=2)


@pytest.mark.parametrize("other", [{"instructions": "Translate."}, {"name": "translator"}])
async def test_an_agent_is_not_given_the_answers_of_another_that_shares_its_store(other):
    first = {"model": ScriptedModel(shout), "instructions": "Shout.", "store": MemoryStore()}
    await outcomes(Agent(**first), {"k": "a"})
    assert isinstance((await outcomes(Agent(**first | other), {"k": "a"}))["k"], StoreError)
    assert (await outcomes(Agent(**first), {"k": "a"}))["k"].output == "A"
