"""A damaged request is served or refused, and never fails the server or the thread."""

import copy
import json
from random import Random

from agentloop import tool
from agentloop.testing import call
from tests.web.test_trust import defined

ODD = [None, True, 0, -1.5, "", " ", "a", "\0", "\ud800", "x" * 300, "user", "tool", [], [[]], {}]


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


async def test_a_damaged_request_is_served_or_refused(chat):
    @tool(external=True)
    def ask() -> int: ...

    client = await chat(lambda request: "Done." if request.turns else call("ask"), [ask])
    random, statuses = Random(1), set()
    a, tools = client.message("user", "a"), [defined("pick", type="object", properties={"b": {}})]
    bodies = [
        client.body(a, tools=tools),
        client.body(a, client.result("call_1_1", 5)),
        client.body(a, client.with_file("data:image/png;base64,AAAA"), regenerate=True),
    ]
    for _ in range(50):
        body = copy.deepcopy(random.choice(bodies))
        holder, key = random.choice(list(places(body)))
        holder[key] = random.choice(ODD)
        headers = client.headers | {"content-type": "application/json"}
        response = await client.http.post(client.path, content=json.dumps(body), headers=headers)
        statuses.add(response.status_code)
        assert response.status_code < 500 and "could not finish" not in response.text, body
    assert statuses >= {200, 400}
    assert await client.history()
