import asyncio
import json
import os
import re
import subprocess
import sys
from datetime import date
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from agentloop import Agent, ConfigError, Media, Pool, Tool, Toolbox, ToolError, tool
from agentloop.code import code_tool
from agentloop.events import ToolFinished
from agentloop.messages import Text, ToolResult
from agentloop.testing import ScriptedModel, call


class Order(BaseModel):
    id: int
    cause: Literal["stock", "payment"]
    placed: date = Field(description="The day of the order.")


@tool(read_only=True)
async def get_order(order_id: int, verbose: bool = False) -> Order:
    """Look an order up.

    Args:
        order_id: Counting from 0.
    """
    if order_id < 0:
        raise ToolError("There is no such order.")
    return Order(id=order_id, cause="stock" if order_id % 4 else "payment", placed=date(2026, 1, 2))


@pytest.fixture
def notes():
    return []


@pytest.fixture
def note(notes):
    async def note(text: str) -> None:
        if text == "bad":
            raise ToolError("That note is refused.")
        notes.append(text)

    return note


async def run(code, *tools, **limits):
    box = Toolbox([code_tool([get_order, *tools], **limits)])
    return (await box.run([("run_code", {"code": f"import asyncio\n{code}"})]))[0]


@pytest.mark.parametrize("model", ["openai:gpt-6.2-sol", "openai-chat:x", "anthropic:claude-x"])
async def test_two_hundred_orders_take_two_model_calls(serve, model):
    code = """
import asyncio
from collections import Counter
orders = await asyncio.gather(*[get_order(n) for n in range(200)])
Counter(order["cause"] for order in orders)
"""
    fake = serve([call("run_code", code=code), "Mostly stock."])
    await Agent(model, tools=[code_tool([get_order])]).run("Count the causes.")
    assert len(fake.requests) == 2
    assert json.loads(fake.requests[1].results[0]) == {"payment": 50, "stock": 150}


def test_the_model_sees_typed_signatures():
    assert code_tool([get_order]).spec.description.endswith(
        '''class Order(TypedDict):
    id: int
    cause: Literal['stock', 'payment']
    placed: str  # The day of the order.

async def get_order(order_id: int, verbose: bool = False) -> Order:
    """Look an order up.
    order_id: Counting from 0."""'''
    )


def test_types_that_refer_to_themselves_clash_or_are_unknown_are_shown():
    class Order(BaseModel):
        parts: list["Order"] | None

    def tree() -> Order: ...
    def vague() -> "Missing": ...  # noqa: F821
    def odd() -> asyncio.Lock: ...

    shown = code_tool([tree, get_order, vague, odd]).spec.description
    assert "class Order(TypedDict):\n    parts: list[Order] | None" in shown
    assert "verbose: bool = False) -> Order_:" in shown
    assert "vague() -> Any" in shown and "odd() -> Any" in shown


async def test_names_that_are_not_identifiers_can_be_called():
    def named(name):
        schema = {"properties": {"from": {"type": "string"}, "user-id": {"type": "integer"}}}
        return Tool.from_schema({"name": name, "parameters": schema}, lambda **given: [name, given])

    tools = map(named, ["harbour.book", "harbour_book", "open", "2fa", "class"])
    result = await run(
        "calls = [harbour_book_, harbour_book, open_, _2fa, class_]\n"
        "[await each(from_='a', user_id=1) for each in calls]",
        *tools,
    )
    assert json.loads(result.text) == [
        [name, {"from": "a", "user-id": 1}]
        for name in ["harbour.book", "harbour_book", "open", "2fa", "class"]
    ]


def test_it_is_read_only_only_if_all_its_tools_are(note):
    assert code_tool([get_order]).policy.read_only
    assert not code_tool([get_order, note]).policy.read_only


@pytest.mark.parametrize(
    ("code", "text"),
    [
        ("'plain'", "plain"),
        ("0", "0"),
        ("json.dumps([])", "[]"),
        ("Order(id=1)", '{"id":1}'),
        ("''", '""'),
        ("print('a')\nprint('b')\n[1]", "Value:\n[1]\n\nPrinted:\na\nb"),
        ("x = 1", "The script printed nothing, and its last line has no value."),
        ("{(1, 'a'): {2, 1}, None: ()}", '{"[1,\\"a\\"]":[1,2],"null":[]}'),
        ("import datetime\n{datetime.date(2026, 1, 2): 1}", '{"2026-01-02":1}'),
        ("from dataclasses import dataclass\n@dataclass\nclass P:\n  x: int\nP(1)", '{"x":1}'),
        ("async def main():\n  return (await get_order(4))['id']\nasyncio.run(main())", "4"),
        ("import time\ntime.sleep(0.001)\nawait asyncio.sleep(0.001)\n1", "1"),
    ],
)
async def test_only_the_value_and_what_was_printed_come_back(code, text, capfd):
    result = await run(code)
    assert (result.outcome, result.text) == ("ok", text)
    assert capfd.readouterr() == ("", "")


async def test_a_script_gets_the_whole_of_a_large_result():
    def dump() -> list[int]:
        return list(range(200_000))

    assert (await run("sum(await dump())", dump)).text == str(sum(range(200_000)))


async def test_a_script_is_told_of_an_attachment_that_it_cannot_have():
    def photo():
        return ["Here.", Media.from_bytes(b"png", "image/png")]

    assert (await run("await photo()", photo)).text.startswith("Here.\n[image/png left out")


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("x = 1\n1 / 0", ["line 3", "ZeroDivisionError"]),
        ("def f(:", ["line 2", "SyntaxError"]),
        ("\nawait get_order(-1)", ["line 3", "get_order: There is no such order."]),
        ("await get_order('x')", ["Invalid arguments for get_order"]),
        ("await get_order(1, order_id=2)", ["line 2", "TypeError", "two values"]),
        ("await get_order(1, 2, 3)", ["TypeError", "takes 2"]),
        ("await get_ordr(1)", ["line 2", "NameError"]),
        ("print('so far')\nmissing", ["NameError", "so far"]),
        ("{1: 'a', '1': 'b'}", ["two keys"]),
        ("b'\\xff'", ["cannot be returned"]),
    ],
)
async def test_an_error_tells_the_model_where_and_why(code, words):
    result = await run(code)
    assert result.outcome == "error"
    assert all(word in result.text for word in words), result.text


async def test_a_script_can_catch_a_failure_but_sees_only_a_crashs_type():
    def crash():
        raise KeyError("hunter2")

    result = await run("try:\n  await crash()\nexcept ToolError as error:\n  print(error)", crash)
    assert result.outcome == "ok"
    assert "raised KeyError" in result.text and "hunter2" not in result.text


async def test_a_script_has_no_files_network_or_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("PASSWORD", "hunter2")
    (tmp_path / "a").write_text("hunter2")
    for code in (
        f"open({str(tmp_path / 'a')!r}).read()",
        f"open({str(tmp_path / 'b')!r}, 'w').write('x')",
        "import os\nos.getenv('PASSWORD')",
        "import os\ndict(os.environ)",
        "import socket",
        "import subprocess",
    ):
        result = await run(code)
        assert result.is_error and "hunter2" not in result.text
    assert os.listdir(tmp_path) == ["a"]


@pytest.mark.parametrize(
    ("code", "limits", "word"),
    [
        ("while True:\n  try:\n    while True: pass\n  except: pass", {"max_seconds": 0.1}, "time"),
        ("'a' * 10**9", {}, "memory"),
        ("while True:\n  try: await get_order(1)\n  except: pass", {"max_calls": 5}, "5 calls"),
        ("a = 'a' * 10**6\nwhile True: b = get_order(a)", {"max_memory": 20_000_000}, "arguments"),
        ("await asyncio.sleep(61)", {}, "60 seconds"),
        ("a = [1]\nfor _ in range(40): a = [a, a]\na", {}, "too large"),
        ("a = []\nfor _ in range(500): a = [a]\nawait get_order(a)", {}, "nested too deeply"),
    ],
)
async def test_a_script_is_limited(code, limits, word):
    result = await run(code, **limits)
    assert result.outcome == "error" and word in result.text


async def test_a_script_may_make_all_the_calls_that_it_is_allowed():
    result = await run("len([await get_order(n) for n in range(1200)])", max_calls=1200)
    assert result.text == "1200"


async def test_printing_is_bounded():
    result = await run("for _ in range(3000): print('x' * 1000)")
    assert len(result.text) < 1_001_000 and result.text.endswith("[The rest is dropped.]")


async def test_waiting_for_a_call_is_not_computing():
    async def slow():
        await asyncio.sleep(1.2)

    assert (await run("await slow()\n1", slow, max_seconds=1)).text == "1"


def workers():
    listing = subprocess.run(["ps", "-Ao", "ppid,stat,comm"], capture_output=True, text=True)
    rows = [line.split() for line in listing.stdout.splitlines()]
    return [r for r in rows if r[0] == str(os.getpid()) and "monty" in r[2] and "Z" not in r[1]]


async def test_computing_leaves_the_event_loop_free_and_a_cancel_stops_it():
    began = asyncio.Event()

    async def begin():
        began.set()

    task = asyncio.create_task(run("await begin()\nwhile True: pass", begin, max_seconds=1000))
    await began.wait()
    await asyncio.sleep(0.1)
    assert workers()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    while workers():
        await asyncio.sleep(0.01)


async def test_gathered_reads_overlap_within_their_pool():
    barrier, running, peak = asyncio.Barrier(3), set(), []

    @tool(read_only=True, pool=Pool(3))
    async def meet(n: int):
        running.add(n)
        peak.append(len(running))
        await barrier.wait()
        running.remove(n)

    assert not (await run("await asyncio.gather(*[meet(n) for n in range(9)])", meet)).is_error
    assert max(peak) == 3


async def test_gathered_writes_keep_their_order_and_stop_at_a_failure(note, notes):
    result = await run("await asyncio.gather(note('a'), note('b'), note('bad'), note('c'))", note)
    assert notes == ["a", "b"]
    assert result.is_error and "That note is refused." in result.text
    assert 'note({"text":"a"}): ok\nnote({"text":"b"}): ok' in result.text


async def test_a_huge_error_and_many_writes_do_not_flood_the_model(note):
    code = "for _ in range(600): await note('x' * 300)\nraise ValueError('y' * 500_000)"
    model = ScriptedModel([call("run_code", code=code), "OK"])
    await Agent(model, tools=[code_tool([note])]).run("Go.")
    (shown,) = model.requests[1].results
    assert len(shown) < 110_000 and "ValueError" in shown and "These writes ran" in shown


async def test_a_script_that_has_seen_a_failure_may_write_again(note, notes):
    code = "try:\n  await asyncio.gather(note('bad'), note('a'))\nexcept ToolError:\n"
    result = await run(code + "  await note('undo')", note)
    assert notes == ["undo"]
    assert result.outcome == "ok" and "2 of the script's writes did not succeed" in result.notice


async def test_calls_that_are_never_awaited_run_and_their_failures_are_told(note, notes):
    result = await run("[note('a'), note('bad')]\n'done'", note)
    assert notes == ["a"] and "That note is refused." in result.text


@pytest.mark.parametrize(
    "code",
    [
        "await note('a')\nif get_order(-1): await note('b')",
        "found = get_order(-1)\nif not found: pass\nelse: await note('a')",
        "\n[await note('a') for n in (1, 2) if get_order(n) != None]",
        "\nnote('bad')\nawait get_order(1)\nawait note('a')",
        "\nprint(note('a'))",
        "\nawait note(f'\\d {get_order(1)}')",
        "async def main(): await note('a')\nmain()",
        "\nasyncio.gather(note('a'))",
        "\nif asyncio.create_task(get_order(-1)): await note('a')",
        "found = asyncio.create_task(get_order(-1))\nif found: await note('a')",
        "from asyncio import create_task as go\nif go(get_order(-1)): await note('a')",
        "import asyncio as aio\nif aio.gather(get_order(-1)): await note('a')",
        "\nif all(get_order(n) for n in (1, -1)): await note('a')",
        "\nif bool(get_order(-1)): await note('a')",
        'd = {"a": "b"}\nif get_order(-1): await note(f"é {d["a"]}")',
        "async def main(): await note('a')\nasyncio.create_task(main())\nprint('started')",
        "jobs = [get_order(n) for n in (1, -1)]\n[await note('a') for job in jobs if job]",
    ],
)
async def test_a_forgotten_await_is_refused_before_anything_runs(code, note, notes):
    result = await run(code, note)
    assert result.is_error and "line 3 uses a call without `await`" in result.text
    assert notes == []


@pytest.mark.parametrize(
    "start",
    [
        "job = main()",
        "len([main() for _ in 'ab'])",
        "try: await asyncio.gather(get_order(-1), main())\nexcept ToolError: pass",
        "jobs = []\nfor _ in 'ab': jobs.append(asyncio.create_task(main()))",
        "from asyncio import create_task as go\nlen(['é', go(main()), go(main())])",
        "jobs = [asyncio.create_task(main())]\nawait get_order(1)\nlen(jobs)",
    ],
)
async def test_a_script_that_ends_before_its_tasks_has_failed(start, note, notes):
    main = "async def main():\n  await asyncio.sleep(1)\n  await note('a')"
    result = await run(f"{main}\n{start}\nprint('started')", note)
    assert result.is_error and "ended before one of its async" in result.text and notes == []


async def test_an_async_method_is_a_call_like_any_other(note, notes):
    code = "class Shop:\n  async def save(self, text): await note(text)\n"
    assert "line 4" in (await run(code + "if Shop().save('a'): pass", note)).text
    assert not (await run(code + "await Shop().save(text='b')", note)).is_error
    assert notes == ["b"]


async def test_a_traceback_has_only_the_scripts_own_lines():
    code = "async def a(): 1 / 0\nasync def b():\n  await a()\nawait b()"
    assert re.findall(r'File "(.*)", line (\d)', (await run(code)).text) == [
        ("script", line) for line in "542"
    ]


def test_a_process_may_exit_straight_after_a_script():
    program = """
import asyncio
from agentloop import Toolbox
from agentloop.code import code_tool
def save(): pass
asyncio.run(Toolbox([code_tool([save])]).run([("run_code", {"code": "await save()"})]))
"""
    processes = [subprocess.Popen([sys.executable, "-c", program]) for _ in range(6)]
    assert [process.wait() for process in processes] == [0] * 6


async def test_the_error_of_a_task_that_nobody_awaits_is_told():
    code = "async def main(): 1 / 0\nawait asyncio.wait([asyncio.create_task(main())])\n'done'"
    assert "A task raised ZeroDivisionError" in (await run(code)).text


@pytest.mark.parametrize(
    ("value", "data"),
    [
        ("{'ids': d.keys()}", {"ids": ["a"]}),
        ("[d.values(), d.items(), range(2)]", [[1], [["a", 1]], [0, 1]]),
        ("(map(len, d), filter(None, d), itertools.chain(d, d))", [[1], ["a"], ["a", "a"]]),
        ("[datetime.date(2026, 1, 2), {2, 1}, Box(d)]", ["2026-01-02", [1, 2], {"x": {"a": 1}}]),
        ("['range(0, 2)', 'asyncio.create_task(x)']", ["range(0, 2)", "asyncio.create_task(x)"]),
        ("re.match('a', 'a')", None),
        ("{'key': lambda: 1}", None),
        ("Box(d.keys())", None),
    ],
)
async def test_an_argument_is_data_or_an_error_and_never_a_repr(value, data):
    saved = []
    code = "import datetime, itertools, re\nclass Box:\n  def __init__(self, x): self.x = x\n"
    code += f"d = dict = type = {{'a': 1}}\nawait save({value})"
    result = await run(code, tool(lambda value: saved.append(value), name="save"))
    assert saved == ([data] if data else []), result.text
    assert data or ("TypeError: save()" in result.text and result.text.count("File") == 1)


@pytest.mark.parametrize(
    "code",
    [
        "await note(str([asyncio.create_task(get_order(1))]))",
        "await note(str(get_order(1)))",
        "[note('a')]",
        "print([note('a')])\nawait note('b')",
    ],
)
async def test_a_call_that_was_not_awaited_never_passes_for_its_result(code, note, notes):
    result = await run(code, note)
    assert result.is_error and "without `await`" in result.text and notes == []


@pytest.mark.parametrize(
    "code",
    [
        "later = note('a')\nif later: await later",
        "x = note('a')\nx = await x\nprint(x)",
        "def get_order(): pass\nget_order()\nawait note('a')",
        "async def main(): await note('a')\nif __name__ == '__main__': asyncio.run(main())",
        "jobs = [asyncio.create_task(note('a'), name='n')]\nawait asyncio.gather(*jobs)",
        "def later(): return note('a')\nawait asyncio.create_task(later())",
    ],
)
async def test_a_call_may_be_awaited_later(code, note, notes):
    result = await run(code, note)
    assert not result.is_error and notes == ["a"], result.text


@pytest.mark.parametrize("fence", ["```python\n{}\n```", "```\r\n{}```\n", " ````py\n{}\n````"])
async def test_a_fence_around_the_script_is_dropped(fence):
    calls = [("run_code", {"code": fence.format(code)}) for code in ("'a```b'", "1 / 0")]
    good, bad = await Toolbox([code_tool([get_order])]).run(calls)
    assert good.text == "a```b" and 'File "script", line 2' in bad.text


async def test_gathered_sleeps_overlap_and_the_shortest_ends_first(note, notes, monkeypatch):
    monkeypatch.setattr("agentloop.code.sandbox.MAX_SLEEP_SECONDS", 0.05)
    code = """
async def later(n):
    await asyncio.sleep(n / 100)
    await note(str(n))
await asyncio.gather(*[later(n) for n in (4, 2, 3, 1)])
"""
    assert not (await run(code, note)).is_error and notes == list("1234")


async def test_a_misspelt_argument_is_refused_though_the_schema_does_not_forbid_it():
    def named(name, **schema):
        return Tool.from_schema({"name": name, "parameters": schema}, lambda **given: given)

    known = {"dry_run": {"type": "boolean"}}
    tools = (
        named("wipe", properties=known),
        named("tag", properties=known, additionalProperties=True),
    )
    assert "no argument 'dryrun'" in (await run("await wipe(dryrun=True)", *tools)).text
    assert (await run("await tag(a=1), await free(b=2)", *tools, named("free"))).text == (
        '[{"a":1},{"b":2}]'
    )


async def test_no_import_hides_a_tool():
    dice = tool(lambda: 4, name="random")
    assert (await run("import random\nawait random_()", dice)).text == "4"


async def test_a_result_that_a_script_cannot_be_given_is_named():
    deep = tool(lambda: json.loads("[" * 230 + "]" * 230), name="deep")
    assert "deep ran, but its result cannot be read" in (await run("await deep()", deep)).text


def test_a_pool_that_would_limit_nothing_is_refused():
    with pytest.raises(ConfigError, match="Give the pool to the tools"):
        code_tool([get_order], pool=Pool(1))


async def test_a_script_that_fails_before_it_waits_starts_nothing(note, notes):
    result = await run("await asyncio.gather(note('a'), return_exceptions=True)", note)
    assert result.is_error and notes == []


async def test_an_inner_write_that_times_out_needs_approval_to_be_repeated():
    @tool(timeout=0.01)
    async def hang():
        await asyncio.Event().wait()

    step = call("run_code", code="await hang()")
    model = ScriptedModel([step, step])
    result = await Agent(model, tools=[code_tool([hang])]).run("Go.")
    assert "Outcome unknown" in model.requests[1].results[0]
    assert [each.name for each in result.pending] == ["hang"]


async def test_inner_calls_reach_the_stream_and_need_only_one_slot():
    step = call("run_code", code="await get_order(1)\nawait get_order(2)")
    agent = Agent(ScriptedModel([step, "OK"]), tools=[code_tool([get_order])], max_concurrency=1)
    async with agent.stream("Go.") as events:
        ends = [event async for event in events if isinstance(event, ToolFinished)]
    outer = ends[-1].result.call_id
    assert [end.parent for end in ends] == [(outer,), (outer,), ()]


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pydantic_monty", None)
    with pytest.raises(ConfigError, match="pip install pydantic-monty"):
        code_tool([get_order])


@pytest.mark.parametrize(
    "start",
    [
        "jobs = [get_order(-1)]\nif jobs[0]:",
        "jobs = {'é': asyncio.create_task(get_order(-1))}\nif 1 and jobs['é']:",
        "def check(): return get_order(-1)\nif(check()):",
        "check = get_order\nif not not check(-1) or 0:",
        "a, b = get_order(-1), 0\nfor _ in [1 for _ in 'a' if (a\n or b)]:",
        "async def check(): pass\nwhile (job := [check()][0]):",
        "jobs = [get_order(n) for n in (1, -1)]\nif all(jobs):",
        "\nfor _ in filter(get_order, [-1]):",
        "jobs = [get_order(-1)]\nif jobs[0] != False:",
        "jobs = [get_order(-1)]\nif jobs[0] not in ('no', None):",
        "jobs = [get_order(-1)]\nfor _ in range(bool(jobs[0])):",
        "jobs = [] + [get_order(-1)]\nif all(jobs):",
        "jobs = [] + [get_order(-1)]\nif any(job for job in jobs):",
        "a, b = get_order(-1), 0\nif a: await note('b' if a else 'c');",
        "\nmatch get_order(-1):\n  case False: pass\n  case _:",
        "\\\r\nif get_order(-1):",
    ],
)
async def test_a_call_is_never_taken_for_true_however_it_reaches_the_test(start, note, notes):
    result = await run(f"{start} await note('a')", note)
    assert result.is_error and notes == []
    assert "line 3" in result.text and "without `await`" in result.text


async def test_a_traceback_quotes_a_tested_value_as_it_was_written(note):
    result = await run("d = {}\nif d.get('a') or d['b']: pass", note)
    assert "line 3" in result.text and "    if d.get('a') or d['b']: pass\n" in result.text


@pytest.mark.parametrize(
    "start", ["\ufeff", "x = '\0'\n", 'x = f"{"".join(f"{y}" for y in "ab")}"\n']
)
async def test_a_script_that_only_the_sandbox_could_parse_does_not_escape_the_checks(
    start, note, notes
):
    code = f"{start}if get_order(-1): await note('a')"
    [result] = await Toolbox([code_tool([get_order, note])]).run([("run_code", {"code": code})])
    assert result.text.startswith("Nothing was run") and notes == []


async def test_tasks_may_be_compared():
    code = "jobs = [asyncio.create_task(get_order(1))]\ndone, _ = await asyncio.wait(jobs)\n"
    assert (await run(code + "[job in done for job in jobs]")).text == "[true]"


def test_a_process_that_ran_no_script_does_not_wait_at_exit():
    program = "import time; time.sleep = print\nfrom agentloop.code import code_tool\n"
    command = [sys.executable, "-c", program + "def save(): pass\ncode_tool([save])"]
    assert subprocess.run(command, capture_output=True, check=True).stdout == b""


async def test_a_notice_reaches_the_model_and_is_no_part_of_the_value(note, notes):
    def book() -> ToolResult:
        return ToolResult("", "", (Text("B7"),), notice="[It took two tries.]")

    result = await run("await note(await book())", book, note)
    assert (notes, result.notice) == (["B7"], "book: [It took two tries.]")
