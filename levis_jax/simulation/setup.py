"""From a problem and a learner to the inputs of an engine. Nothing here touches a device or a seed."""

import dataclasses
from typing import Any

import jax
import numpy as np

from levis_jax._numerics.arrays import Data, in_float_type, numpy_rules, tree_bytes
from levis_jax.learners.protocol import Learner
from levis_jax.limits import require_memory
from levis_jax.problems import SSP, solve
from levis_jax.problems.model import Model
from levis_jax.simulation.assumptions import warn_of_assumptions
from levis_jax.simulation.epochs import first_state, next_epoch
from levis_jax.simulation.request import CountOrList, checkpoints_of, step_limit
from levis_jax.simulation.runs import Runs
from levis_jax.simulation.state import Inputs, RunState
from levis_jax.simulation.world import build_world, identified_theta
from levis_jax.status import Status


@dataclasses.dataclass(frozen=True, eq=False)
class Setup:
    """A checked run."""

    inputs: Inputs  # in NumPy arrays
    shapes: RunState  # of one seed
    workspace: int  # an estimate of the temporary bytes of one seed's plan
    start_value: float  # V* of the start
    has_regions: bool
    has_values: bool

    @property
    def checkpoints(self) -> np.ndarray:
        return self.inputs.world.checkpoints.astype(np.int64)

    def runs(self, state: Data) -> Runs:
        """The results of a `RunState` in NumPy arrays. A seed short of its last episode is TRUNCATED."""
        here, audit, episodes = state.trajectory, state.audit, self.checkpoints
        reached = np.arange(len(episodes)) < here.recorded[:, None]
        cost, gap = (
            np.where(reached, np.add(sums[..., 0], sums[..., 1], dtype=np.float64), np.nan)
            for sums in np.moveaxis(state.records, -2, 0)
        )
        truncated = np.where(reached[:, -1], Status.OK, Status.TRUNCATED)
        return Runs(
            episodes=episodes,
            regret=cost - episodes * self.start_value,
            gap_regret=gap,
            seeds=state.seed.astype(np.int64),
            steps=here.steps.astype(np.int64),
            epochs=audit.epochs,
            status=np.maximum(audit.status, truncated).astype(np.int32),
            empty_epochs=audit.empty_epochs,
            unconverged_epochs=audit.unconverged_epochs,
            covered=audit.covered if self.has_regions else None,
            optimistic=audit.optimistic if self.has_values else None,
            overshoots=audit.overshoots,
        )


@numpy_rules
def set_up(
    ssp: SSP,
    learner: Learner,
    episodes: int,
    checkpoints: CountOrList | None,
    max_steps: int | None,
    *,
    leaps: bool = False,
) -> Setup:
    """Refuse what cannot run, and warn of what may not mean much. The arguments are those of `simulate`."""
    recorded = checkpoints_of(episodes, checkpoints)
    learner.check(ssp.model)
    model, traced = in_float_type((ssp.model, _with_arrays(learner)))
    workspace = _plan_bytes(model, traced)
    require_memory(workspace, f"One seed of {type(learner).__name__} in d = {model.dimension:,}")

    declared, best = learner.declare(), solve(ssp)
    floored = solve(ssp, cost_floor=float(declared.cost_floor)) if declared.cost_floor else best
    max_steps = step_limit(max_steps, int(episodes), max(best.t_star, floored.t_star), leaps=leaps)
    warn_of_assumptions(ssp, declared, floored)

    inputs = Inputs(
        model, in_float_type(build_world(ssp, best, floored.value, recorded, max_steps, leaps=leaps)), traced
    )
    shapes = jax.eval_shape(first_state, inputs, np.uint32(0), True)
    has_regions = has_values = False
    if shapes.decision.trigger is not None:
        epoch = jax.eval_shape(next_epoch, inputs, shapes)
        has_regions, has_values = epoch.region is not None, epoch.value is not None
    if has_regions:
        inputs = inputs._replace(world=inputs.world.replace(theta=in_float_type(identified_theta(ssp))))
    return Setup(inputs, shapes, workspace, best.start_value, has_regions, has_values)


def _plan_bytes(model: Model, learner: Learner) -> int:
    def kept(learner: Learner, model: Model) -> tuple[Any, Any]:
        epoch = learner.start(model, jax.random.key(0))
        return epoch.memory, epoch.trigger

    memory, trigger = jax.eval_shape(kept, learner, model)
    if model.tabular or trigger is None:
        return 16 * tree_bytes(memory) + 1
    pairs = model.actions * len(model.live)
    return 16 * tree_bytes(memory) + 8 * pairs * (6 * model.valid.dimension**2 + 12 * model.dimension)


def _with_arrays(learner: Learner) -> Learner:
    """Numbers in the type that their field declares, so that 3 and 3.0 share a compiled program."""
    kinds = {"float": np.float64, float: np.float64, "int": np.int32, int: np.int32}
    declared = {field.name: kinds.get(field.type) for field in dataclasses.fields(learner)}  # type: ignore[arg-type]
    return jax.tree.map_with_path(lambda path, x: np.asarray(x, declared[path[0].name]), learner)
