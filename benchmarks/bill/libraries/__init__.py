"""The same agent in each library.

Each module's `build(job, wire, tools, instructions, tuned)` gives an async function from a prompt
and a history to the answer and the new history. `tools` are pairs of a definition and a function.
With `tuned`, the library's own caching, tool search and compaction are on.
"""

BREAKPOINT = {"prompt_cache_breakpoint": {"mode": "explicit"}}
MAX_STEPS = 1000
FOUND = 5
"""How many tools a search gives."""
