"""Each example runs as a script, against a scripted provider."""

import json
import runpy
import sys
from pathlib import Path

import pytest

from agentloop.testing import call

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
