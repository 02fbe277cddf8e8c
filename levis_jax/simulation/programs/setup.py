"""From a problem and a learner to the inputs of an engine. Nothing here touches a device or a seed."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from levis_jax._compilation.code import Code
from levis_jax._compilation.executables import Request, abstract, result_shapes
from levis_jax._host.errors import warn
from levis_jax._numerics import xla
from levis_jax._numerics.arrays import in_float_type, numpy_rules, power_of_two, tree_bytes
from levis_jax.learners import Learner, StepLearner
from levis_jax.limits import require_memory
from levis_jax.problems import SSP
from levis_jax.problems.exact.batches import solve_all
from levis_jax.simulation.core.decisions import prepared
from levis_jax.simulation.core.epochs import first_state, replanned, reviewed
from levis_jax.simulation.core.results import Optima
from levis_jax.simulation.core.state import Inputs, RunState
from levis_jax.simulation.core.world import World, build_world, identified_theta
from levis_jax.simulation.programs import assumptions
from levis_jax.simulation.programs.identity import Probe
from levis_jax.simulation.programs.workspace import checked_workspace
from levis_jax.simulation.request import CountOrList, Problems, checkpoints_of, problems_of, step_limit

FEWEST_CHECKPOINTS = 128  # that a program has room for. The default gives no more, at any horizon.
PADDING_BYTES = 2**16  # the most that one seed may spend on unused checkpoints


@dataclasses.dataclass(frozen=True, eq=False)
class Setup:
    """A checked run."""

    inputs: Inputs  # in NumPy arrays
    code: Code
    shapes: RunState  # of one seed, with the padding of its checkpoints
    workspace: int  # an estimate of the temporary bytes of one seed's plan
    optima: Optima
    judged: tuple[str, ...]  # the `verdicts` that the learner can be given
    probe: Probe

    @property
    def title(self) -> str:
        return type(self.inputs.learner).__name__

    @functools.cached_property
    def stored_shapes(self) -> RunState:
        """`shapes` without the padding."""
        return _with_records(self.shapes, int(self.inputs.world.checkpoint_count))

    @property
    def result_bytes(self) -> int:
        """Of one seed: two float64 curves and the reported ones, ten numbers, and a policy that is learnt."""
        decision, model = self.shapes.decision, self.inputs.model
        curves = 2 + sum(math.prod(x.shape) for x in self.shapes.audit.info.values())
        policy = 4 * model.states if np.ndim(decision.policy) == 1 else 8 * model.cost.size
        learnt = decision.trigger is not None or (decision.memory is not None and decision.policy is not None)
        visits = 8 * model.cost.size * self.inputs.world.counts_visits
        return 8 * curves * int(self.inputs.world.checkpoint_count) + 80 + policy * learnt + visits


@numpy_rules
def set_up(
    ssp: Problems,
    learner: Learner,
    episodes: int,
    checkpoints: CountOrList | None,
    max_steps: int | None,
    *,
    platform: str | None = None,
    **options: bool,
) -> Setup:
    """Refuse what cannot run, and warn of what may not mean much. The arguments are those of `simulate`."""
    recorded, problems = checkpoints_of(episodes, checkpoints), problems_of(ssp, learner)
    model, traced = prepared(problems[0].model, learner._informed(problems, int(episodes)))
    code = Code.of((model, traced))
    with xla.compiling_for(platform):
        workspace = checked_workspace(problems[0], model, traced, code)

    world, optima = checked_world(problems, learner, recorded, max_steps, **options)
    probe = Probe(model, traced, world.no_counts(), platform)
    code, inputs = probe.identified(code), Inputs(model, in_float_type(world.padded(1)), traced)
    with xla.compiling_for(platform):
        outline = result_shapes(Request(_outline, (), (abstract(inputs),), type(learner).__name__), code)
    has_regions, info = outline.region is not None, outline.state.audit.info
    if has_regions and (misfit := max(each.misfit for each in problems)):
        warn(
            f"No θ gives the true kernel: the nearest is off by {misfit:.3g} in total variation. So there is "
            "no coverage to report, and no guarantee."
        )
        has_regions = False
    theta = np.concatenate([identified_theta(each) for each in problems]) if has_regions else None
    require_memory(len(recorded) * tree_bytes(info), "One seed's `info` at every checkpoint")
    blank = {name: np.full(x.shape, np.nan) for name, x in info.items()}
    claim = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), outline.state.audit.claim)

    room = max(FEWEST_CHECKPOINTS, power_of_two(len(recorded)))
    if (room - len(recorded)) * tree_bytes((outline.state.trajectory.sums, info)) > PADDING_BYTES:
        room = len(recorded)
    world = in_float_type(world.replace(theta=theta, info=blank, claim=claim).padded(room))
    inputs, shapes = inputs._replace(world=world), _with_records(outline.state, room)
    given = {"covered": has_regions, "optimistic": outline.value is not None}
    return Setup(inputs, code, shapes, workspace, optima, tuple(filter(given.get, given)), probe)


def checked_world(
    problems: Sequence[SSP],
    learner: Learner,
    checkpoints: np.ndarray,
    max_steps: int | None,
    *,
    leaps: bool = False,
    visits: bool = False,
    policy_gap: bool = False,
) -> tuple[World, Optima]:
    """In float64. It warns of what the learner assumes in vain."""
    declared, best, episodes = learner.declare(), solve_all(problems), int(checkpoints[-1])
    floored = solve_all(problems, float(declared.cost_floor)) if declared.cost_floor else best
    max_steps = step_limit(max_steps, episodes, max(each.t_star for each in best + floored), leaps=leaps)
    assumptions.require_float_range(problems, best, max_steps)
    assumptions.warn_of_assumptions(problems, declared, floored)
    assumptions.warn_of_truncation(problems, best, learner, episodes, max_steps)
    world = build_world(problems, best, floored, checkpoints, max_steps, leaps=leaps)
    world = world.replace(counts_visits=bool(visits), records_policy=bool(policy_gap))
    return world, Optima.of(problems, best, checkpoints, kept=policy_gap)


class _Outline(NamedTuple):
    """What a learner's code gives, in shapes."""

    state: RunState  # with all the `info` of `start` and of `update`
    region: Any = None  # None unless the epochs after the first have one
    value: Any = None  # likewise


def _outline(inputs: Inputs) -> _Outline:
    state = first_state(inputs, jnp.uint32(0), jnp.bool(True))
    stepwise = isinstance(inputs.learner, StepLearner)
    if state.decision.trigger is None and not stepwise:
        return _Outline(state)
    later, answer = (reviewed if stepwise else replanned)(inputs, state)
    state = state.replace(
        audit=state.audit.replace(info=state.audit.info | later.audit.info, claim=later.audit.claim)
    )
    return _Outline(state, *(None if each is None else True for each in (answer.region, answer.value)))


def _with_records(shapes: RunState, checkpoints: int) -> RunState:
    records, reports = abstract((shapes.trajectory.sums, shapes.audit.info), rows=(checkpoints,))
    return shapes.replace(records=records, reports=reports)
