"""Token counts, what they cost, and the limits that a run may put on both."""

from collections.abc import Iterable
from dataclasses import dataclass, field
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
        )

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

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
    )
    try:
        price = genai_prices.calc_price(counts, usage.model, provider_id=usage.provider or None)
    except LookupError:
        return None
    return float(price.total_price)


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
