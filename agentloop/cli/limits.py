"""The limits that `resume` can raise, by the names of its options."""

import math
from dataclasses import asdict, replace
from typing import Any

from agentloop.agent import Agent
from agentloop.data.errors import BudgetError, MaxStepsError
from agentloop.data.usage import Budget

Limits = dict[str, Any]


def with_limits(agent: Agent[Any], limits: Limits) -> Agent[Any]:
    budget = {name[7:]: value for name, value in limits.items() if name.startswith("budget_")}
    return replace(
        agent,
        max_steps=limits.get("max_steps", agent.max_steps),
        budget=replace(agent.spec.limits.budget or Budget(), **budget) if budget else agent.budget,
    )


def raised(agent: Agent[Any], error: BaseException) -> Limits:
    """Limits under which a run that this error stopped can do as much again."""
    if isinstance(error, MaxStepsError):
        return {"max_steps": 2 * agent.max_steps}
    if not (isinstance(error, BudgetError) and (budget := agent.spec.limits.budget)):
        return {}
    spent = {"tokens": error.usage.total_tokens, "dollars": error.usage.cost or 0}
    given = {name: limit for name, limit in asdict(budget).items() if limit is not None}
    used_up = [name for name in spent if spent[name] >= given.get(name, math.inf)] or ["seconds"]
    return {
        f"budget_{name}": round(2 * max(given[name], spent.get(name, 0)), 6) or 1
        for name in used_up
    }


def as_flags(limits: Limits) -> list[str]:
    pairs = ((f"--{name.replace('_', '-')}", str(value)) for name, value in limits.items())
    return [word for pair in pairs for word in pair]
