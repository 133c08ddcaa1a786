"""The named providers, and where their credentials may go. Only loopback servers are reached."""

import asyncio
import sys
from types import SimpleNamespace

import anthropic
import pytest
from aiohttp import web

from agentloop import Agent, AuthError, ConfigError, ModelError, Settings
from agentloop.adapters import Anthropic, LiteLLM, OpenAIChat, model_from_name
from agentloop.adapters.clients import lease
from agentloop.adapters.providers import PROVIDERS, Account
from agentloop.testing import FakeProvider, HttpError, call, cassette
from tests.adapters.exchanges import ADAPTERS, ask, tide
from tests.adapters.test_clients import completes, streamed_or_not, two_steps

HOSTED = {
    "cerebras": "https://api.cerebras.ai/v1",
    "dashscope": "https://dashscope-intl.aliyuncs.com/compatible-mode/v1",
    "deepseek": "https://api.deepseek.com",
    "fireworks": "https://api.fireworks.ai/inference/v1",
    "gemini": "https://generativelanguage.googleapis.com/v1beta/openai",
    "groq": "https://api.groq.com/openai/v1",
    "mistral": "https://api.mistral.ai/v1",
    "moonshot": "https://api.moonshot.ai/v1",
    "openrouter": "https://openrouter.ai/api/v1",
    "together": "https://api.together.ai/v1",
    "xai": "https://api.x.ai/v1",
    "zai": "https://api.z.ai/api/paas/v4",
}
PORTS = {"llamacpp": 8080, "lmstudio": 1234, "ollama": 11434, "vllm": 8000}
USUAL = HOSTED | {name: f"http://127.0.0.1:{port}/v1" for name, port in PORTS.items()}


@pytest.fixture
def env(monkeypatch):
    return lambda **values: [monkeypatch.setenv(*each) for each in values.items()]


@pytest.fixture
def vendors_variables(env):
    """All that the two SDKs read for their own vendors. Each value holds the word "private"."""
    names = ["OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"]
    env(**dict.fromkeys([*names, "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"], "private-value"))
    env(OPENAI_ORGANIZATION="private-org")  # LiteLLM's name for it
    env(OPENAI_CUSTOM_HEADERS="X-Gate: private-1", ANTHROPIC_CUSTOM_HEADERS="X-Gate: private-2")


def private_in(requests):
    return {name for each in requests for name, value in each.headers.items() if "private" in value}


async def configured(prefix):
    """The SDK's client as it would be used. Making one connects to nothing."""
    held = await lease(Account.now(PROVIDERS[prefix], None, None))
    return str(held.client.base_url).rstrip("/")


@pytest.mark.parametrize("prefix", USUAL)
async def test_a_provider_has_its_usual_address(env, prefix):
    env(**{f"{prefix.upper()}_API_KEY": "fake"})
    assert await configured(prefix) == USUAL[prefix]
    assert model_from_name(f"{prefix}:m").address == "/".join(USUAL[prefix].split("/")[:3])


@pytest.mark.parametrize("region", ["us-east5", "global", "eu"])
async def test_a_clouds_address_is_the_one_that_its_sdk_chooses(env, region):
    env(CLOUD_ML_REGION=region, AWS_REGION=region)
    assert await configured("vertex") == model_from_name("vertex:m").address + "/v1"
    assert await configured("bedrock") == model_from_name("bedrock:m").address


@pytest.mark.parametrize("prefix", USUAL)
async def test_a_provider_gets_its_own_key_and_nobody_elses(env, vendors_variables, prefix):
    with FakeProvider([call("tide", port="A"), "High."]) as fake:
        env(**{f"{prefix.upper()}_BASE_URL": f"{fake.url}/v1", f"{prefix.upper()}_API_KEY": "own"})
        extra = {"openai-chat": {"extra_headers": {"x-a": "private"}}, prefix: {"seed": 7}}
        agent = Agent(f"{prefix}:org/m:8b", tools=[tide], settings=Settings(extra=extra))
        assert (await agent.run("Go")).output == "High."
    sent = [(r.headers["authorization"], r.body["model"], r.body["seed"]) for r in fake.requests]
    assert sent == [("Bearer own", "org/m:8b", 7)] * 2 and not private_in(fake.requests)


@pytest.mark.parametrize("prefix", USUAL)
async def test_only_a_hosted_provider_needs_a_key_and_names_it(serve, env, prefix):
    fake = serve(["OK"])
    env(**{f"{prefix.upper()}_BASE_URL": f"{fake.url}/v1"})
    if prefix in PORTS:
        result = await Agent(f"{prefix}:gpt-4.1").run("Go")
        assert (result.output, result.usage.cost) == ("OK", None)
        return
    with pytest.raises(ConfigError, match=rf"set {prefix.upper()}_API_KEY\.$"):
        await Agent(f"{prefix}:m").run("Go")
    assert not fake.requests


async def test_one_fallback_list_holds_three_providers(serve, env):
    busy = HttpError(402, "No credit.")
    groq, ollama, claude = serve([busy]), serve([busy]), serve(["OK"])
    env(GROQ_BASE_URL=f"{groq.url}/v1", GROQ_API_KEY="groqs", OLLAMA_BASE_URL=f"{ollama.url}/v1")
    env(AGENTLOOP_MODEL="groq:A,ollama:B:8b,anthropic:C")
    assert (await Agent().run("Go")).output == "OK"
    sent = [fake.requests[0] for fake in (groq, ollama, claude)]
    assert [(r.body["model"], r.headers["authorization"].split()[1]) for r in sent] == [
        ("A", "groqs"),
        ("B:8b", "no-key-needed"),
        ("C", "fake-anthropic-key"),
    ]


async def test_quirks_and_prices_follow_the_prefix_and_replay_needs_no_key(
    serve, env, monkeypatch, tmp_path
):
    fake = serve([call("tide", port="A"), "High."])
    env(MISTRAL_BASE_URL=f"{fake.url}/v1", MISTRAL_API_KEY="fake")
    agent = Agent("mistral:mistral-large-latest", tools=[tide])
    with cassette(tmp_path / "c.yaml", record=True):
        live = await agent.run("Go")
    assert len(fake.requests[1].body["messages"][-1]["tool_call_id"]) == 9
    assert "stream_options" not in fake.requests[0].body
    assert live.usage.calls[0].provider == "mistral" and live.usage.cost > 0
    monkeypatch.delenv("MISTRAL_API_KEY")
    with cassette(tmp_path / "c.yaml"):
        assert (await agent.run("Go")).usage.cost == live.usage.cost


def test_a_named_provider_takes_the_adapters_options():
    model = model_from_name("ollama:qwen3:8b", window=4_096)
    assert (model.name, model.window) == ("ollama:qwen3:8b", 4_096)
    assert repr(model) == "OpenAIChat('qwen3:8b', provider='ollama')"
    with pytest.raises(ConfigError, match="It has anthropic, bedrock, vertex"):
        Anthropic("m", provider="groq")


@pytest.mark.parametrize("option", [{"pool": 4}, {"timeout": -1}, {"timeout": "9"}], ids=str)
def test_a_bad_option_is_named(option):
    with pytest.raises(ConfigError, match=f"model's {next(iter(option))} is a"):
        model_from_name("ollama:m", **option)


@pytest.mark.parametrize("ending", ["", "/v1"])
async def test_a_base_url_without_its_version_is_pointed_out(listen, env, ending):
    async def missing(_):
        return web.Response(status=404, text="404 page not found")

    env(OLLAMA_BASE_URL=await listen(missing) + ending)
    with pytest.raises(ModelError, match="404") as raised:
        await Agent("ollama:m").run("Go")
    assert ("ends in /v1" in str(raised.value)) == (not ending)


async def test_a_variables_credentials_go_to_no_other_server(vendors_variables, route):
    kind, name, _ = ADAPTERS[route]
    with FakeProvider(["OK", HttpError(401)]) as other:
        model = kind(name, base_url=other.url)
        assert (await ask(model)).text == "OK"
        with pytest.raises(AuthError, match="Check api_key"):
            await ask(model)
    assert not private_in(other.requests)


@pytest.mark.parametrize("provider", ["groq", "together_ai", "hosted_vllm", "deepseek"])
async def test_nor_do_they_through_litellm(vendors_variables, env, provider):
    env(GROQ_API_KEY="private", TOGETHERAI_API_KEY="private", DEEPSEEK_API_KEY="private")
    with FakeProvider(["OK"]) as other:
        await ask(LiteLLM(f"{provider}/m", base_url=f"{other.url}/v1"))
    assert not private_in(other.requests)


async def test_nor_do_a_cloud_s_through_litellm(env):
    env(AWS_BEARER_TOKEN_BEDROCK="private", AWS_REGION="us-east-1")
    seen = []

    async def refuse(reader, writer):
        seen.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 403 No\r\ncontent-length: 0\r\nconnection: close\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1") as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        for cloud in ("vertex_ai", "sagemaker"):
            with pytest.raises(ConfigError, match=f"{cloud.upper()}_API_BASE"):
                LiteLLM(f"{cloud}/m", base_url=url)
        with pytest.raises(ModelError):
            await ask(LiteLLM("bedrock/anthropic.claude-x", base_url=url, retries=0))
    assert seen
    assert b"private" not in b"".join(seen)


async def test_they_go_to_the_address_that_the_variables_name(serve, env, route):
    fake, (kind, name, wire) = serve(["A", "B"]), ADAPTERS[route]
    await ask(kind(name, base_url=f"{fake.url}/"))
    await ask(kind(name, base_url=f"{fake.url}/another/tenant"))
    key = f"fake-{wire.removesuffix('-chat')}-key"
    assert [key in str(dict(r.headers)) for r in fake.requests] == [True, False]


@pytest.mark.parametrize(
    ("url", "own"),
    [
        ("https://api.openai.com/v1", True),
        ("https://eu.api.openai.com/v1", True),
        ("http://api.openai.com/v1", False),
        ("https://api.openai.com:8443/v1", False),
        ("https://api.openai.com.example/v1", False),
        ("https://api.openai.com@other.example/v1", False),
        ("https://notapi.openai.com/v1", False),
    ],
)
def test_which_addresses_are_the_vendors(env, url, own):
    env(OPENAI_API_KEY="key")
    assert Account.now(PROVIDERS["openai"], url, None).api_key == "key" * own


async def test_the_vendors_other_variables_go_to_its_address(serve, vendors_variables):
    fake = serve(["OK"])
    await ask(OpenAIChat("m"))
    sent = {name.lower() for name in private_in(fake.requests)}
    assert sent == {"openai-organization", "openai-project", "x-gate"}


async def test_a_redirect_is_not_followed_by_any_route(serve, listen, route):
    elsewhere = serve(["OK"])

    async def redirect(request):
        return web.Response(status=307, headers={"location": elsewhere.url + request.path})

    kind, name, _ = ADAPTERS[route]
    url = await listen(redirect)
    with pytest.raises(ModelError):
        await ask(kind(name, base_url=url, api_key="fake", retries=0))
    async with anthropic.AsyncAnthropic(base_url=url, api_key="fake") as client:
        with pytest.raises(ModelError, match="307"):
            await ask(Anthropic("m", client=client))
    assert not elsewhere.requests


@pytest.mark.parametrize("refusals", [1, 9])
async def test_a_refused_token_is_renewed_once(serve, refusals):
    def mint(*, force_refresh=False):
        return anthropic.AccessToken(f"token-{len(fake.requests)}")

    fake = serve([HttpError(401)] * refusals + ["OK"])
    async with anthropic.AsyncAnthropic(base_url=fake.url, credentials=mint) as client:
        try:
            said = (await ask(Anthropic("m", client=client))).text
        except AuthError:
            said = "refused"
    assert said == ("OK" if refusals == 1 else "refused")
    assert [r.headers["authorization"][-7:] for r in fake.requests] == ["token-0", "token-1"]


async def test_a_federated_token_is_renewed_at_the_variables_address(listen, env):
    async def handle(http):
        if http.path.endswith("/oauth/token"):
            minted.append(f"token-{len(minted)}")
            token = {"access_token": minted[-1], "token_type": "Bearer", "expires_in": 3600}
            return web.json_response(token)
        if http.headers["authorization"] == "Bearer token-0":
            return web.json_response({"error": {"type": "authentication_error"}}, status=401)
        return await answer(http)

    minted, answer = [], two_steps("anthropic", [])
    env(ANTHROPIC_BASE_URL=await listen(handle), ANTHROPIC_IDENTITY_TOKEN="fake")
    env(ANTHROPIC_FEDERATION_RULE_ID="fdrl_1", ANTHROPIC_ORGANIZATION_ID="org")
    await completes("anthropic:claude-sonnet-5-6", True)
    assert minted == ["token-0", "token-1"]


@streamed_or_not
@pytest.mark.parametrize(
    ("variables", "ending", "path", "header"),
    [
        ({"AZURE_OPENAI_API_KEY": "own"}, "/", "/v1/responses?api-version=v1", "api-key"),
        ({"AZURE_OPENAI_API_KEY": "own"}, "/openai/v1/", "/v1/responses?api-version=v1", "api-key"),
        (
            {"AZURE_OPENAI_AD_TOKEN": "own", "OPENAI_API_VERSION": "2025-04-01-preview"},
            "",
            "/responses?api-version=2025-04-01-preview",
            "authorization",
        ),
    ],
)
async def test_azure(listen, env, vendors_variables, stream, variables, ending, path, header):
    env(AZURE_OPENAI_ENDPOINT=await listen(two_steps("openai", seen := [])) + ending, **variables)
    await completes("azure:mine", stream)
    requests = [request for request, _ in seen]
    assert {(r.path, r.headers[header][-3:]) for r in requests} == {(f"/openai{path}", "own")}
    assert not private_in(requests)


@streamed_or_not
async def test_bedrock_signs_with_the_credentials_of_the_moment(
    listen, env, vendors_variables, stream
):
    pytest.importorskip("botocore")
    url = await listen(two_steps("anthropic", seen := []))
    env(ANTHROPIC_BEDROCK_BASE_URL=url, AWS_REGION="us-east-1", AWS_SECRET_ACCESS_KEY="fake")
    for variables in ({"AWS_ACCESS_KEY_ID": "ONE"}, {"AWS_ACCESS_KEY_ID": "TWO"}):
        env(**variables)
        await completes("bedrock:anthropic.claude-haiku-4-5-20251001-v1:0", stream)
    env(AWS_BEARER_TOKEN_BEDROCK="THREE")
    await completes("bedrock:anthropic.claude-haiku-4-5-20251001-v1:0", stream)
    requests = [request for request, _ in seen]
    signers = [r.headers["authorization"].split("/")[0].split()[1] for r in requests[::2]]
    assert signers == ["Credential=ONE", "Credential=TWO", "THREE"] and not private_in(requests)
    assert requests[0].path.startswith("/model/anthropic.claude-haiku-4-5-20251001-v1")
    assert model_from_name("bedrock:anthropic.claude-haiku-4-5-20251001-v1:0").billing.cost == 0


@streamed_or_not
async def test_vertex(listen, env, vendors_variables, monkeypatch, stream):
    static = SimpleNamespace(token="own", expired=False)
    module = sys.modules[anthropic.AsyncAnthropicVertex.__module__]
    monkeypatch.setattr(module, "load_auth", lambda project_id: (static, project_id))
    url = await listen(two_steps("anthropic", seen := []))
    env(ANTHROPIC_VERTEX_BASE_URL=url, CLOUD_ML_REGION="eu", ANTHROPIC_VERTEX_PROJECT_ID="mine")
    await completes("vertex:claude-sonnet-5-6", stream)
    requests = [request for request, _ in seen]
    assert requests[0].path.startswith("/projects/mine/locations/eu/publishers/anthropic/models/")
    assert requests[1].headers["authorization"] == "Bearer own" and not private_in(requests)


@pytest.mark.parametrize(
    ("prefix", "variables", "named"),
    [
        ("azure", "", "AZURE_OPENAI_ENDPOINT"),
        ("azure", "AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_API_KEY"),
        ("bedrock", "ANTHROPIC_BEDROCK_BASE_URL", "AWS_REGION"),
        ("bedrock", "ANTHROPIC_BEDROCK_BASE_URL AWS_REGION", "AWS_BEARER_TOKEN_BEDROCK"),
        ("vertex", "ANTHROPIC_VERTEX_BASE_URL", "CLOUD_ML_REGION"),
        ("vertex", "ANTHROPIC_VERTEX_BASE_URL CLOUD_ML_REGION", "ANTHROPIC_VERTEX_PROJECT_ID"),
        (
            "vertex",
            "ANTHROPIC_VERTEX_BASE_URL CLOUD_ML_REGION ANTHROPIC_VERTEX_PROJECT_ID",
            r"pip install .?anthropic\[vertex\]",
        ),
    ],
)
async def test_a_cloud_says_what_it_lacks(serve, env, monkeypatch, prefix, variables, named):
    fake = serve([])
    monkeypatch.setitem(sys.modules, "google.auth", None)  # so no credential is looked for
    env(
        **{
            name: fake.url if name.endswith(("URL", "POINT")) else "eu"
            for name in variables.split()
        }
    )
    with pytest.raises((ConfigError, AuthError), match=named):
        await Agent(f"{prefix}:m").run("Go")
    assert not fake.requests


@pytest.mark.parametrize("provider", ["bedrock", "vertex"])
async def test_a_clouds_own_credentials_go_to_no_other_server(serve, provider):
    with pytest.raises(ConfigError, match="pass api_key, or give the address in ANTHROPIC_"):
        await ask(Anthropic("m", provider=provider, base_url=serve([]).url))
