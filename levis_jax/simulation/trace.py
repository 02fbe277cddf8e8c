"""One seed through the host's loop, with all of it written down."""

import dataclasses
from typing import Any

import jax
import numpy as np

from levis_jax._host.errors import warn
from levis_jax._host.scalars import check_count
from levis_jax._numerics.arrays import numpy_rules
from levis_jax.learners import Learner
from levis_jax.limits import require_memory
from levis_jax.simulation.engines import ENGINES
from levis_jax.simulation.host.account import Task, plain_task
from levis_jax.simulation.host.moves import Following, plain_seed
from levis_jax.simulation.host.programs import Programs
from levis_jax.simulation.host.recorder import TraceRecorder
from levis_jax.simulation.host.seeds import Seed
from levis_jax.simulation.programs.program import Program
from levis_jax.simulation.programs.setup import set_up
from levis_jax.simulation.programs.workers import Workers
from levis_jax.simulation.request import MAX_SEED, CountOrList, Problems, choose_engine, problems_of
from levis_jax.simulation.running.batches import CompiledBackend
from levis_jax.simulation.running.simulation import warn_of_trouble
from levis_jax.simulation.traces import Trace

TRANSITION_BYTES = 80  # at the peak


@numpy_rules
def trace(
    ssp: Problems,
    learner: Learner,
    *,
    episodes: int,
    seed: int = 0,
    checkpoints: CountOrList | None = None,
    max_steps: int | None = None,
    engine: str = "auto",
    max_transitions: int = 10**7,
) -> Trace:
    """Every epoch and every transition of the run that `simulate` gives this seed, with the same arguments.

    Past `max_transitions` it warns, and goes on with the epochs and their counts alone, as under leaps.
    It raises once the epochs pass the memory limit.

    Args:
        seed: its number.
        max_transitions: the most steps to keep.
        ssp, learner, episodes, checkpoints, max_steps, engine: as in `simulate`.

    Raises:
        ValueError: as in `simulate`, or the epochs pass the memory limit.
    """
    check_count("seed", seed, at_least=0, at_most=MAX_SEED - 1)
    check_count("max_transitions", max_transitions, at_least=0)
    require_memory(TRANSITION_BYTES * max_transitions, f"A trace of {max_transitions:,} transitions")
    named, kind = problems_of(ssp, learner)[0], ENGINES[choose_engine(engine, episodes, learner)]
    sizes, recorder = (episodes, checkpoints, max_steps), TraceRecorder(int(max_transitions))
    run: Seed
    if learner._compiled:
        workers = Workers.on(jax.local_devices()[:1])
        setup = set_up(ssp, learner, *sizes, leaps=kind.leaps, platform=workers.platform)
        programs = Programs(setup.code, setup.title, workers.devices[0])
        given = Task(setup.inputs, setup.optima), int(seed), programs, recorder
        backend = CompiledBackend(setup, kind, workers, list(workers.devices)) if kind.leaps else None
        run = _Shadowing(backend.program(1), *given) if backend else Following(*given)
    else:
        run = plain_seed(plain_task(ssp, learner, *sizes, leaps=kind.leaps), int(seed), Programs(), recorder)
    run.run()
    found = recorder.finished(run.account)
    warn_of_trouble(found.runs, learner)
    if not kind.leaps and (steps := found.runs.steps[0]) > max_transitions > 0:
        warn(f"The trace keeps the first {max_transitions:,} of {steps:,} steps. See max_transitions.")
    return dataclasses.replace(found, state_names=named.state_names, action_names=named.action_names)


class _Shadowing(Seed):
    """The last bit of a plan can move a leapt run, so it is left to the very program that `simulate` uses.

    Each plan is made a second time, for the numbers that the program does not keep.
    """

    def __init__(
        self, program: Program, task: Task, seed: int, programs: Programs, recorder: TraceRecorder
    ) -> None:
        super().__init__(task, seed, programs, recorder)
        program.compile(wait=False)
        self.program, self.state = program, program.first_states(np.array([seed]))[0]

    def _move(self) -> bool:
        while self._round() and not self._waits():  # every seed ends by max_steps
            pass
        lane = self._lane()
        self._book_leaps(lane, int(lane.audit.overshoots - self.account.audit.overshoots))
        return bool(lane.trajectory.due)

    def _ask(self) -> None:
        self.player.answer = self.player.answer.replace(decision=self._lane().decision)
        super()._ask()
        while self._round() and np.asarray(self.state.trajectory.due)[0]:  # a switch may come before the plan
            pass
        self.player.answer = self.player.answer.replace(decision=self._lane().decision)

    def _waits(self) -> bool:
        """For a plan, or at the end of a phase."""
        here = self.state.trajectory
        return bool(np.asarray(here.due)[0] or np.asarray(here.episodes)[0] >= self.account.until)

    def _round(self) -> bool:
        self.state, running = self.program.call(self.state, 1)
        return bool(np.asarray(running).any())

    def _lane(self) -> Any:
        return jax.tree.map(lambda x: np.array(np.asarray(x)[0]), self.state)
