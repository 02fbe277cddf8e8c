"""The problems and the built-in learners of the leaderboard."""

import functools
import inspect
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from levis_jax import instances, learners
from levis_jax._host.files import PathLike
from levis_jax.learners import Learner
from levis_jax.problems import SSP
from levis_jax.problems.exact.batches import solve_all
from levis_jax.problems.files import load_problem
from levis_jax.study.errors import StudyError

Maker = Callable[..., Learner]
RARE_SEEDS = 300  # which meet a failure of 1 in 100 with a chance of 95%


class SuiteProblem(NamedTuple):
    """One problem of the suite."""

    name: str
    title: str
    ssp: SSP  # the first, if there are several
    horizons: tuple[int, int]  # in episodes
    seeds: int
    time_factor: int = 1  # on the time limit
    others: tuple[SSP, ...] = ()  # with the same model and other θ*, which the seeds meet in turn

    @property
    def all(self) -> list[SSP]:
        return [self.ssp, *self.others]


# In each group, the learners share a compiled program.
GROUPS: list[dict[str, Maker]] = [
    {"LEVIS": learners.Levis},
    {"Bernstein LEVIS": learners.BernsteinLevis},
    {"Tight LEVIS": learners.TightLevis},
    {
        "Likelihood LEVIS": learners.LikelihoodLevis,
        "Likelihood LEVIS, guard 3": functools.partial(learners.LikelihoodLevis, guard=3),
    },
    {"Betting": learners.Betting},
    {"Linear posterior sampling": learners.LinearPosteriorSampling},
    {"Posterior sampling": learners.PosteriorSampling},
    {"Greedy": learners.Greedy},
    {"Uniform random": learners.UniformRandom},
]


def problems(racetrack: PathLike | None) -> list[SuiteProblem]:
    mixture = instances.random_mixture(states=10, actions=4, d=5, seed=0)
    first, *others = drawn_hard(RARE_SEEDS)
    skewed = instances.hard().with_theta([-1 / 144, 13 / 432, 13 / 432, 13 / 432, 1])
    found = [
        SuiteProblem("hard", "Hard, Δ = 1/12", instances.hard(gap=1 / 12), (10**5, 10**9), 32),
        SuiteProblem("hard_narrow", "Hard, Δ = 1/60", instances.hard(gap=1 / 60), (10**5, 10**9), 32),
        SuiteProblem("hard_skewed", "Hard, skewed θ*", skewed, (10**5, 10**9), RARE_SEEDS, time_factor=2),
        SuiteProblem(
            "hard_drawn", "Hard, a θ* for each seed", first, (10**5, 10**9), RARE_SEEDS, 2, tuple(others)
        ),
        SuiteProblem("grid", "Mixture grid", instances.gridworld(), (10**4, 10**6), 16),
        SuiteProblem("mixture", "Random mixture", mixture, (10**3, 10**5), 16),
        SuiteProblem(
            "tabular_grid", "Tabular grid", instances.gridworld(features="tabular"), (10**4, 10**6), 8
        ),
        SuiteProblem("taxi", "Taxi", instances.taxi(), (10**3, 10**4), 2, time_factor=3),
    ]
    if racetrack is not None:
        found.append(SuiteProblem("racetrack", "Racetrack", load_problem(racetrack), (10, 100), 2))
    return found


def drawn_hard(count: int) -> list[SSP]:
    """The hard instance's model, with θ* uniform over the part of its valid set where B* <= 3.

    The valid set is ‖θ[:4]‖₁ <= 1/4, and B* = 1 / (1/4 + that norm). About 4% of the draws fall there.
    """
    rows = np.random.default_rng(0).uniform(-1 / 4, 1 / 4, (100 * count, 4))
    norm, ssp = np.abs(rows).sum(axis=1), instances.hard()
    return [ssp.with_theta([*row, 1]) for row in rows[(norm >= 1 / 12) & (norm <= 1 / 4)][:count]]


def made(maker: Learner | Maker, problem: SuiteProblem) -> Learner:
    """As in a spec, a parameter `value_bound` is given B*."""
    if isinstance(maker, Learner):
        return maker
    bounded = "value_bound" in inspect.signature(maker).parameters
    learner = (
        maker(value_bound=max(1.0, *(each.b_star for each in solve_all(problem.all)))) if bounded else maker()
    )
    if not isinstance(learner, Learner):
        raise StudyError(f"{maker!r} gave {type(learner).__name__}, which is not a levis_jax.Learner.")
    return learner
