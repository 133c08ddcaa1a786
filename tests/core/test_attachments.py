import base64
import io
import json
import re

import pytest
from pypdf import PdfReader, PdfWriter
from pypdf.generic import ContentStream, DictionaryObject, NameObject

from agentloop import (
    Agent,
    ContextOverflowError,
    Media,
    MemoryStore,
    messages_from_json,
    messages_to_json,
    tool,
)
from agentloop.testing import ScriptedModel, call
from tests.histories import results

ROWS = "".join(f"{number},Café {number}\n" for number in range(70_000))
CSV = Media.from_bytes(ROWS.encode(), "text/csv", "orders.csv")


def pdf(pages):
    def entries(**values):
        names = {k: NameObject(v) if isinstance(v, str) else v for k, v in values.items()}
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in names.items()})

    writer, file = PdfWriter(), io.BytesIO()
    font = entries(Type="/Font", Subtype="/Type1", BaseFont="/Helvetica")
    for number in range(1, pages + 1):
        page, stream = writer.add_blank_page(600, 800), ContentStream(None, writer)
        page[NameObject("/Resources")] = entries(Font=entries(F=font))
        stream.set_data(f"BT /F 9 Tf (Clause {number}. {'Terms. ' * 40}) Tj ET".encode())
        page.replace_contents(stream)
    writer.write(file)
    return Media.from_bytes(file.getvalue(), "application/pdf", "terms.pdf")


def photo(number, size=1000):
    return Media.from_bytes(bytes([number]) * size, "image/png", f"{number}.png")


def sent(request):
    return [part for m in request.messages for part in m.content if isinstance(part, Media)]


def text(request):
    return "\n".join(message.text for message in request.messages)


def read(call_id="call_1_1", **arguments):
    return call("read_result", call_id=call_id, **arguments)


async def fetch(media, *steps, **options):
    model = ScriptedModel([call("fetch"), *steps, "ok"], **options)
    result = await Agent(model, tools=[tool(lambda: media, name="fetch")]).run("go")
    return results(result.messages)


async def test_a_large_text_file_is_cut_like_text_and_can_be_searched():
    first, *found = await fetch(CSV, read(search="69999,"), read(attachment=1, search="69999,"))
    assert "0,Café 0\n1,Café 1" in first.text and "truncated" in first.notice
    assert len(first.text) < 80_000 and CSV not in first.content
    assert all("69999,Café 69999" in each.text for each in found)


async def test_following_the_offsets_gives_back_a_whole_text_file():
    pages = []

    def script(request):
        if request.turns < 2:
            return read(attachment=1) if request.turns else call("fetch")
        pages.append(request.messages[-1].content[0].text)
        more = re.search(r"offset=(\d+)", request.messages[-1].notice)
        return read(attachment=1, offset=int(more[1])) if more else "ok"

    fetch = tool(lambda: CSV, name="fetch")
    await Agent(ScriptedModel(script), tools=[fetch], max_steps=99).run("go")
    assert "".join(pages) == ROWS


async def test_a_picture_after_a_long_document_is_still_shown():
    [first] = await fetch([pdf(300), photo(1)])
    assert first.content == (photo(1),) and "attachment=1" in first.notice


async def test_a_pdf_is_measured_by_its_pages_and_read_as_text_or_by_the_page():
    assert (await fetch(short := pdf(3)))[0].content == (short,)
    steps = [read(attachment=1), read(search="clause 287."), read("call_1_1#page=287")]
    first, start, found, page, past = await fetch(pdf(300), *steps, read("terms.pdf#page=301"))
    assert first.content == ()
    assert "[Page 1]\nClause 1." in start.text and "There is more" in start.notice
    assert "[Page 287]\nClause 287." in found.text
    [shown] = PdfReader(io.BytesIO(base64.b64decode(page.content[0].data))).pages
    assert shown.extract_text().startswith("Clause 287.")
    assert past.outcome == "error" and "300 pages" in past.text


async def test_a_file_that_cannot_be_opened_comes_whole_if_it_fits_and_says_so_if_not():
    damaged = Media.from_bytes(b"%PDF-1.4" + bytes(1_200_000), "application/pdf")
    assert (await fetch(damaged, read(attachment=1)))[1].content == (damaged,)
    assert "too large" in (await fetch(damaged, read(attachment=1), window=16_000))[1].text


async def test_a_users_file_that_overflows_the_window_is_left_for_read_result(serve):
    def script(request):
        ids = re.findall(r"file_\w{12}", json.dumps(request.body))
        return request.results[-1] if request.turns else read(ids[0], search="69999,")

    serve(script, window=16_000)
    result = await Agent("anthropic:test", tools=[tool(lambda: 1, name="t")]).run(["Last?", CSV])
    assert "69999,Café 69999" in result.output
    assert "0,Café 0" in result.messages[0].text


@pytest.mark.parametrize(
    ("media", "words"),
    [(Media.from_bytes(b"Pay in 45 days.", "text/plain", "terms.txt"), "45"), (pdf(1), "Clause 1")],
    ids=["text", "pdf"],
)
async def test_a_users_file_reaches_the_summariser_and_outlasts_summaries_that_omit_it(
    media, words
):
    def script(request):
        if not request.tools:
            return "They chatted."
        if request.messages[-1].text == "The terms?":
            return read(re.search(r'"terms.*call_id="(\w+)"', text(request))[1])
        return "Noted."

    model = ScriptedModel(script, window=9000)
    agent = Agent(model, tools=[tool(lambda: 1, name="t")])
    history = (await agent.run(["Keep this.", media])).messages
    for _ in range(30):
        history = (await agent.run("Chat. " * 300, history=history)).messages
    records = [text(request) for request in model.requests if not request.tools]
    assert media.name in records[0] and words in records[0] and len(records) > 2
    result = await agent.run("The terms?", history=messages_from_json(messages_to_json(history)))
    [back] = results(result.messages)
    assert back.content == (media,) or back.text.startswith("Pay in 45 days.")


def limited(refuses, limit, script):
    def respond(request):
        if refuses(sent(request)):
            raise ContextOverflowError("Refused.", limit=limit)
        return script(request) if request.tools else "OK"

    return ScriptedModel(respond, window=1_000_000)


@tool(read_only=True)
def shoot(number: int) -> Media:
    return photo(number, 100_000)


@pytest.mark.parametrize("limit", ["bytes", "media"])
async def test_too_many_photos_drop_the_oldest_and_leave_the_window_alone(limit):
    steps = [*(call("shoot", number=number) for number in range(7)), read("0.png"), "ok"]
    model = limited(lambda media: len(media) > 6, limit, lambda request: steps[request.turns])
    agent = Agent(model, tools=[shoot], store=MemoryStore())
    await agent.run(["Compare with this.", photo(9)], session="s")
    names = [media.name for media in sent(model.requests[-1])]
    assert names[0] == "9.png" and names[-4:] == ["4.png", "5.png", "6.png", "0.png"]
    assert "1.png" not in names and '[Left out: "1.png"' in text(model.requests[-1])

    steps += [call("long"), "ok"]
    long = tool(lambda: "x" * 60_000, name="long")
    result = await Agent(model, tools=[long], store=agent.store).run("More.", session="s")
    assert results(result.messages)[-1].whole is None


async def test_too_many_bytes_of_text_are_compacted_and_leave_the_window_alone():
    def script(request):
        if len(text(request)) > 100_000:
            raise ContextOverflowError("Too large.", limit="bytes")
        return "ok" if request.turns == 4 else call("long", size=[40, 40, 40, 55][request.turns])

    long = tool(lambda size: "x" * size * 1000, name="long", read_only=True)
    result = await Agent(ScriptedModel(script, window=1_000_000), tools=[long]).run("go")
    assert results(result.messages)[-1].whole is None


async def test_the_photos_of_a_question_are_not_dropped_where_they_cannot_be_read_back():
    agent = Agent(limited(lambda media: len(media) > 2, "bytes", None), store=MemoryStore())
    with pytest.raises(ContextOverflowError, match="attachments") as caught:
        await agent.run(["Compare.", *map(photo, range(3))], session="s")
    assert caught.value.limit == "bytes"
    assert (await agent.run("Never mind.", session="s")).output == "OK"


@pytest.mark.parametrize("numbers", [[2], [1, 2, 3]])
async def test_only_the_refused_image_is_left_out_in_later_runs_too(numbers):
    shots = [call("shoot", number=number) for number in numbers]
    model = limited(lambda media: shoot(2) in media, "media", lambda r: "ok" if r.turns else shots)
    agent = Agent(model, tools=[shoot], store=MemoryStore())
    result = await agent.run("go", session="s")
    assert len(result.usage.calls) == 1 + len(numbers)
    asked = len(model.requests)
    await agent.run("Again.", session="s")
    [request] = model.requests[asked:]
    assert sent(request) == [shoot(number) for number in numbers if number != 2]
    assert re.search(r'"2.png".*refused', text(request))


async def test_a_refusal_with_no_attachment_to_blame_is_raised():
    model = limited(lambda media: True, "media", None)
    with pytest.raises(ContextOverflowError, match="Refused"):
        await Agent(model).run(["See.", photo(1)])
    assert len(model.requests) == 2
