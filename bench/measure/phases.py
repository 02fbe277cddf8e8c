"""The price of a problem that changes."""

import functools
from collections.abc import Iterator

import numpy as np

import levis_jax as lj
from bench.analysis import Row
from bench.measure.agreement import with_failures
from bench.measure.clock import once
from bench.sizes import Sizes

PHASES = 10


def steps(sizes: Sizes) -> Iterator[Row]:
    """The hard instance, fixed and with other signs in each phase. The two are timed in turn."""
    ssp, signs = lj.instances.hard(), np.random.default_rng(0).choice([-1, 1], (PHASES, 4))
    phases = lj.changing([ssp.with_theta(ssp.theta * [*each, 1]) for each in signs], sizes.episodes // PHASES)
    learners = lj.UniformRandom(), lj.Levis(3.0), lj.QLearning()
    for learner in learners:
        size = {"episodes": sizes.episodes, "seeds": sizes.seeds}
        calls = [functools.partial(lj.simulate, problem, learner, **size) for problem in (ssp, phases)]
        runs = [call() for call in calls]
        seconds = np.median([[once(call)[1] for call in calls] for _ in range(sizes.repeats)], axis=0)
        for name, found, taken in zip(("fixed", "ten phases"), runs, seconds, strict=True):
            row = {"series": f"{type(learner).__name__}, {name}", "seconds": taken}
            yield with_failures(row | {"units": found.steps.sum(), "unit": "step"}, found.status != 0)
