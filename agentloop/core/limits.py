"""The limits that stop a run before its next model call."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from agentloop.core.repeats import STOPPED_AT, cycle
from agentloop.core.state import State
from agentloop.data import errors
from agentloop.data.events import LimitReached
from agentloop.data.usage import Budget, Usage

MAX_CORRECTIONS = 3
_LAST_STEP = (
    "You have reached the limit for this task, and can make no more calls. Give your best answer "
    "now from what you have, and say what is unfinished."
)


@dataclass(frozen=True, slots=True)
class Limits:
    """Those of one run, whichever agents it is handed to."""

    max_steps: int
    budget: Budget | None = None
    at_limit: Literal["raise", "answer"] = "raise"
    outer: Sequence[tuple["Limits", State]] = ()
    """For a sub-agent, the runs around it, whose budgets it spends too."""

    @property
    def needs_prices(self) -> bool:
        own = self.budget is not None and self.budget.dollars is not None
        return own or any(limits.needs_prices for limits, _ in self.outer)

    def check(self, state: State) -> LimitReached | None:
        """Raise if the run may not ask the model again, unless it has a last step to answer in."""
        if state.is_last_step:
            return None
        may_correct = state.corrections < MAX_CORRECTIONS
        if state.problem and not (may_correct or state.limit):
            raise errors.OutputError(
                f"The model's reply was still unusable after {MAX_CORRECTIONS} corrections. "
                f"The last was: {state.problem}",
                partial=state.messages[-1].text,
            )
        count, writes = cycle(state.turns)
        if writes and count >= STOPPED_AT and not state.inbox:
            raise errors.StuckError(
                f"The model made the same calls {count} times, with the same results, and was "
                "stopped. If that is meant, declare the tool with repeatable=True."
            )
        reached = [(each, error) for each, run in self.outer if (error := each.spent(run))]
        if error := self._too_many_steps(state) or self.spent(state):
            reached.append((self, error))
        # The last step is given again only to correct its reply, or to answer a new message.
        is_used_up = state.limit and not (may_correct if state.problem else state.inbox)
        for limits, error in reached:
            # A sub-agent that begins over budget has nothing to report, and a script may call many.
            has_no_work = limits is not self and not state.steps
            if is_used_up or has_no_work or "raise" in (self.at_limit, limits.at_limit):
                raise error
        if not reached:
            return None
        is_budget = isinstance(reached[0][1], errors.BudgetError)
        return LimitReached("budget" if is_budget else "max_steps", _LAST_STEP)

    def _too_many_steps(self, state: State) -> errors.AgentError | None:
        if state.steps < self.max_steps:
            return None
        return errors.MaxStepsError(
            f"The model had no answer after {state.steps} steps. If this error's messages "
            "show progress, raise max_steps or go on with them as the history. If they show "
            "the same calls again and again, change the tools or the instructions."
        )

    def spent(self, state: State) -> errors.AgentError | None:
        """The error for a budget in tokens or dollars that the run has used up."""
        if not (budget := self.budget):
            return None
        spent = Usage.total(state.usages)
        if state.usages:
            self.require_price(spent)
        if budget.tokens is not None and spent.total_tokens >= budget.tokens:
            return errors.BudgetError(f"The run has spent its {budget.tokens} tokens.")
        if budget.dollars is not None and (spent.cost or 0) >= budget.dollars:
            return errors.BudgetError(f"The run has spent its ${budget.dollars:g}.")
        return None

    def require_price(self, usage: Usage) -> None:
        """A budget in dollars cannot be kept on a model with no price."""
        for call in (usage.calls or (usage,)) if self.needs_prices else ():
            if call.cost is None:
                raise errors.ConfigError(
                    f"The model {call.model or 'in use'} has no known price, so a budget in "
                    "dollars cannot be kept. Give the budget in tokens."
                )
