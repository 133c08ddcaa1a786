"""The limits that `resume` can raise, by the names of its options."""

import math
from dataclasses import asdict, replace
from typing import Any

from agentloop.agent import Agent
from agentloop.data.errors import BudgetError, MaxStepsError
from agentloop.data.usage import Budget

Limits = dict[str, Any]


def with_limits(agent: Agent[Any], limits: Limits) -> Agent[Any]:
    budget = {name.removeprefix("budget_"): limits[name] for name in limits.keys() - {"max_steps"}}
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
