"""`agentloop check`, on scripted models with known strengths and faults."""

import json
import re

import pytest

from agentloop import Usage
from agentloop.testing import HttpError, Reply, call

CALLS = [call("get_receipt", order="A17"), call("get_parcel", order="A17")]


def able(request, parallel=True, obeys=True, thinks=True):
    body = json.dumps(request.body)
    if "Say OK." in request.last_user:
        return "OK"
    if "B52" in request.last_user:
        return request.results[-1] if request.results[2:] else call("get_parcel", order="B52")
    if left := CALLS[len(request.results) :]:
        switched = re.search(r'parallel_tool_calls": false|parallel_tool_use": true', body)
        one = not parallel or (obeys and switched)
        return Reply(calls=left[:1] if one else left, reasoning="Look them up." * thinks)
    if "Then answer in one sentence" not in body:
        return '{{"receipt": {}, "parcel": {}}}'.format(*request.results)
    return "The receipt is {} and the parcel is {}.".format(*request.results)


def verdicts(done):
    return dict(re.findall(r"(?m)^  (\S.*?) +(passed|failed|unknown|n/a)\b", done.stdout))


@pytest.mark.parametrize("model", ["anthropic:claude-sonnet-5-6", "openai:gpt-6.1-terra"])
def test_an_able_model_passes_all_but_what_cannot_be_told(cli, serve, model):
    fake = serve(able)
    done = cli("check", model)
    seen = verdicts(done)
    assert (done.exit_code, fake.refusals, seen.pop("A cache hit")) == (0, [], "unknown")
    assert list(seen.values()) == ["passed"] * 8
    assert re.search(rf"{len(fake.requests)} requests: .* out, \$0\.\d+\nUse native", done.stdout)


@pytest.mark.parametrize(
    ("options", "probe", "verdict"),
    [
        ({"parallel": False}, "Parallel calls", "failed"),
        ({"parallel": False}, "The parallel switch", "unknown"),
        ({"obeys": False}, "The parallel switch", "failed"),
        ({"thinks": False}, "Reasoning sent back", "n/a"),
    ],
)
def test_a_lesser_fault_is_shown_and_the_model_is_usable(cli, serve, options, probe, verdict):
    serve(lambda request: able(request, **options))
    done = cli("check", "openai:local")
    assert (done.exit_code, verdicts(done)[probe]) == (0, verdict)
    assert "no known price" in done.stdout


@pytest.mark.parametrize(("count", "verdict"), [("read", "passed"), ("write", "failed")])
def test_a_cache_hit_is_what_the_provider_reports(cli, serve, count, verdict):
    cached = Reply("OK", usage=Usage(5000, 1, **{f"cache_{count}_tokens": 4900}))
    serve(lambda request: cached if request.tokens > 4096 else able(request))
    assert verdicts(cli("check", "anthropic:local"))["A cache hit"] == verdict


def test_reasoning_that_is_refused_does_not_pass_for_having_been_left_out(cli, serve):
    def script(request):
        sent_back = '"signature"' in json.dumps(request.items)
        return HttpError(400, "Invalid signature") if sent_back else able(request)

    serve(script)
    done = cli("check", "anthropic:claude-sonnet-5-6")
    assert (done.exit_code, verdicts(done)["Reasoning sent back"]) == (0, "failed")


def test_calls_that_the_server_leaves_as_text_pass_with_a_remark(cli, serve):
    tags = (
        f'<tool_call>{{"name": "{c.name}", "arguments": {c.arguments}}}</tool_call>' for c in CALLS
    )
    text = "".join(tags)
    serve(lambda request: "481 and 935" if request.turns else text)
    done = cli("check", "openai-chat:local")
    assert done.exit_code == 0 and "leaves calls in the text" in done.stdout


def test_react_is_advised_when_the_server_takes_no_tools(cli, serve):
    def script(request):
        if request.body.get("tools"):
            return HttpError(400, "This model does not support tools")
        if not request.turns:
            return 'Action: get_receipt\nAction Input: {"order": "A17"}'
        if request.turns == 1:
            return 'Action: get_parcel\nAction Input: {"order": "A17"}'
        return "Final Answer: 481 and 935"

    serve(script)
    done = cli("check", "openai-chat:local")
    seen = verdicts(done)
    assert (done.exit_code, seen["A call"], seen["A call, in ReAct"]) == (0, "failed", "passed")
    assert seen["A typed answer"] == seen["A second prompt"] == "failed"
    assert "Use ReAct mode" in done.stdout


@pytest.mark.parametrize("calls", [True, False])
def test_a_model_that_makes_up_its_answer_cannot_drive_the_loop(cli, serve, calls):
    def script(request):
        asks = calls and request.body.get("tools") and not request.turns
        return CALLS if asks else "They are \x1b[2J[bold]1 and 2."

    serve(script)
    done = cli("check", "openai-chat:local")
    passed = [name for name, verdict in verdicts(done).items() if verdict == "passed"]
    assert (done.exit_code, passed) == (1, ["A call"] * calls)
    assert r"They are \x1b[2J[bold]1 and 2." in done.stdout


def test_each_model_of_a_list_is_tried_alone(cli, serve):
    serve(lambda request: able(request) if request.body["model"] == "good" else "No idea.")
    done = cli("check", "openai:bad, openai:good")
    assert done.exit_code == 1 and re.search(r"(?s)either mode.*Use native", done.stdout)


def test_a_refused_key_or_a_wrong_name_is_an_error_and_no_verdict(cli, serve):
    fake = serve(lambda _: HttpError(401))
    done = cli("check", "openai:local")
    assert (done.exit_code, verdicts(done), len(fake.requests)) == (1, {}, 1)
    assert "OPENAI_API_KEY" in done.stderr and cli("check", "gpt-6").exit_code == 2
