"""Each example runs as a script, against a scripted provider."""

import json
import runpy
import sys
from pathlib import Path

import pytest

from agentloop.testing import Call, call

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def script(monkeypatch, tmp_path, capsys):
    """Runs an example as `python examples/NAME.py ARGUMENTS` does, and gives what it printed."""

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AGENTLOOP_MODEL", "openai-chat:test")
    return run


def test_the_shop_assistant_looks_up_price_and_promotion_in_chinese(serve, script):
    calls = [call("get_product", name="保温杯"), call("get_promotion", name="保温杯")]
    fake = serve([[*calls, call("get_product", name="雨伞")], "89 元，第二件半价。"])

    assert script("shop_assistant") == "89 元，第二件半价。\n"
    product, promotion, unknown = fake.requests[1].results
    assert json.loads(product) == {"价格（元）": 89, "库存": 120}
    assert promotion == "第二件半价"
    assert "保温杯、蓝牙耳机、台灯" in unknown


def test_the_file_editor_keeps_every_edit_to_one_file(serve, script, tmp_path):
    calls = [
        call("create_file", path="a/notes.txt", text="one\r\ntwo\r\n"),
        call("edit_file", path="a/notes.txt", old="one", new="1"),
        call("edit_file", path="a/../a/notes.txt", old="two", new="2"),
        call("list_files"),
    ]
    fake = serve([calls, "Done."])

    assert script("file_editor", "Write notes") == "Done.\n"
    assert (tmp_path / "workspace/a/notes.txt").read_bytes() == b"1\r\n2\r\n"
    assert json.loads(fake.requests[1].results[-1]) == ["a/notes.txt"]


def test_the_file_editor_stays_in_its_folder(serve, script, tmp_path):
    outside = tmp_path / "outside.txt"
    outside.write_text("private")
    (tmp_path / "workspace").mkdir()
    (tmp_path / "workspace/link").symlink_to(outside)
    calls = [call("read_file", path=path) for path in ("../outside.txt", str(outside), "link")]
    fake = serve([[*calls, call("create_file", path="../new.txt", text="x")], "No."])

    script("file_editor")
    assert ["outside the workspace" in text for text in fake.requests[1].results] == [True] * 4
    assert not (tmp_path / "new.txt").exists()


def test_the_provider_switch_carries_calls_and_results_to_another_wire(serve, script):
    calls = [call("get_forecast", city="Oslo"), call("get_forecast", city="Lisbon")]
    fake = serve([calls, "Rain, and sun.", "In Oslo."])

    assert script("provider_switch", "anthropic:claude-sonnet-5-6") == "Rain, and sun.\nIn Oslo.\n"
    assert [each.wire for each in fake.requests] == ["openai-chat", "openai-chat", "anthropic"]
    assert fake.requests[2].results == ["4 °C, rain", "19 °C, sun"]


def test_the_fixed_chain_asks_the_model_once_with_all_four_results(serve, script):
    fake = serve(["Yes: it is held."])

    assert script("fixed_chain") == "Yes: it is held.\n"
    [request] = fake.requests
    facts = dict(line.split(": ", 1) for line in request.last_user.splitlines())
    assert list(facts) == ["get_order", "get_payment", "get_shipment", "get_tickets"]
    assert json.loads(facts["get_shipment"])[0]["status"] == "held"
    assert "tools" not in request.body


def test_the_fixed_chain_asks_no_model_about_an_unknown_order(serve, script):
    fake = serve([])

    assert "no such order" in script("fixed_chain", "ORD-9")
    assert fake.requests == []


@pytest.mark.parametrize("gap", ["", "-", "\xa0", ".", " - "])
def test_the_guardrail_stops_a_card_number_before_it_is_sent(serve, script, gap):
    fake = serve([])

    assert script("guardrail", "Charge " + gap.join(["4242"] * 4)).startswith("Blocked:")
    assert fake.requests == []


def test_the_guardrail_masks_results_and_keeps_mail_in_house(serve, script):
    addresses = ["a@example.com", "a@elsewhere.test", "a@elsewhere.test, b@example.com"]
    mails = [call("send_mail", to=to, text="Hi") for to in addresses]
    fake = serve([call("get_customer", customer_id="C-311"), *mails, "Done."])

    assert script("guardrail") == "Mail to 'a@example.com': 'Hi'\nDone.\n"
    file, sent, *refused = fake.requests[-1].results
    assert "[card number]" in file and "4242" not in file
    assert sent == "Sent." and ["Not sent" in text for text in refused] == [True, True]


def test_the_guardrail_lets_the_model_read_on_in_a_masked_result(serve, script):
    file = Call("get_customer", '{"customer_id": "C-311"}', id="c1")
    fake = serve([file, call("read_result", call_id="c1"), "Done."])

    script("guardrail")
    assert "pays with [card number]" in fake.requests[-1].results[-1]
