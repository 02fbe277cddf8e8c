"""Diagnostics: a learner's answers, checked against the θ* and V* that it cannot see.

They are traced in an engine, and computed by NumPy on the host.
"""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from levis_jax._numerics.arrays import Data
from levis_jax._numerics.frozen import Frozen
from levis_jax.simulation.core.answers import Answer
from levis_jax.simulation.core.world import World
from levis_jax.simulation.runs import NEVER
from levis_jax.status import Status

POLICY = ""  # a key that no learner can give


class Audit(Frozen):
    """One seed's record so far. It steers nothing, except that a seed stops from INVALID on."""

    status: Data  # [] int32, the worst so far
    epochs: Data  # [] int32
    empty_epochs: Data  # [] int32
    unconverged_epochs: Data  # [] int32
    uncovered_step: Data  # [] count, as in `Runs`
    unoptimistic_step: Data  # [] count
    leaps: Data  # [] int64, or None under another engine
    overshoots: Data  # [] int32, or None: the leaps that passed a trigger
    info: dict[str, Data]  # of the running epoch. Under `POLICY`, its policy, if that is recorded.
    claim: Answer | None = None  # if the problem changes: the value and the region of the running epoch

    @classmethod
    def start(cls, world: World, answer: Answer) -> Self:
        xp = _library(world)
        zero, never = xp.int32(0), xp.asarray(NEVER, world.max_steps.dtype)
        leaps, overshoots = (xp.int64(0), zero) if world.leaps else (None, None)
        counts = zero, zero, zero, never, never, leaps, overshoots
        return cls(answer.status, *counts, _info(world, answer), world.claim)

    def after(self, world: World, answer: Answer, steps: Data, *, planned: bool = True) -> Self:
        """A summary is not `planned`, and does not count as an epoch."""
        claims, status = planned and world.timetable is not None, answer.status
        return self.judging(world, answer, steps).replace(
            status=_library(world).maximum(self.status, status),
            epochs=self.epochs + 1 if planned else self.epochs,
            empty_epochs=self.empty_epochs + (status == Status.EMPTY),
            unconverged_epochs=self.unconverged_epochs + (status == Status.UNCONVERGED),
            info=_info(world, answer),
            claim=answer.replace(decision=None, status=None, info={}) if claims else None,
        )

    def judging(self, world: World, answer: Answer | None, steps: Data, counted: Data = True) -> Self:
        """With the first failures of coverage and optimism, where they are `counted`."""
        xp, found = _library(world), {} if answer is None else verdicts(world, answer)

        def first(step: Data, name: str) -> Data:
            return xp.where((step == NEVER) & ~found[name] & counted, steps, step) if name in found else step

        return self.replace(
            uncovered_step=first(self.uncovered_step, "covered"),
            unoptimistic_step=first(self.unoptimistic_step, "optimistic"),
        )


def verdicts(world: World, answer: Answer) -> dict[str, Data]:
    """Those of "optimistic", "covered" and the "distance" to θ* that the answer can be checked for."""
    ceiling, region, found = world.ceiling, answer.region, {}
    if answer.value is not None:
        slack = 1e-7 if ceiling.dtype == np.float64 else 1e-4
        found["optimistic"] = (answer.value <= ceiling + slack * ceiling.max()).all()
    if region is not None and world.theta is not None:
        if _library(world) is np:
            center, factor, radius = map(np.asarray, (region.center, region.factor, region.radius))
            offset = (world.theta - center).reshape(*factor.shape[:-1], 1)
            found["distance"] = np.linalg.norm((factor * offset).sum(axis=-2).ravel())
        else:
            found["distance"], radius = region.distance(world.theta), region.radius
        found["covered"] = found["distance"] <= radius * (1 + 16 * float(np.finfo(ceiling.dtype).eps))
    return found


def _library(world: World) -> Any:
    return jnp if isinstance(world.max_steps, jax.Array) else np


def _info(world: World, answer: Answer) -> dict[str, Data]:
    """With NaN for the numbers that only the learner's other method gives."""
    info = dict(world.info)
    for name, x in answer.info.items():
        try:
            info[name] = _library(world).broadcast_to(x, info[name].shape) if name in info else x
        except ValueError as error:
            raise ValueError(f"info[{name!r}] must have one shape in start and update: {error}") from error
    return info | {POLICY: _recorded(world, answer.decision.policy)} if world.records_policy else info


def _recorded(world: World, policy: Data) -> Data:
    """In floats: actions[n], or shares[n, A]. A learner in plain Python may give both, so it gets shares."""
    if policy is None:
        raise ValueError("policy_gap needs a policy, and this learner's summary gives none.")
    xp = _library(world)
    actions = len(world.gap) // world.problems // len(policy)
    if policy.ndim == 2:
        return xp.diff(policy[:, :actions], axis=1, prepend=np.uint32(0)).astype(float)
    return (policy[:, None] == np.arange(actions) if xp is np else policy).astype(float)
