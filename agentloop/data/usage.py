"""Token counts, what they cost, and the limits that a run may put on both."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache


@dataclass(frozen=True, slots=True)
class Usage:
    """Tokens spent by one model call, or by several.

    `input_tokens` includes both cache counts, and `output_tokens` includes reasoning.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    provider: str = ""
    """Who bills one call: "openai", "anthropic", "groq" and so on."""
    model: str = ""
    estimated: bool = False
    """The provider reported no counts, so they were worked out from the text's length."""
    calls: tuple["Usage", ...] = field(default=(), repr=False)
    """The calls behind a total. Prices have tiers, so each is priced alone."""
    price: float | None = field(default=None, repr=False)
    """One call's dollars, where they had to be fixed when it was made."""
    cache_write_1h_tokens: int = field(default=0, repr=False)
    """Those of `cache_write_tokens` that are kept for an hour, which cost more."""
    web_searches: int = field(default=0, repr=False)
    """Searches that the provider ran itself, and bills one by one."""
    service_tier: str = field(default="", repr=False)
    """As the provider reported it for one call, such as "priority" or "flex"."""
    speed: str = field(default="", repr=False)
    """Likewise, such as "fast"."""
    summed: bool = field(default=False, repr=False)
    """The provider read the context several times for its own tools, and reported only the sum."""

    @classmethod
    def total(cls, usages: Iterable["Usage"]) -> "Usage":
        """The sum of several usages."""
        calls = tuple(call for usage in usages for call in usage.calls or (usage,))
        return cls(
            sum(call.input_tokens for call in calls),
            sum(call.output_tokens for call in calls),
            sum(call.cache_read_tokens for call in calls),
            sum(call.cache_write_tokens for call in calls),
            sum(call.reasoning_tokens for call in calls),
            estimated=any(call.estimated for call in calls),
            calls=calls,
            cache_write_1h_tokens=sum(call.cache_write_1h_tokens for call in calls),
            web_searches=sum(call.web_searches for call in calls),
        )

    def billed_as(self, provider: str, model: str) -> "Usage":
        """The same counts at a provider's prices. A call that names its own model keeps it."""
        calls = tuple(call.billed_as(provider, call.model or model) for call in self.calls)
        return replace(self, provider=provider, model=model, calls=calls)

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def context_tokens(self) -> int | None:
        """How much of the window the last call filled, or `None` if its counts do not tell."""
        last = self.calls[-1] if self.calls else self
        return last.total_tokens if last.input_tokens and not last.summed else None

    @property
    def cost(self) -> float | None:
        """US dollars at list prices, or `None` if any of the models has no known price."""
        total = 0.0
        for call in self.calls or (self,):
            if (price := _price(call)) is None:
                return None
            total += price
        return total


@lru_cache(maxsize=4096)
def _price(usage: Usage) -> float | None:
    if usage.price is not None or not usage.model:
        return usage.price
    import genai_prices

    counts = genai_prices.Usage(
        input_tokens=max(usage.input_tokens, usage.cache_read_tokens + usage.cache_write_tokens),
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        cache_write_1h_tokens=min(usage.cache_write_1h_tokens, usage.cache_write_tokens),
        web_searches=usage.web_searches,
    )
    context = {"service_tier": usage.service_tier, "speed": usage.speed}
    provider, model = _listed(usage.provider, usage.model)
    try:
        price = genai_prices.calc_price(counts, model, provider_id=provider, price_context=context)
    except LookupError:
        return None
    return float(price.total_price)


def _listed(provider: str, model: str) -> tuple[str | None, str]:
    """LiteLLM's names as the price list has them. With no provider, the model's name decides."""
    bare = provider == model or re.search(r"\d", provider)  # such a name is its own provider
    model = re.sub(r"^((converse|converse_like|invoke|responses|chat)/)+", "", model)
    if bare:
        return "aws" if re.match(r"[a-z]+\.[a-z]", provider) else None, model
    return {"azure_ai": "azure"}.get(provider, provider) or None, model


@dataclass(frozen=True, slots=True, kw_only=True)
class Budget:
    """Limits on one run, its sub-agents included.

    Tokens and dollars are checked before each model call, so the last call may overshoot.
    Seconds are a deadline, and time spent paused does not count.
    """

    tokens: int | None = None
    dollars: float | None = None
    seconds: float | None = None


BYTES_PER_TOKEN = 3
"""About right for Chinese and for JSON, and cautious for English."""


def estimate_tokens(text: str) -> int:
    """A cautious token count that needs no tokenizer."""
    size = len(text) if text.isascii() else len(text.encode(errors="replace"))
    return -(-size // BYTES_PER_TOKEN)
