"""What each library is asked to do, and the figure that agentloop aims for."""

from dataclasses import dataclass, replace

MODELS = {"openai-chat": "gpt-4.1", "openai": "gpt-4.1", "anthropic": "claude-sonnet-5-6"}
OURS, BY_HAND = "agentloop", "sdk"
FRAMEWORKS = ("agno", "pydantic-ai", "openai-agents", "langchain", "strands")
LIBRARIES = (OURS, *FRAMEWORKS, BY_HAND)
NO_WIRE = {("openai-agents", "anthropic")}

INSTRUCTIONS = "You look items up, and then report on them."
RESULT_END = "END-OF-RESULT"


@dataclass(frozen=True)
class Job:
    """`turns` replies of `calls` calls each, and then an answer of `words` words."""

    name: str
    title: str
    target: float | None = None
    """The most that agentloop may take, as a share of what the fastest framework takes."""
    measure: str = "cpu"
    turns: int = 2
    calls: int = 3
    words: int = 8
    streamed: bool = False
    at_once: int = 1
    tools: int = 10
    result_bytes: int = 1024
    argument_bytes: int = 0
    call_seconds: float = 0
    tool_seconds: tuple[float, ...] = ()
    feature: str = ""
    peers: tuple[str, ...] = (*FRAMEWORKS, BY_HAND)
    in_a_row: int = 1
    """A sample is the mean of this many runs, so that it pays its share of garbage collection."""
    samples: int = 3

    @property
    def prompt(self) -> str:
        return f"Do the job <{self.name}>."

    @property
    def answer(self) -> str:
        return "".join(f" w{number % 1000:03}" for number in range(self.words)).strip()

    @property
    def steps(self) -> int:
        return self.turns + 1

    @property
    def runs(self) -> int:
        """In one sample."""
        return self.in_a_row * self.at_once

    def script(self, turn: int) -> list[tuple[int, str, float]]:
        """The tool's number, the item and the seconds of each call in a turn."""
        return [
            (
                (turn * self.calls + number) % self.tools,
                f"item-{turn}-{number}".ljust(self.argument_bytes, "x"),
                self.tool_seconds[number] if self.tool_seconds else 0,
            )
            for number in range(self.calls)
        ]

    def tiny(self) -> "Job":
        """The same paths through the code, for warming up and for tests."""
        most = {"turns": 2, "calls": 4, "words": 8, "at_once": 2, "argument_bytes": 100}
        sizes = {name: min(getattr(self, name), size) for name, size in most.items()}
        name = f"tiny-{self.name.removeprefix('tiny-')}"
        return replace(self, name=name, call_seconds=0, tool_seconds=(), in_a_row=1, **sizes)


LONG = Job("long", "50 turns of 3 calls", 0.38, turns=50)
CROWD = Job("crowd", "200 runs at once of 2 turns", 0.38, at_once=200)
PACED = Job(
    "paced",
    "2 streamed turns of 4 slow calls",
    0.66,
    "wall",
    calls=4,
    streamed=True,
    call_seconds=0.2,
    tool_seconds=(0.8, 0.5, 0.3, 0.1),
)
CORE = (
    Job("short", "2 turns of 3 calls", 0.45, in_a_row=10, samples=5),
    LONG,
    Job("stream", "1 turn, then 2,000 streamed chunks", 0.2, turns=1, words=2000, streamed=True),
    CROWD,
    PACED,
    Job("start", "Process start to first answer", 0.95, "cpu_since_start"),
)


def _with(feature: str, title: str, peers: tuple[str, ...], calls: int = 3) -> Job:
    return Job(feature, title, feature=feature, peers=peers, calls=calls, in_a_row=10, samples=5)


_LITELLM = _with("litellm", "Through LiteLLM", ("agno", "openai-agents"))
# The results are small, to stay under the cap on a turn's results.
_MANY_CALLS = {"turns": 1, "calls": 500, "result_bytes": 100, "in_a_row": 6}
WIDE = (
    _with("sync-tools", "Sync tools", FRAMEWORKS),
    replace(_with("run-sync", "`run_sync`, with sync tools", FRAMEWORKS), target=0.5),
    _with("sqlite", "A new SQLite session each run", ("agno", "openai-agents", "langchain")),
    _with("react", "ReAct, 2 turns of 1 call", ("langchain",), calls=1),
    _LITELLM,
    replace(_LITELLM, name="litellm-streamed", title="Through LiteLLM, streamed", streamed=True),
    _with("tracing", "Tracing on", ("pydantic-ai",)),
    _with("cassette", "Replay of a cassette", ("pydantic-ai",)),
    replace(PACED, name="paced-run", title="2 turns of 4 slow calls, in `run`", streamed=False),
    Job("tools", "200 tools", tools=200, in_a_row=3),
    Job(
        "arguments",
        "1 MB of streamed arguments",
        turns=1,
        calls=1,
        streamed=True,
        argument_bytes=2**20,
        samples=1,
    ),
    Job("calls", "500 calls in a turn", 0.5, **_MANY_CALLS),
    Job("writes", "500 keyed writes in a turn", feature="writes", peers=(), **_MANY_CALLS),
)
SCALE = {
    replace(LONG, name="long-x10", title="50 → 500 turns", turns=500): LONG,
    replace(CROWD, name="crowd-x10", title="200 → 2,000 runs at once", at_once=2000): CROWD,
}
LEAKS = tuple(
    Job(f"leaks-{feature or 'run'}", title, feature=feature, in_a_row=1000, samples=10)
    for feature, title in (("", "`run`"), ("run-sync", "`run_sync`, with sync tools"))
)
ON_POSTGRES = replace(
    CROWD,
    name="crowd-postgres",
    title="200 runs at once, each a new PostgreSQL session",
    target=0.5,
    feature="postgres",
    peers=("agno", "langchain"),
)
GROUPS = {
    "core": CORE,
    "wide": WIDE,
    "scale": tuple(SCALE),
    "leaks": LEAKS,
    "postgres": (ON_POSTGRES,),
}
JOBS = {job.name: job for group in GROUPS.values() for job in group}


def named(name: str) -> Job:
    job = JOBS[name.removeprefix("tiny-")]
    return job if job.name == name else job.tiny()
