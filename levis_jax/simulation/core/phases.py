"""Where a seed is in the schedule of a problem that changes. It works in JAX, and in NumPy on the host."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from levis_jax._numerics.arrays import Data, invert, power_of_two, take
from levis_jax._numerics.frozen import Frozen
from levis_jax.problems.changes import Changing


class Phase(Frozen):
    problem: Data  # [] uint32
    until: Data  # [] count, the episodes at its end
    # [2, M, R]: the epoch's arrivals in earlier phases, and their mean cost. None if costs stay the same.
    earlier: Data = None

    def mean_cost(self, arrivals: Data, cost: Data) -> Data:
        """[M, R], of all the epoch's arrivals. This phase's `cost` counts only where it was paid."""
        if self.earlier is None:
            return cost
        (count, mean), arrivals = self.earlier, arrivals.astype(self.earlier.dtype)
        return mean + (arrivals - count) / arrivals.clip(1) * (cost - mean)


class Timetable(Frozen):
    """The schedule of a `Changing`, as far as a run can get."""

    order: Data  # [phases] uint32, padded to a power of two with copies of the last
    ends: Data  # [phases] counts
    shown: Data  # [problems, S, A], the costs that a learner gets after an episode, or None
    costs_change: bool

    @classmethod
    def of(cls, problems: Changing, episodes: int, count: type, *, costs_change: bool) -> Self:
        shown = np.array([each.cost for each in problems]) if problems.model.feedback == "full" else None
        ends = np.minimum(problems.ends, episodes + 1).astype(count)
        padded = np.minimum(np.arange(power_of_two(len(ends))), len(ends) - 1)
        return cls(problems.order.astype(np.uint32)[padded], ends[padded], shown, costs_change)

    def phase(self, episodes: Data) -> Phase:
        """Of the episode that follows so many."""
        within = episodes % self.ends[-1]
        if not isinstance(within, jax.Array):
            index = self.ends.searchsorted(within, side="right")
            return Phase(self.order[index], episodes - within + self.ends[index])
        index = invert(lambda i: take(self.ends, i), len(self.ends), within)
        return Phase(take(self.order, index), episodes - within + take(self.ends, index))

    def entered(self, episodes: Data, arrivals: Data, cost: Data) -> Phase:
        """That phase, for a seed whose epoch has had arrivals[M, R] so far, at these mean costs."""
        if arrivals is None or not self.costs_change:
            return self.phase(episodes)
        xp = jnp if isinstance(arrivals, jax.Array) else np
        return self.phase(episodes).replace(earlier=xp.array(xp.broadcast_arrays(arrivals, cost), float))

    def last_costs(self, episodes: Data) -> Data:
        """[S, A], of the last of so many episodes, and NaN if there is none. None without full feedback."""
        if self.shown is None:
            return None
        xp = jnp if isinstance(episodes, jax.Array) else np
        return xp.where(episodes > 0, self.shown[self.phase(episodes - 1).problem], np.nan)
