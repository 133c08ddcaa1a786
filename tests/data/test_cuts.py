import json
import re
from random import Random

import pytest

from agentloop import Agent, Media, Text, ToolError, ToolResult, tool
from agentloop.data.cuts import apply_cut, cut
from agentloop.testing import ScriptedModel, call
from agentloop.tools.read_result import read
from tests.histories import results

PICTURE = Media.from_bytes(b"png", "image/png")


def result_of(*parts):
    return ToolResult("c", "look", tuple(Text(p) if isinstance(p, str) else p for p in parts))


def test_a_list_is_cut_at_an_item_and_gives_its_total():
    rows = [{"id": number, "note": "a], {b"} for number in range(1000)]
    shown = cut(result_of(json.dumps(rows)), 100)
    kept = json.loads(shown.text)
    assert kept == rows[: len(kept)] != []
    assert f"{len(kept)} of 1000 items" in shown.notice


@pytest.mark.parametrize("unit", ["a", "订", "e\u0301", "कि", "👩\u200d💻", "👍🏽"])
@pytest.mark.parametrize("tokens", [20, 21, 22])
def test_text_is_cut_at_a_character_in_any_script(unit, tokens):
    text = cut(result_of(unit * 500), tokens).text
    assert text == unit * (len(text) // len(unit)) != ""
    assert len(text.encode()) <= tokens * 3


def test_following_the_offsets_gives_back_the_whole_text():
    whole = "".join(f"第{number}行 line\n" for number in range(3000))
    shown = apply_cut(result_of(whole), cut(result_of(whole), 500))
    page, pages = shown, [shown.content[0].text]
    while more := re.search(r"offset=(\d+)", page.notice):
        page = read(shown, int(more[1]), "", None, 700)
        pages.append(page.content[0].text)
    assert "".join(pages) == whole


def test_a_search_is_literal_and_pages_through_every_match():
    whole = result_of("".join(f"{'.' * 400}(A+{number})" for number in range(50)))
    found, offset = [], "0"
    while offset:
        page = read(whole, int(offset), "(a+", None, 8000)
        found += re.findall(r"\(A\+(\d+)\)", page.text)
        offset = "".join(re.findall(r"offset=(\d+)", page.notice))
    assert found == [str(number) for number in range(50)]
    assert read(whole, 0, "absent", None, 8000).text == "[No match for that exact text.]"


def test_attachments_past_the_cap_can_be_asked_for():
    result = result_of("caption", *[PICTURE] * 40)
    shown = apply_cut(result, cut(result, 5000))
    assert shown.content == (Text("caption"), *[PICTURE] * 3)
    assert read(shown, 0, "", 40, 2000).content == (PICTURE,)
    with pytest.raises(ToolError, match="40 attachments"):
        read(shown, 0, "", 41, 100)


@pytest.mark.parametrize(
    ("options", "window", "least", "most"),
    [
        ({"max_result_tokens": 100}, None, 200, 500),
        ({}, 3000, 2000, 3100),
        ({"max_result_tokens": None}, None, 10**6, 10**6),
    ],
)
async def test_the_cap_follows_the_tool_and_the_window(options, window, least, most):
    look = tool(lambda: "x" * 10**6, name="look", **options)
    model = ScriptedModel([call("look"), "ok"], window=window)
    result = await Agent(model, tools=[look]).run("go")
    assert least <= len(results(result.messages)[0].text) <= most


def _value(random, depth=0):
    kinds = [
        lambda: random.choice([1, -2.5e30, 10**20, None, True, 'a"], [', "订👩\u200d💻", "\\"])
    ]
    kinds += [lambda: [_value(random, depth + 1) for _ in range(random.randrange(4))]] * (depth < 2)
    kinds += [lambda: {"k]": _value(random, depth + 1)}] * (depth < 2)
    return random.choice(kinds)()


def test_whatever_is_cut_is_true_within_its_cap_and_can_be_read_to_the_end():
    random = Random(8)
    for _ in range(400):
        rows = [_value(random) for _ in range(random.randrange(1, 40))]
        whole = json.dumps(rows, indent=random.choice([None, 1]), ensure_ascii=False)
        if is_damaged := random.random() < 0.3:
            at = random.randrange(len(whole))
            whole = whole[:at] + random.choice('"],[x\u0301') + whole[at + 1 :]
        tokens = random.randrange(60)
        made = cut(result_of(whole), tokens)
        offset = int(re.search(r"offset=(\d+)", made.notice)[1])
        assert len(made.text.encode()) <= tokens * 3 + 1
        assert made.text in (whole[:offset], whole[:offset] + "]")
        if not is_damaged and (
            count := re.search(r"showing ([1-9]\d*) of (\d+) items", made.notice)
        ):
            assert (json.loads(made.text), len(rows)) == (rows[: int(count[1])], int(count[2]))
        shown, text = apply_cut(result_of(whole), made), whole[:offset]
        while len(text) < len(whole):
            text += read(shown, len(text), "", None, 80).content[0].text
        assert text == whole


def test_a_search_shows_every_match_wherever_the_pages_end():
    random = Random(9)
    for _ in range(60):
        whole = "".join(f"{'é' * random.randrange(350)}<{n}>" for n in range(random.randrange(60)))
        found, offset, room = set(), "0", random.randrange(80, 900)
        while offset:
            page = read(result_of(whole), int(offset), "<", None, room)
            found.update(re.findall(r"<\d+>", page.text))
            offset = "".join(re.findall(r"offset=(\d+)", page.notice))
        assert found == set(re.findall(r"<\d+>", whole))


async def test_a_model_that_fills_in_every_argument_reads_the_text():
    reading = call("read_result", call_id="call_1_1", offset=0, search="", attachment=0)
    model = ScriptedModel([call("look"), reading, "done"])
    result = await Agent(model, tools=[tool(lambda: "Seen.", name="look")]).run("go")
    assert results(result.messages)[1].text.startswith("Seen.")
