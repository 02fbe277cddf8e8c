"""The problems and the built-in learners of the leaderboard."""

import functools
import inspect
from collections.abc import Callable
from typing import NamedTuple

from levis_jax import instances, learners
from levis_jax._host.files import PathLike
from levis_jax.learners import Learner
from levis_jax.problems import SSP, solve
from levis_jax.problems.files import load_problem
from levis_jax.study.errors import StudyError

Maker = Callable[..., Learner]


class SuiteProblem(NamedTuple):
    """One problem of the suite."""

    name: str
    title: str
    ssp: SSP
    horizons: tuple[int, int]  # in episodes
    seeds: int
    time_factor: int = 1  # on the time limit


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
    found = [
        SuiteProblem("hard", "Hard, Δ = 1/12", instances.hard(gap=1 / 12), (10**5, 10**9), 32),
        SuiteProblem("hard_narrow", "Hard, Δ = 1/60", instances.hard(gap=1 / 60), (10**5, 10**9), 32),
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


def made(maker: Learner | Maker, ssp: SSP) -> Learner:
    """As in a spec, a parameter `value_bound` is given B*."""
    if isinstance(maker, Learner):
        return maker
    bounded = "value_bound" in inspect.signature(maker).parameters
    learner = maker(value_bound=max(solve(ssp).b_star, 1.0)) if bounded else maker()
    if not isinstance(learner, Learner):
        raise StudyError(f"{maker!r} gave {type(learner).__name__}, which is not a levis_jax.Learner.")
    return learner
