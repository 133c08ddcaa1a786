"""The providers that a model's prefix can name, and the accounts that the environment holds."""

import os
from dataclasses import dataclass, field, replace
from urllib.parse import parse_qsl, unquote, urlsplit

from agentloop.data.errors import ConfigError

NO_KEY = "no-key-needed"
_NOT_PRIVATE = ("REGION", "API_VERSION", "VERTEX_PROJECT_ID")


@dataclass(frozen=True, slots=True, eq=False)
class Provider:
    """Where a provider is, and which variables configure it."""

    name: str
    wire: str
    url: str
    """Its usual address. A cloud has none."""
    key_variable: str
    url_variable: str
    other_variables: tuple[str, ...] = ()
    needs_key: bool = False
    """Even at another address. A vendor's prefix also serves for keyless compatible servers."""

    @property
    def is_cloud(self) -> bool:
        return not self.url

    def is_at(self, url: str, *variables: str) -> bool:
        """Whether its variables' credentials may go there: to its own host, or where they say."""
        given, usual = urlsplit(url), urlsplit(self.url)
        if given.scheme == usual.scheme and f".{given.netloc}".endswith(f".{usual.netloc}"):
            return True
        # One gateway may serve several providers, each under a path of its own.
        named = [_variable(name) for name in (self.url_variable, *variables)]
        return _root(url) in map(_root, filter(None, named))


def _hosted(name: str, url: str) -> Provider:
    prefix = name.upper()
    return Provider(name, "openai-chat", url, f"{prefix}_API_KEY", f"{prefix}_BASE_URL", (), True)


def _local(name: str, port: int) -> Provider:
    return replace(_hosted(name, f"http://127.0.0.1:{port}/v1"), needs_key=False)


def _named(prefix: str, names: str) -> tuple[str, ...]:
    return tuple(f"{prefix}_{name}" for name in names.split())


_TABLE = (
    Provider(
        "openai",
        "openai",
        "https://api.openai.com/v1",
        "OPENAI_API_KEY",
        "OPENAI_BASE_URL",
        _named("OPENAI", "ORG_ID PROJECT_ID CUSTOM_HEADERS"),
    ),
    Provider(
        "anthropic",
        "anthropic",
        "https://api.anthropic.com",
        "ANTHROPIC_API_KEY",
        "ANTHROPIC_BASE_URL",
        _named("ANTHROPIC", "AUTH_TOKEN PROFILE FEDERATION_RULE_ID CUSTOM_HEADERS"),
    ),
    _hosted("cerebras", "https://api.cerebras.ai/v1"),
    _hosted("dashscope", "https://dashscope-intl.aliyuncs.com/compatible-mode/v1"),
    _hosted("deepseek", "https://api.deepseek.com"),
    _hosted("fireworks", "https://api.fireworks.ai/inference/v1"),
    _hosted("gemini", "https://generativelanguage.googleapis.com/v1beta/openai"),
    _hosted("groq", "https://api.groq.com/openai/v1"),
    _hosted("mistral", "https://api.mistral.ai/v1"),
    _hosted("moonshot", "https://api.moonshot.ai/v1"),
    _hosted("openrouter", "https://openrouter.ai/api/v1"),
    _hosted("together", "https://api.together.ai/v1"),
    _hosted("xai", "https://api.x.ai/v1"),
    _hosted("zai", "https://api.z.ai/api/paas/v4"),
    _local("llamacpp", 8080),
    _local("lmstudio", 1234),
    _local("ollama", 11434),
    _local("vllm", 8000),
    Provider(
        "azure",
        "openai",
        "",
        "AZURE_OPENAI_API_KEY",
        "AZURE_OPENAI_ENDPOINT",
        ("AZURE_OPENAI_AD_TOKEN", "OPENAI_API_VERSION"),
    ),
    Provider(
        "bedrock",
        "anthropic",
        "",
        "AWS_BEARER_TOKEN_BEDROCK",
        "ANTHROPIC_BEDROCK_BASE_URL",
        _named("AWS", "REGION DEFAULT_REGION ACCESS_KEY_ID SECRET_ACCESS_KEY SESSION_TOKEN"),
    ),
    Provider(
        "vertex",
        "anthropic",
        "",
        "",
        "ANTHROPIC_VERTEX_BASE_URL",
        ("CLOUD_ML_REGION", "ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_APPLICATION_CREDENTIALS"),
    ),
)
PROVIDERS = {provider.name: provider for provider in _TABLE}


@dataclass(frozen=True, slots=True)
class Account:
    """An address and the credentials for it."""

    provider: Provider
    base_url: str = field(repr=False)
    api_key: str = field(repr=False)
    variables: tuple[tuple[str, str], ...] = field(repr=False)
    """The provider's other variables that are set."""
    foreign: bool
    """The address is not the provider's, so nothing from the environment goes there."""

    @classmethod
    def now(cls, provider: Provider, base_url: str | None, api_key: str | None) -> "Account":
        """What is not given comes from the provider's variables, as they stand."""
        url, key = (base_url or "").strip(), (api_key or "").strip()
        if url and address_of(url) and not provider.is_at(url):
            settings = [name for name in provider.other_variables if name.endswith(_NOT_PRIVATE)]
            return cls(provider, url, key, _variables(*settings), foreign=True)
        url, key = url or _variable(provider.url_variable), key or _variable(provider.key_variable)
        return cls(provider, url, key, _variables(*provider.other_variables), foreign=False)

    def get(self, variable: str) -> str | None:
        return dict(self.variables).get(variable)

    @property
    def url(self) -> str:
        """Where requests go. Empty if only the cloud's SDK can tell."""
        if url := self.base_url or self.provider.url:
            return url
        if region := self.get("AWS_REGION") or self.get("AWS_DEFAULT_REGION"):
            return f"https://bedrock-runtime.{region}.amazonaws.com"
        if region := self.get("CLOUD_ML_REGION"):
            host = f"aiplatform.{region}.rep" if region in ("us", "eu") else f"{region}-aiplatform"
            return f"https://{host.removeprefix('global-')}.googleapis.com/v1"
        return ""

    @property
    def key_advice(self) -> str:
        variable = self.provider.key_variable or "GOOGLE_APPLICATION_CREDENTIALS"
        if self.foreign:
            return f"Check api_key: {variable} is not sent to a base_url of your own."
        aws = "the AWS credentials, or " * (self.provider.name == "bedrock")
        return f"Check {aws}{variable}."


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _variables(*names: str) -> tuple[tuple[str, str], ...]:
    return tuple([(name, value) for name in names if (value := _variable(name))])


def _root(url: str) -> str:
    return url.rstrip("/").removesuffix("/v1")


def address_of(url: str) -> str:
    """A URL's scheme, host and port, which hold no credential."""
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return f"{parts.scheme}://{parts.netloc.rpartition('@')[2].lower()}"
    except ValueError:
        pass
    raise ConfigError("The base URL is not valid. Write it like http://localhost:8080/v1.")


def endpoint_of(address: str) -> str:
    """An address's host and port, as a reply's `Origin` has them."""
    return address.partition("://")[2].replace("[", "").replace("]", "")


def secrets_in(url: str) -> list[str]:
    parts = urlsplit(url)
    found = [parts.password or parts.username or "", *(v for _, v in parse_qsl(parts.query))]
    return [*found, unquote(found[0]), parts.query]
