import io

import pytest
from rich.console import Console

from agentloop import AssistantMessage, Text, ToolCall, ToolResult, UserMessage, events
from agentloop.cli.drawing import print_transcript
from agentloop.cli.page import page
from agentloop.events import Wait
from agentloop.messages import Reasoning
from agentloop.timeline import Scale, Timeline, words

DAYS = 3 * 86_400
READ, SCRIPT, WRITE = (ToolCall(name, f"do_{name}") for name in ("read", "script", "write"))
INSIDE = {"parent": ("script",)}


def finished(call, at, outcome="ok", attempts=1, **where):
    result = ToolResult(call.id, call.name, (Text("result"),), outcome)
    return events.ToolFinished(result, attempts, at=at, **where)


LOG = [
    events.RunStarted("r", (UserMessage((Text("Go"),)),), model="m", at=100),
    events.Replied(AssistantMessage((READ, SCRIPT, WRITE)), started=100, at=102),
    events.ToolStarted(READ, at=101),  # it began before its reply ended
    events.ToolStarted(SCRIPT, at=102),
    events.ToolStarted(READ, waits=(Wait("pool", 1, "db"),), at=103, **INSIDE),
    finished(READ, 104, "timeout", 3, **INSIDE),
    finished(SCRIPT, 104),
    finished(READ, 105),
    events.ApprovalAsked(WRITE, at=105),
    events.RunEnded("paused", at=105),
    events.RunStarted("r", resumed=True, model="n", at=105 + DAYS),
    events.Decided("write", True, at=105 + DAYS),
    events.ToolStarted(
        WRITE, waits=(Wait("call", 1, "read"), Wait("approval", DAYS)), at=106 + DAYS
    ),
    finished(WRITE, 107 + DAYS),
    events.Observed(at=107 + DAYS),
    events.Replied(AssistantMessage((Text("Done"),)), started=107 + DAYS, at=110 + DAYS),
    events.RunEnded("done", at=110 + DAYS),
]


def test_rows_come_in_call_order_with_inner_calls_under_theirs():
    timeline = Timeline.of(LOG)
    assert [(r.depth, r.label, words.took(r), words.note(r)) for r in timeline.rows] == [
        (0, "user", "", ""),
        (0, "model", "2.0 s", ""),
        (0, "do_read", "4.0 s", ""),
        (0, "do_script", "2.0 s", ""),
        (1, "do_read", "1.0 s", "timeout; waited 1.0 s for the pool db; 3 attempts"),
        (0, "do_write", "1.0 s", "waited 3.0 days for approval, 1.0 s for do_read"),
        (0, "paused", "3.0 days", ""),
        (0, "model", "3.0 s", ""),
    ]
    assert (timeline.status, timeline.models, timeline.scale.working) == ("done", ["m", "n"], 10)


def test_a_pause_of_days_takes_a_sliver_and_the_rest_stays_to_scale():
    place = Timeline.of(LOG).scale.place
    assert 0 < place(105 + DAYS) - place(105) < 0.1
    assert place(102) - place(100) == pytest.approx(place(109 + DAYS) - place(107 + DAYS))
    assert (place(100), place(110 + DAYS)) == (0, 1)


def test_many_pauses_leave_most_of_the_axis_to_the_work():
    gaps = [(1_000 * n + 1, 1_000 * (n + 1)) for n in range(100)]
    assert Scale(0, 100_001, gaps).place(1) * 101 > 0.7


@pytest.mark.parametrize("length", range(1, len(LOG)))
def test_a_log_that_stops_anywhere_is_drawn(length):
    timeline = Timeline.of(LOG[:length])
    assert timeline.status == ("paused" if length == 10 else "unfinished")
    assert all(row.queued <= row.start <= row.end for row in timeline.rows)
    assert page(timeline, "s").count('class="row"') == len(timeline.rows)


def test_a_denied_call_waited_and_never_ran():
    denial = [
        events.Decided("write", False, at=105 + DAYS),
        finished(WRITE, 105 + DAYS, "denied", 0),
    ]
    [row] = [row for row in Timeline.of(LOG[:11] + denial).rows if row.call == WRITE]
    assert (words.took(row), words.note(row)) == ("", "denied; waited 3.0 days for approval")


def test_the_calls_of_a_reply_that_was_cut_off_are_not_drawn():
    reply = events.Replied(AssistantMessage((WRITE,), "length"), started=100, at=101)
    rows = Timeline.of([LOG[0], reply, events.RunEnded("failed", "TruncatedError", at=101)]).rows
    assert [(row.label, row.outcome) for row in rows[1:]] == [
        ("model", "length"),
        ("failed", "error"),
    ]


def test_on_the_page_an_answer_does_not_pass_for_reasoning():
    reply = events.Replied(AssistantMessage((Reasoning("Hmm."), Text("Yes."))), at=101)
    assert "<pre>Hmm.</pre><h2>Reply</h2><pre>Yes.</pre>" in page(Timeline.of([LOG[0], reply]), "s")


def test_the_thought_of_a_step_with_no_text_is_shown():
    reply = events.Replied(AssistantMessage((Reasoning("Look \x1b[2Jfirst."), READ)), at=101)
    timeline, screen = Timeline.of([LOG[0], reply]), io.StringIO()
    print_transcript(Console(file=screen), timeline)
    assert "Thought: Look " in screen.getvalue() and "\x1b" not in screen.getvalue()
    assert 'class="model" style="--depth:0" open>' in page(timeline, "s")
