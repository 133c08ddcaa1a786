"""Prompt caches that follow the vendors' published rules. No time passes, so nothing expires."""

from abc import ABC, abstractmethod
from collections import Counter
from itertools import pairwise, takewhile

from benchmarks.bill.prompts import Block

LOOKBACK = 20


class Cache(ABC):
    """Bills requests in tokens at the input price."""

    shortest, write_price, read_price = 1024, 1.25, 0.1

    def __init__(self) -> None:
        self.entries: set[int] = set()
        self.sent = self.billed = 0.0
        self._uses: Counter[tuple[int, int]] = Counter()
        self._readable: set[tuple[int, int]] = set()
        self._most_read = 0

    @abstractmethod
    def places(self, prompt: list[Block], body: dict) -> tuple[list[Block], list[Block]]:
        """The blocks at whose ends an entry is looked for, and those where one is written."""

    def rounded(self, tokens: int) -> int:
        return tokens

    def charge(self, prompt: list[Block], body: dict) -> tuple[int, int, set[int]]:
        """The tokens read and written, and the entries to add once the reply has begun."""
        lookups, writes = self.places(prompt, body)
        writes = [block for block in writes if block.end >= self.shortest]
        read = self.rounded(max((b.end for b in lookups if b.prefix in self.entries), default=0))
        written = max([read, *(block.end for block in writes)]) - read
        self.sent += (total := prompt[-1].end)
        self.billed += read * self.read_price + written * self.write_price + total - read - written
        self._count(prompt)
        return read, written, {block.prefix for block in writes if block.end > read}

    def _count(self, prompt: list[Block]) -> None:
        """Note which blocks are sent again, and how much of that the vendor could serve."""
        starts = [0, *(block.end for block in prompt)]
        blocks = [(b.prefix, b.end - start) for b, start in zip(prompt, starts, strict=False)]
        again = [block for block in blocks if block in self._uses]
        if (tokens := starts[len(again)]) >= self.shortest:
            self._most_read += self.rounded(tokens)
            self._readable.update(again)
        self._uses.update(blocks)

    @property
    def floor(self) -> float:
        """The ideal cache's bill, if it too must keep to the shortest prefix and the rounding."""
        written = sum(size for _, size in self._readable)
        return (
            self.sent - self._most_read * (1 - self.read_price) + written * (self.write_price - 1)
        )

    @property
    def ideal(self) -> float:
        """The bill of a cache that writes just what is sent again, and then never misses."""
        return sum(
            size * min(uses, self.write_price + (uses - 1) * self.read_price)
            for (_, size), uses in self._uses.items()
        )


class Claude(Cache):
    """Sonnet 5.6. An entry ends at a mark, and each mark looks back 20 positions for one."""

    shortest, read_price = 512, 0.05

    def places(self, prompt, body):
        # A run of calls, or of results, is one position.
        positions = [0]
        for before, block in pairwise(prompt):
            same = block.kind == before.kind and block.kind in ("call", "result")
            positions.append(positions[-1] + (not same))
        marks = [index for index, block in enumerate(prompt) if block.marked]
        marks += [len(prompt) - 1] if body.get("cache_control") else []
        lookups = [
            prompt[index]
            for mark in marks
            for index in range(mark + 1)
            if positions[mark] - positions[index] < LOOKBACK
        ]
        return lookups, [prompt[mark] for mark in marks]


class Breakpoints(Cache):
    """GPT-5.6. An entry ends at the latest message, or at one of the last three marks."""

    def places(self, prompt, body):
        marked = [block for block in prompt if block.marked]
        explicit = marked[:2] + marked[-50:]
        if (body.get("prompt_cache_options") or {}).get("mode") == "explicit":
            return explicit, marked[-4:]
        opening = [*takewhile(lambda block: block.kind in ("tool", "system"), prompt)][-1:]
        endings = [
            block
            for block, after in pairwise([*prompt, None])
            if block.kind == "user" or (block.kind == "result" != getattr(after, "kind", ""))
        ]
        return explicit + opening + endings[-LOOKBACK - 1 :], marked[-3:] + endings[-1:]


class LongestPrefix(Cache):
    """OpenAI's earlier models. Any prefix is read, in steps of 128 tokens, and writing is free."""

    write_price = 1.0

    def places(self, prompt, body):
        return prompt, prompt

    def rounded(self, tokens):
        return tokens // 128 * 128


CACHES = {"anthropic": Claude, "openai": Breakpoints, "openai-chat": LongestPrefix}
