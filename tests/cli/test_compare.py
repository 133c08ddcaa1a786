import json

from agentloop.testing import HttpError, call

HOSTILE = "<script>alert(1)</script>\x1b[2J[bold]"


def history(order, reads=0):
    def turn(name, arguments):
        made = {"id": "0", "type": "function", "function": {"name": name, "arguments": arguments}}
        return [
            {"role": "assistant", "tool_calls": [made]},
            {"role": "tool", "tool_call_id": "0", "content": HOSTILE},
        ]

    looks = [m for n in range(reads) for m in turn("echo", json.dumps({"text": str(n)}))]
    refund = turn("refund", json.dumps({"order": order}))
    answer = {"role": "assistant", "content": HOSTILE}
    return json.dumps([{"role": "user", "content": HOSTILE}, *looks, *refund, answer])


def refunding(request):
    return "Done." if request.turns else call("refund", order=request.body["model"])


def test_models_stand_side_by_side_and_text_stays_text(cli, serve, project):
    serve(refunding)
    (project / "log.json").write_text(history("a", reads=9))
    command = ("compare", "app:clerk", "log.json", "--wire", "openai-chat")
    models = ("--model", "openai-chat:a", "--model", "openai-chat:<b>")
    done = cli(*command, *models, "--html", "report.html")
    page = (project / "report.html").read_text("utf-8")

    assert done.exit_code == 1 and "other arguments" in done.stdout and "\x1b[2J" not in done.stdout
    assert "1 of 1" in done.stdout and "0 of 1" in done.stdout
    assert "<script" not in page and "chat:<b>" not in page and "7 earlier" in page
    reports = json.loads(cli(*command, *models, "--json").stdout)
    assert [each["cases"][0]["verdict"] for each in reports] == ["same", "different"]
    assert cli(*command, *models[:2]).exit_code == 0
    assert "does not name the check" in cli(*command, "--check", "judge").stderr
    assert not (project / "refunds.txt").exists()


def test_the_same_command_pays_only_for_the_cases_that_are_left(cli, serve, project):
    provider = serve(["No.", HttpError(400), "No.", "No.", "No."])
    for name in "ab":
        (project / f"{name}.json").write_text(history(name))
    command = ("compare", "app:clerk", "a.json", "b.json", "--wire=openai-chat", "--concurrency=1")
    asked = [cli(*command) and len(provider.requests) for _ in range(3)]
    assert asked == [2, 3, 5]


def test_the_page_of_a_long_session_is_folded(cli, serve, project):
    serve([[call("echo", text=f"{HOSTILE}{n}") for n in range(120)], "Done."])
    cli("run", "app:clerk", HOSTILE, "--session", "long")
    cli("show", "long", "--html", "long.html")
    page = (project / "long.html").read_text("utf-8")
    assert (page.count('class="fold">'), page.count('class="fold" open')) == (2, 1)
    assert "<script" not in page
