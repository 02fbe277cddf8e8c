"""From the states of some seeds to their `Runs`."""

from collections.abc import Collection

import numpy as np

from levis_jax._numerics.arrays import Data
from levis_jax.learners import StepLearner
from levis_jax.problems import Model
from levis_jax.simulation.core.answers import policy_of
from levis_jax.simulation.core.audit import POLICY
from levis_jax.simulation.core.optima import Optima
from levis_jax.simulation.core.state import Inputs
from levis_jax.simulation.runs import NEVER, Runs
from levis_jax.status import Status


def totals(sums: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """[...] float64, from sums[..., 2] of floats and their rounding errors."""
    return np.add(sums[..., 0], sums[..., 1], dtype=np.float64, out=out)


def runs_of(inputs: Inputs, state: Data, curves: np.ndarray, optima: Optima, judged: Collection[str]) -> Runs:
    """For a `RunState` in NumPy arrays, unpadded. A seed short of its end is TRUNCATED.

    curves[2, seeds, N] are the `totals` of its records, and are changed in place into the regrets.
    `judged` names the `verdicts` that the learner had.
    """
    (model, world, learner), here, audit = inputs, state.trajectory, state.audit
    episodes, stepwise = world.recorded_episodes(), isinstance(learner, StepLearner)
    reached = np.arange(len(episodes)) < here.recorded[:, None]
    if not reached[:, -1].all():
        curves[:, ~reached] = np.nan
    regret, gap = curves
    static_regret = None if optima.static is None else regret - optima.static
    regret -= optima.paid(state.seed, episodes)
    info = {name: np.where(reached.T, x.T, np.nan).T.astype(float) for name, x in state.reports.items()}
    policies = info.pop(POLICY, np.broadcast_to(np.nan, (*reached.shape, 1)))
    truncated = np.where(reached[:, -1], Status.OK, Status.TRUNCATED)
    uncovered = audit.uncovered_step.astype(np.int64) if "covered" in judged else None
    unoptimistic = audit.unoptimistic_step.astype(np.int64) if "optimistic" in judged else None
    return Runs(
        episodes=episodes,
        regret=regret,
        gap_regret=gap,
        seeds=state.seed.astype(np.int64),
        steps=here.steps.astype(np.int64),
        epochs=audit.epochs,
        status=np.maximum(audit.status, truncated).astype(np.int32),
        empty_epochs=audit.empty_epochs,
        unconverged_epochs=audit.unconverged_epochs,
        # The sets of a `StepLearner` are seen only at checkpoints, which can show a miss but not coverage.
        covered=None if uncovered is None or stepwise else uncovered == NEVER,
        optimistic=None if unoptimistic is None else unoptimistic == NEVER,
        overshoots=audit.overshoots,
        policy=None if state.decision.policy is None else _policies(model, state.decision.policy),
        info=info,
        uncovered_step=uncovered,
        unoptimistic_step=unoptimistic,
        visits=None if here.visits is None else _by_pair(model, here.visits),
        stepwise=stepwise,
        static_regret=static_regret,
        policy_gap=optima.policy_gaps(world, state.seed, policies) if world.records_policy else None,
        changes=optima.changes,
    )


def _policies(model: Model, tables: np.ndarray) -> np.ndarray:
    if np.any(tables != tables[:1]):
        return policy_of(model, tables)
    shared = policy_of(model, tables[:1])
    return np.broadcast_to(shared, (len(tables), *shared.shape[1:]))


def _by_pair(model: Model, visits: np.ndarray) -> np.ndarray:
    """From visits[seeds, n·A] to [seeds, S, A]."""
    table = np.zeros((len(visits), *model.cost.shape), np.int64)
    table[:, model.live] = visits.reshape(len(visits), -1, model.actions)
    return table
