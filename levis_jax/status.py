"""What can go wrong in one lane of a batch, where nothing can be raised."""

from enum import IntEnum


class Status(IntEnum):
    """The outcome of a solve, a plan or a seed.

    When a seed has several, the largest wins. From INVALID on, the seed stops.
    """

    OK = 0
    EMPTY = 1
    UNCONVERGED = 2
    TRUNCATED = 3
    INVALID = 4
    LAPSED_TRIGGER = 5
    LOST_STEPS = 6

    @property
    def message(self) -> str:
        """What happened, and what to try."""
        return _MESSAGES[self]


def explain(status: Status, on_empty: str | None) -> str:
    """The status's message, for a learner with this rule for empty sets."""
    stalls = ' With on_empty="zero" the learner then plans Q = 0 and learns nothing more; "nearest" goes on.'
    return status.message + (stalls if status == Status.EMPTY and on_empty == "zero" else "")


OVERSHOT = (
    "A leap passed a trigger, so that epoch ended late. The seed is kept, since drawing again would bias it. "
    "A sound trigger makes this very rare: try it with check_learner."
)
_MESSAGES = {
    Status.OK: "Finished.",
    Status.EMPTY: "A confidence set held no valid parameter, so it missed θ*. Widen the radius.",
    Status.UNCONVERGED: (
        "A plan stopped before its tolerance. Its values are still lower bounds. "
        "Raise max_sweeps (or Betting's outcomes), or use float64. With shrink=0, a state may also have no "
        "path to a goal."
    ),
    Status.TRUNCATED: (
        "The seed reached max_steps, and the checkpoints that it missed are NaN. Raise max_steps, "
        "or set cost_floor if the problem has a cycle of zero cost."
    ),
    Status.INVALID: (
        "An input or a planned value held NaN, a precision was not positive definite, a cost was negative, a "
        "number was out of range, or a learner's policy chose an unavailable action or had a row of "
        "probabilities that does not sum to 1. The numbers of this lane are NaN."
    ),
    Status.LAPSED_TRIGGER: (
        "A trigger was due, and some steps later was not. `stays_due=True`, `leaps=True` and leaps all "
        "promise that it stays due. Drop the promise, so that it is asked at every step, or compare with >=."
    ),
    Status.LOST_STEPS: (
        "The learner's update calls visits.transition(), which gives one step, and an epoch had several. "
        "Use a trigger that is due at every step, or learn from visits.arrivals."
    ),
}
