"""From a problem and a learner to the inputs of an engine. Nothing here touches a device or a seed."""

import dataclasses

import jax
import numpy as np

from levis_jax._numerics.arrays import Data, in_float_type, numpy_rules, tree_bytes
from levis_jax.learners.protocol import Learner
from levis_jax.limits import require_memory
from levis_jax.problems.exact.batches import solve_all
from levis_jax.simulation.assumptions import warn_of_assumptions, warn_of_misfit
from levis_jax.simulation.decisions import policy_of, prepared
from levis_jax.simulation.epochs import first_state, replanned
from levis_jax.simulation.request import CountOrList, Problems, checkpoints_of, problems_of, step_limit
from levis_jax.simulation.runs import NEVER, Runs
from levis_jax.simulation.state import Inputs, RunState
from levis_jax.simulation.workspace import checked_workspace
from levis_jax.simulation.world import build_world, identified_theta
from levis_jax.status import Status


@dataclasses.dataclass(frozen=True, eq=False)
class Setup:
    """A checked run."""

    inputs: Inputs  # in NumPy arrays
    shapes: RunState  # of one seed
    workspace: int  # an estimate of the temporary bytes of one seed's plan
    start_value: np.ndarray  # [truths], V* of the start
    has_regions: bool  # and a θ* to look for in them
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
        start_value = self.start_value[state.seed % len(self.start_value), None]
        tables = state.decision.policy
        shared = np.all(tables == tables[:1])
        policy = policy_of(self.inputs.model, tables[:1] if shared else tables)
        uncovered, unoptimistic = (
            x.astype(np.int64) for x in (audit.uncovered_step, audit.unoptimistic_step)
        )
        return Runs(
            episodes=episodes,
            regret=cost - episodes * start_value,
            gap_regret=gap,
            seeds=state.seed.astype(np.int64),
            steps=here.steps.astype(np.int64),
            epochs=audit.epochs,
            status=np.maximum(audit.status, truncated).astype(np.int32),
            empty_epochs=audit.empty_epochs,
            unconverged_epochs=audit.unconverged_epochs,
            covered=uncovered == NEVER if self.has_regions else None,
            optimistic=unoptimistic == NEVER if self.has_values else None,
            overshoots=audit.overshoots,
            policy=np.broadcast_to(policy, (len(tables), *policy.shape[1:])) if shared else policy,
            info={
                name: np.where(reached.T, x.T, np.nan).T.astype(np.float64)
                for name, x in state.reports.items()
            },
            uncovered_step=uncovered if self.has_regions else None,
            unoptimistic_step=unoptimistic if self.has_values else None,
        )


@numpy_rules
def set_up(
    ssp: Problems,
    learner: Learner,
    episodes: int,
    checkpoints: CountOrList | None,
    max_steps: int | None,
    *,
    leaps: bool = False,
) -> Setup:
    """Refuse what cannot run, and warn of what may not mean much. The arguments are those of `simulate`."""
    recorded, problems = checkpoints_of(episodes, checkpoints), problems_of(ssp, learner)
    model, traced = prepared(problems[0].model, learner)
    workspace = checked_workspace(problems[0], model, traced)

    declared, best = learner.declare(), solve_all(problems)
    floored = solve_all(problems, float(declared.cost_floor)) if declared.cost_floor else best
    max_steps = step_limit(max_steps, int(episodes), max(each.t_star for each in best + floored), leaps=leaps)
    warn_of_assumptions(problems, declared, floored)

    world = build_world(problems, best, floored, recorded, max_steps, leaps=leaps)
    inputs, has_regions, has_values = Inputs(model, in_float_type(world), traced), False, False
    shapes = jax.eval_shape(first_state, inputs, np.uint32(0), True)
    info = shapes.audit.info
    if shapes.decision.trigger is not None:
        later, epoch = jax.eval_shape(replanned, inputs, shapes)
        has_regions, has_values = epoch.region is not None, epoch.value is not None
        info = info | later.audit.info
    if has_regions and (misfit := max(each.misfit for each in problems)):
        warn_of_misfit(misfit)
        has_regions = False
    theta = np.concatenate([identified_theta(each) for each in problems]) if has_regions else None
    blank = {name: np.full(x.shape, np.nan) for name, x in info.items()}
    inputs = inputs._replace(world=in_float_type(world.replace(theta=theta, info=blank)))
    if info:
        shapes = jax.eval_shape(first_state, inputs, np.uint32(0), True)
        require_memory(tree_bytes(shapes.reports), "One seed's `info` at every checkpoint")
    start_value = np.array([each.start_value for each in best])
    return Setup(inputs, shapes, workspace, start_value, has_regions, has_values)
