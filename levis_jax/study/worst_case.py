"""Searching for the true parameter on which a learner does worst."""

import dataclasses
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import splu

from levis_jax._host.errors import LevisWarning, StudyError
from levis_jax._host.scalars import check_count, check_number
from levis_jax.learners import Learner
from levis_jax.problems import SSP, solve
from levis_jax.problems.coherence import require_room_for_problems
from levis_jax.problems.exact.batches import solve_all
from levis_jax.problems.graph import pair_matrix
from levis_jax.problems.ssp import require_problem
from levis_jax.problems.valid import Simplices
from levis_jax.simulation import Runs, simulate
from levis_jax.study.analysis.markup import plus_minus
from levis_jax.study.analysis.statistics import dominant_seeds, mean_interval

FIRST_SEED = 2**31  # of the search, whose seeds are never reported
MOST_SEEDS, MOST_ROUNDS = 2**20, 1000
FINALISTS = 16  # the seeds of a batch, for each candidate that enters the halving
TRIES = 6  # for each candidate
ANCHORS = 16  # the directions in which a near tie is looked for, and so the most actions that tie
GAPS = 0.3, 300  # of a near tie, in units of B*/√K
NEWTON_STEPS = 8
INDEPENDENT = 1e-6  # the share of a gradient that must be new, beside those that are taken already


@dataclasses.dataclass(frozen=True, eq=False)
class WorstCase:
    """What `worst_case` found. A worse problem may exist."""

    problem: SSP  # the same model, with the winning θ*
    runs: Runs  # on it, with seeds that played no part in the search

    def __str__(self) -> str:
        regret = self.runs.gap_regret[:, -1]
        theta = np.array2string(self.problem.theta, precision=6, threshold=20)
        warning = " A few seeds dominate the mean." if dominant_seeds(regret) else ""
        return (
            f"Mean gap regret {plus_minus(*mean_interval(regret)._last())} after {self.runs.episodes[-1]:,} "
            f"episodes, on {len(regret):,} fresh seeds (median {plus_minus(np.median(regret))}, worst "
            f"{plus_minus(regret.max())}).{warning}\nB* = {solve(self.problem).b_star:.6g}, θ* = {theta}\n"
            "This searched θ* in one model. For the worst case over the hard family, use `exponents`."
        )


def worst_case(
    ssp: SSP,
    learner: Learner,
    *,
    episodes: int,
    seeds: int = 1024,
    b_star: float | None = None,
    rounds: int = 8,
    search_seed: int = 0,
    progress: Callable[[str], object] | None = None,
    **options: Any,
) -> WorstCase:
    """Search the problem's valid set for the θ* with the highest mean gap regret after `episodes`.

    Half of the candidates are random, and half are near ties between actions, with B* on its bound. The
    first rounds give each one seed, and breed from those with the most regret, so that a rare and lasting
    failure is followed up. The others halve the candidates and double their seeds.
    A seed that does not finish counts as the worst. It takes about `rounds` + 1 times as long as one run.

    Args:
        ssp: its model is searched, and its own θ* is a candidate.
        learner, episodes: as in `simulate`.
        seeds: in each round, and in the final run, which has the seed numbers from 0. To find a failure of
            1 in n, give at least 10·n.
        b_star: no candidate's B* is above this. The default is the problem's own.
        rounds: of the search, at least 2.
        search_seed: of the candidates.
        progress: gets a line for each round.
        **options: `max_steps`, `devices` and `engine`, for `simulate`.

    Raises:
        ValueError: the features do not fit, the problem's own B* is above `b_star`, or as in `simulate`.
    """
    winner = search(ssp, learner, episodes, seeds, b_star, rounds, search_seed, progress, **options)
    return WorstCase(winner, simulate(winner, learner, episodes=episodes, seeds=int(seeds), **options))


def search(
    ssp: SSP,
    learner: Learner,
    episodes: int,
    seeds: int,
    b_star: float | None = None,
    rounds: int = 8,
    search_seed: int = 0,
    progress: Callable[[str], object] | None = None,
    **options: Any,
) -> SSP:
    """The problem of `worst_case`, without the final run."""
    require_problem(ssp)
    check_count("seeds", seeds, at_least=2, at_most=MOST_SEEDS)
    check_count("rounds", rounds, at_least=2, at_most=MOST_ROUNDS)
    if ssp.misfit or ssp.transition_cost is not None:
        raise StudyError(
            "The search needs features that fit, and costs that do not depend on the next state."
        )
    own, seeds, rng = solve(ssp).b_star, int(seeds), np.random.default_rng(search_seed)
    if b_star is not None:
        check_number("b_star", b_star, at_least=own * (1 - 1e-9))
    require_room_for_problems(seeds, ssp)
    bound, breeding = max(b_star or 0, own) * (1 + 1e-12), max(3 * int(rounds) // 8, 1)

    def regrets(done: int, problems: list[SSP]) -> np.ndarray:
        first = (FIRST_SEED // seeds + done) * seeds  # so that seed i meets problem i
        numbers = range(first, first + seeds)
        with warnings.catch_warnings(action="ignore", category=LevisWarning):  # the final run gives them
            runs = simulate(problems, learner, episodes=episodes, seeds=numbers, **options)
        found = runs.gap_regret[:, -1]
        if progress:
            progress(f"Round {done + 1} of {rounds}: mean gap regret {found.mean():.3g}")
        return np.where(np.isnan(found), 100 * np.nanmax(found, initial=1), found)

    # Half of the candidates are drawn at random, and half of them are near ties. Each kind breeds its own.
    ties = _Ties(ssp, bound, episodes, rng)
    drawn = [ssp, *_moved([ssp] * (seeds - 1), 1, bound, rng)]
    kind = np.arange(seeds) % 2
    candidates = drawn.copy()
    candidates[1::2] = ties.near(drawn[1::2])
    regret = regrets(0, candidates)

    def best(among: np.ndarray, score: np.ndarray, count: float) -> np.ndarray:
        return among[np.argsort(-score[among])][: max(round(count), 1)]

    for done in range(1, breeding):
        children = drawn.copy()
        for own in (0, 1):
            top = best(np.flatnonzero(np.resize(kind, len(regret)) == own), regret, seeds / 16)
            weight = regret[top] + np.finfo(float).tiny
            parents = [candidates[i] for i in rng.choice(top, np.sum(kind == own), p=weight / weight.sum())]
            children[own::2] = ties.near(parents) if own else _moved(parents, 0.3, bound, rng)
        candidates, regret = candidates + children, np.append(regret, regrets(done, children))

    kinds, finalists = np.resize(kind, len(regret)), max(seeds // FINALISTS // 2, 1)
    alive = [best(1 + np.flatnonzero(kinds[1:] == own), regret, finalists) for own in (0, 1)]
    alive[0] = np.append(alive[0], 0)  # the problem's own θ*, whose one seed may have missed a failure
    total, count, keep = np.zeros(len(regret)), np.zeros(len(regret)), finalists ** (-1 / (rounds - breeding))
    for done in range(breeding, int(rounds)):
        met = np.resize(np.concatenate(alive), seeds)
        np.add.at(total, met, regrets(done, [candidates[i] for i in met]))
        np.add.at(count, met, 1)
        alive = [best(each, (total + regret) / (count + 1), max(keep * len(each), 2)) for each in alive]
    # A candidate's first seed is what it was picked for, and so has no say in the end.
    return candidates[best(np.concatenate(alive), total / np.maximum(count, 1), 1)[0]]


class _Ties:
    """Makes near ties, where a good learner does worst, and remembers each one's tied actions and gap."""

    def __init__(self, ssp: SSP, b_star: float, episodes: int, rng: np.random.Generator) -> None:
        self.b_star, self.scale, self.rng = b_star, b_star / np.sqrt(float(episodes)), rng
        self.most = min(ssp.model.valid.dimension, ANCHORS)
        self.directions = Directions(_moved([ssp] * ANCHORS, 1, np.inf, rng))
        self.known: dict[SSP, tuple[int, float]] = {}

    def near(self, parents: list[SSP]) -> list[SSP]:
        """A parent that is a tie already gets a somewhat different gap. One that cannot be moved stays."""

        def tied(parent: SSP) -> SSP | None:
            if parent in self.known:
                count, gap = self.known[parent][0], self.known[parent][1] * self.rng.lognormal(0, 0.5)
            else:
                count, gap = int(self.rng.integers(self.most + 1)), np.exp(self.rng.uniform(*np.log(GAPS)))
            child = self.directions.tied(parent, policies[parent], count, gap * self.scale, self.b_star)
            if child is not None:
                self.known[child] = count, gap
            return child

        policies = {parent: x.policy for parent, x in zip(parents, solve_all(parents), strict=True)}
        return _within(parents, self.b_star, lambda pending, _: map(tied, pending))


class Directions:
    """Some valid parameters. A candidate moves only towards them and away from them."""

    def __init__(self, anchors: Sequence[SSP]) -> None:
        self.thetas = np.stack([each.theta for each in anchors])  # [J, d]
        self.kernels = sp.vstack([pair_matrix(x.successor, x.probability) for x in anchors], format="csr")

    def tied(self, ssp: SSP, policy: np.ndarray, ties: int, gap: float, b_star: float) -> SSP | None:
        """With about this gap for the `ties` closest rivals of the optimal policy[S], and about this B*.

        It is None if Newton's method leaves the valid set, or does not settle.
        """
        chosen = None
        for _ in range(NEWTON_STEPS):
            try:
                values, gradients, order = self._linearised(ssp, policy)
                chosen = _independent(gradients, order, ties) if chosen is None else chosen
                wanted = np.where(chosen == len(values) - 1, b_star * (1 - 1e-5), gap)
                miss = wanted - values[chosen]
                if np.all(np.abs(miss) <= np.where(wanted == gap, gap / 20, 1e-5 * b_star)):
                    return ssp
                step = np.linalg.lstsq(gradients[chosen], miss)[0]
                ssp = ssp.with_theta(ssp.theta + step @ (self.thetas - ssp.theta))
            except (ValueError, RuntimeError):  # θ is not valid, or the policy is no longer proper
                break
        return None

    def _linearised(self, ssp: SSP, policy: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each pair's gap and then B*, as [S·A + 1], their gradients [S·A + 1, J], and the rivals in order.

        A rival is closer if its gap is smaller, or its state is visited more.
        """
        (states, actions), kernel = ssp.cost.shape, pair_matrix(ssp.successor, ssp.probability)
        taken, state = np.arange(states) * actions + policy, np.repeat(np.arange(states), actions)
        live, cost = ~ssp.model.goal, ssp.cost.ravel()
        chain = splu(sp.csc_array(sp.eye_array(states) - kernel[taken] * live[:, None]))
        value, visits = chain.solve(cost[taken] * live), chain.solve(np.array(ssp.start), "T")
        moved = (self.kernels @ value).reshape(len(self.thetas), -1).T - (kernel @ value)[:, None]
        change = chain.solve(moved[taken] * live[:, None])
        gaps, top = cost + kernel @ value - value[state], value.argmax()
        rival = ssp._acting.ravel() & (visits[state] > 0)
        rival[taken] = False
        order = np.flatnonzero(rival)[np.argsort(gaps[rival] / visits[state][rival])]
        gradients = np.vstack([moved + kernel @ change - change[state], change[top]])
        return np.append(gaps, value[top]), gradients, order


def _independent(gradients: np.ndarray, order: np.ndarray, ties: int) -> np.ndarray:
    """The first rows in `order` that can be set freely together, and the last row if that still can."""
    rest, chosen = gradients.copy(), []
    least = INDEPENDENT * np.linalg.norm(gradients, axis=1).max()
    for rows in [*[order] * ties, np.array([len(rest) - 1])]:
        if (free := rows[np.linalg.norm(rest[rows], axis=1) > least]).size:
            chosen.append(free[0])
            unit = rest[free[0]] / np.linalg.norm(rest[free[0]])
            rest -= np.outer(rest @ unit, unit)
    return np.array(chosen, int)


def valid_points(ssp: SSP, count: int, rng: np.random.Generator) -> np.ndarray:
    """[count, d], about uniform over the valid set: on a polytope, by hit-and-run."""
    valid = ssp.model.valid
    if isinstance(valid, Simplices):
        points = np.tile(ssp.theta.reshape(valid.blocks, valid.size), (count, 1, 1))
        points[:, valid.free] = rng.dirichlet(np.ones(valid.size), (count, len(valid.free)))
        return points.reshape(count, -1)
    z = np.zeros((count, valid.dimension))
    for _ in range(min(10 * valid.dimension, 200)):
        direction = rng.normal(size=z.shape) * valid.extent
        speed = direction @ valid.normals.T / np.maximum(valid.offsets - z @ valid.normals.T, 1e-300)
        z += direction * rng.uniform(1 / speed.min(axis=1), 1 / speed.max(axis=1))[:, None]
    return ssp.theta + (z - valid.basis.T @ (ssp.theta - valid.origin)) @ valid.basis.T


def _moved(parents: list[SSP], reach: float, b_star: float, rng: np.random.Generator) -> list[SSP]:
    """Each parent, taken `reach` of the way to a random valid θ, or less far where that fails."""

    def proposed(pending: list[SSP], attempt: int) -> Iterator[SSP | None]:
        fraction = reach / 2 ** max(attempt - 1, 0)
        for parent, point in zip(pending, valid_points(parents[0], len(pending), rng), strict=True):
            try:
                yield parent.with_theta((1 - fraction) * parent.theta + fraction * point)
            except ValueError:  # no policy is proper, or a dead end's risk has changed
                yield None

    return _within(parents, b_star, proposed)


def _within(
    parents: list[SSP], b_star: float, proposed: Callable[[list[SSP], int], Iterable[SSP | None]]
) -> list[SSP]:
    """For each parent, the first of its proposed children whose B* is within the bound, or else itself."""
    children, pending = list(parents), list(range(len(parents)))
    for attempt in range(TRIES):
        tried = zip(pending, proposed([parents[place] for place in pending], attempt), strict=True)
        made = {place: child for place, child in tried if child is not None}
        solved = solve_all([*made.values()]) if made else []
        for (place, child), best in zip(made.items(), solved, strict=True):
            if best.b_star <= b_star:
                children[place] = child
        if not (pending := [place for place in pending if children[place] is parents[place]]):
            break
    return children
