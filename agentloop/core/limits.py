"""The limits that stop a run before its next model call."""

from collections.abc import Sequence
from dataclasses import dataclass

from agentloop.core.state import State
from agentloop.data import errors
from agentloop.data.usage import Budget, Usage

MAX_CORRECTIONS = 3


@dataclass(frozen=True, slots=True)
class Limits:
    """Those of one run, whichever agents it is handed to."""

    max_steps: int
    budget: Budget | None = None
    outer: Sequence[tuple["Limits", State]] = ()
    """For a sub-agent, the runs around it, whose budgets it spends too."""

    @property
    def needs_prices(self) -> bool:
        own = self.budget is not None and self.budget.dollars is not None
        return own or any(limits.needs_prices for limits, _ in self.outer)

    def check(self, state: State) -> None:
        """Raise if the run may not ask the model again."""
        if state.problem and state.corrections >= MAX_CORRECTIONS:
            raise errors.OutputError(
                f"The model's reply was still unusable after {MAX_CORRECTIONS} corrections. "
                f"The last was: {state.problem}",
                partial=state.messages[-1].text,
            )
        if state.steps >= self.max_steps:
            raise errors.MaxStepsError(
                f"The model had no answer after {state.steps} steps. If this error's messages "
                "show progress, raise max_steps or go on with them as the history. If they show "
                "the same calls again and again, change the tools or the instructions."
            )
        for limits, spender in ((self, state), *self.outer):
            if budget := limits.budget:
                spent = Usage.total(spender.usages)
                if spender.usages:
                    limits.require_price(spent)
                if budget.tokens is not None and spent.total_tokens >= budget.tokens:
                    raise errors.BudgetError(f"The run has spent its {budget.tokens} tokens.")
                if budget.dollars is not None and (spent.cost or 0) >= budget.dollars:
                    raise errors.BudgetError(f"The run has spent its ${budget.dollars:g}.")

    def require_price(self, usage: Usage) -> None:
        """A budget in dollars cannot be kept on a model with no price."""
        for call in (usage.calls or (usage,)) if self.needs_prices else ():
            if call.cost is None:
                raise errors.ConfigError(
                    f"The model {call.model or 'in use'} has no known price, so a budget in "
                    "dollars cannot be kept. Give the budget in tokens."
                )
