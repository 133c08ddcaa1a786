import asyncio
import random
from typing import Annotated

import pytest
from pydantic import AfterValidator

from agentloop import Toolbox, tool
from tests.histories import settle

KEYS = ["a", "a/x", "a/x/1", "a/y", "ab", "b"]


def touches(first, second):
    """The ordering rule, written out apart from the scheduler's own."""
    if not first["keys"] or not second["keys"]:
        return True
    pairs = [(f"{a}/", f"{b}/") for a in first["keys"] for b in second["keys"]]
    return any(a.startswith(b) or b.startswith(a) for a, b in pairs)


def conflict(first, second):
    return (first["write"] or second["write"]) and touches(first, second)


def random_turn(rng):
    return [
        {
            "number": number,
            "write": rng.random() < 0.5,
            "keys": rng.sample(KEYS, rng.choice([0, 1, 1, 1, 1, 2])),
            "fails": rng.random() < 0.15,
        }
        for number in range(rng.randint(1, 12))
    ]


def one_by_one(turn):
    state, failed, answers = {key: [] for key in KEYS}, [], []
    for spec in turn:
        if spec["write"] and any(touches(spec, other) for other in failed):
            answer = "skipped"
        elif spec["fails"]:
            answer = "error"
        else:
            answer = [list(state[key]) for key in spec["keys"] or KEYS]
        if spec["write"] and isinstance(answer, str):
            failed.append(spec)
        elif spec["write"]:
            for key in spec["keys"] or KEYS:
                state[key] = [*state[key], spec["number"]]
        answers.append(answer)
    return answers, state


class World:
    """Tools that read, wait to be let go, and then write back, so that any race shows."""

    def __init__(self, turn):
        self.state, self.running = {key: [] for key in KEYS}, {}

        async def act(number: int):
            spec = turn[number]
            seen = {key: self.state[key] for key in spec["keys"] or KEYS}
            self.running[number] = asyncio.Event()
            await self.running[number].wait()
            if spec["fails"]:
                raise ValueError
            if spec["write"]:
                self.state |= {key: [*old, number] for key, old in seen.items()}
            return list(seen.values())

        keys = {"resource_key": lambda number: turn[number]["keys"]}
        self.tools = [
            tool(act, name="write", **keys),
            tool(act, name="read", read_only=True, **keys),
        ]


@pytest.mark.parametrize("seed", range(150))
async def test_a_random_turn_ends_as_if_run_one_by_one_and_nothing_waits_needlessly(seed, caplog):
    caplog.set_level("CRITICAL")
    rng = random.Random(seed)
    turn = random_turn(rng)
    expected, state = one_by_one(turn)
    world = World(turn)
    calls = [("write" if spec["write"] else "read", {"number": spec["number"]}) for spec in turn]
    task = asyncio.create_task(Toolbox(world.tools).run(calls))
    left = list(turn)
    while left:
        await settle()
        free = [s for i, s in enumerate(left) if not any(conflict(s, other) for other in left[:i])]
        if skipped := [spec for spec in free if expected[spec["number"]] == "skipped"]:
            left.remove(skipped[0])
            continue
        assert sorted(world.running) == [spec["number"] for spec in free]
        left.remove(chosen := rng.choice(free))
        world.running.pop(chosen["number"]).set()
    assert [each.outcome if each.is_error else each.value for each in await task] == expected
    assert world.state == state


async def test_a_parallel_safe_write_overlaps_others_but_not_one_that_runs_alone():
    together, order = asyncio.Barrier(2), []

    @tool(parallel_safe=True)
    async def notify() -> None:
        await together.wait()
        order.append("notify")

    alone = tool(lambda: order.append("alone"), name="alone", read_only=True, parallel_safe=False)
    await Toolbox([notify, alone]).run([("notify", {}), ("notify", {}), ("alone", {})])
    assert order == ["notify", "notify", "alone"]


def ledger(rng):
    """Tools whose validator and approval function read what earlier calls have written."""
    state = {"open": set(), "spent": dict.fromkeys("abc", 0)}
    rolls = [rng.randint(0, 3) for _ in range(100)]

    def is_open(name):
        if name not in state["open"]:
            raise ValueError("it is closed")
        return name

    async def dawdle():
        for _ in range(rolls.pop()):
            await asyncio.sleep(0)

    async def toggle(name: str):
        await dawdle()
        state["open"] ^= {name}

    async def spend(name: Annotated[str, AfterValidator(is_open)], cents: int):
        await dawdle()
        state["spent"][name] += cents

    async def look(name: Annotated[str, AfterValidator(is_open)]):
        return state["spent"][name]

    key = {"resource_key": lambda name: name}
    large = lambda name, cents: state["spent"][name] + cents > 10  # noqa: E731
    tools = [tool(toggle, **key), tool(spend, approval=large, **key)]
    return state, [*tools, tool(look, read_only=True, **key)]


@pytest.mark.parametrize("seed", range(150))
async def test_approvals_and_validators_see_what_they_would_if_calls_ran_one_by_one(seed):
    rng = random.Random(seed)
    calls = [("toggle", {"name": name}) for name in rng.sample("abc", 2)]
    for kind in rng.choices(["toggle", "spend", "look"], [1, 6, 2], k=rng.randint(1, 10)):
        cents = {"cents": rng.randint(1, 9)} if kind == "spend" else {}
        calls.append((kind, {"name": rng.choice("aaabbc"), **cents}))

    state, tools = ledger(rng)
    results = await Toolbox(tools, approve=lambda call: call.arguments["cents"] % 2 == 0).run(calls)
    opened, spent, failed, expected = set(), dict.fromkeys("abc", 0), set(), []
    for (kind, arguments), result in zip(calls, results, strict=True):
        name, cents = arguments["name"], arguments.get("cents", 0)
        outcome = "ok"
        if kind != "toggle" and name not in opened:
            outcome = "invalid"
        elif kind != "look" and name in failed:
            outcome = "skipped"
        elif kind != "look" and None in failed and result.outcome == "skipped":
            outcome = "skipped"  # an invalid write has no key, unless it was valid at first
        elif kind == "spend" and spent[name] + cents > 10 and cents % 2:
            outcome = "denied"
        if outcome == "ok":
            opened ^= {name} if kind == "toggle" else set()
            spent[name] += cents
        elif kind != "look":
            failed |= {name, None} if outcome == "invalid" else {name}
        expected.append(spent[name] if (kind, outcome) == ("look", "ok") else outcome)

    seen = [r.value if (r.name, r.outcome) == ("look", "ok") else r.outcome for r in results]
    assert (seen, state) == (expected, {"open": opened, "spent": spent})
