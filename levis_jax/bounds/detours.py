"""For one way of leaving optimal play, the alternative that makes it win and is hardest to tell apart.

A *detour* is an action that is not free, at a state on the path, and then a policy until the path or a goal
is met. An alternative is *confusing* exactly when some detour costs less than V* under it.
"""

from collections.abc import Iterator

import clarabel
import numpy as np
import scipy.sparse as sp
from scipy.optimize import brentq, linprog

from levis_jax.bounds.alternatives import EPS, Family, Truth, divergences

MARGIN = 1e-7  # by which a detour must win, as a fraction of what it loses under the truth
ROUNDING = 1e-9  # by which an alternative may pass an inequality, as a fraction of its own size
NEWTON_STEPS, HALVINGS, SETTLED = 60, 30, 1e-9
LINEAR = 1e-9  # a term of KL counts as linear if its weighted probability is under this fraction of the sum
MOST_CHANGED = 4  # pairs off the path, in one tabular alternative
LONGEST = 1e8  # steps of a detour, beyond which its cost is not trusted


class Detour:
    """Its `z` is the best confusing alternative so far, or None if none was found.

    It is `missed` if none was found, though one may exist.
    """

    def __init__(self, truth: Truth, root: int, deviation: int | None = None) -> None:
        """Off the path it takes optimal actions, except for the pair `deviation`."""
        self.truth, policy, off = truth, truth.policy.copy(), truth.off_path
        if deviation is not None:
            policy[deviation // truth.actions] = deviation % truth.actions
        self.pairs = np.append(root, off * truth.actions + policy[off])
        self.z: np.ndarray | None = None
        self.missed = False
        self.visits = self._solved(truth.kernel[self.pairs], truth.gap[self.pairs])[0]
        if self.visits is None:
            return
        self.margin = MARGIN * (self.visits @ truth.gap[self.pairs])
        often = np.argsort(-self.visits[1:] - (self.pairs[1:] == deviation) * LONGEST)[:MOST_CHANGED] + 1
        self.family: Family = truth.family([root, *self.pairs[often[self.visits[often] > 0]]])
        rows = {pair: row for row, pair in enumerate(self.family.pairs.tolist())}
        self.changed = np.flatnonzero(np.isin(self.pairs, self.family.pairs))
        self.slope = self.family.slope[[rows[pair] for pair in self.pairs[self.changed]]]
        self.z = self._first()

    def excess(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        """What the detour costs beyond V*, plus the margin, and the gradient[k] of that."""
        truth = self.truth
        rows, gap = truth.kernel[self.pairs], truth.gap[self.pairs]
        change = np.maximum(self.slope @ z, -rows[self.changed])
        rows[self.changed] += change
        gap[self.changed] += change @ truth.value
        visits, later = self._solved(rows, gap)
        if visits is None:
            return np.inf, 0 * z
        return visits @ gap + self.margin, visits[self.changed] @ ((truth.value + later) @ self.slope)

    def improve(self, weight: np.ndarray) -> float:
        """Lower Σ weight[pairs]·KL by feasible Newton steps. Return a floor under it, if it is convex.

        Near a rare transition, a step foresees little gain where there is much. So the floor is the dual's
        value at the slopes that the step foresees, and there is none while it would double a probability.
        """
        family, weight, z, floor = self.family, weight[self.family.pairs], self.z, 0.0
        assert z is not None
        flat, chance = family.slope.reshape(-1, len(z)), family.truth.ravel()
        each = np.repeat(weight, family.truth.shape[1])

        def total(z: np.ndarray) -> float:
            return weight @ divergences(family.truth, family.slope @ z)

        for _ in range(NEWTON_STEPS):
            if not (value := total(z)) > 0:
                break
            seen = each * chance > LINEAR * value
            moving, p, share = flat[seen], chance[seen], each[seen] / value
            q = np.maximum(p + moving @ z, EPS * p)
            gradient = each[~seen] @ flat[~seen] / value + (share * (moving @ z) / q) @ moving
            step, gain = self._step(z, gradient, (moving.T * (share * p / q**2)) @ moving)
            if (rise := moving @ step / q).max(initial=0) < 1:
                gain -= share * p @ (np.log1p(-rise) + rise + rise**2 / 2)
                floor = max(floor, value * (1 - gain - 2 * MARGIN * (gradient @ z)))
                if gain < SETTLED:
                    break
            step *= 0.99 / np.max(-rise, initial=0.99)  # a probability would hardly return from near 0
            trials = (self._winning(z + step / 2**half) for half in range(HALVINGS))
            if (better := next((x for x in trials if x is not None and total(x) < value), None)) is None:
                break
            self.z = z = better
        return floor

    def cut(self) -> np.ndarray | None:
        """[S·A]: each pair's KL from the truth under `z`, if a check of its own shows that it confuses."""
        assert self.z is not None
        family, divergence = self.family, np.zeros(len(self.truth.gap))
        change = family.slope @ self.z
        # A probability just under 0, times a large value, would give a false bound.
        sound = (family.truth + change).min() > -1e-8 * np.abs(change).max()
        if not (sound and self.excess(self.z)[0] < self.margin):
            return None
        divergence[family.pairs] = divergences(family.truth, change)
        return divergence

    def _solved(self, rows: np.ndarray, gap: np.ndarray) -> tuple[np.ndarray | None, np.ndarray]:
        """The expected visits to its pairs, and the gaps[S] to come. None if it need not return."""
        off, later = self.truth.off_path, np.zeros(rows.shape[1])
        if not len(off):
            return np.ones(1), later
        try:
            inverse = np.linalg.inv(np.eye(len(off)) - rows[1:, off])
        except np.linalg.LinAlgError:
            return None, later
        if not (inverse.min() > -1e-9 and inverse.sum(axis=1).max() < LONGEST):
            return None, later
        later[off] = inverse @ gap[1:]
        return np.append(1, np.maximum(rows[0, off] @ inverse, 0)), later

    def _first(self) -> np.ndarray | None:
        """Towards the corner where the detour gains most."""
        family, z = self.family, np.zeros(self.slope.shape[2])
        for _ in range(3 if len(self.truth.off_path) else 1):
            gradient = self.excess(z)[1]
            if not gradient.any():
                return None
            aim, options = gradient / np.abs(gradient).max(), {"primal_feasibility_tolerance": 1e-10}
            corner = linprog(aim, family.normals, family.room, bounds=(None, None), options=options)
            tie = self.margin - 1e-12 * self.truth.value.max()
            self.missed = not corner.success or self.excess(corner.x)[0] < tie
            if not corner.success:
                return None
            z = corner.x * (1 - MARGIN)
            if self.excess(z)[0] < 0:
                length = brentq(  # `_winning` checks its result
                    lambda t, z=z: min(self.excess(t * z)[0], LONGEST), 0, 1, xtol=1e-300, disp=False
                )
                return self._winning(length * z)
        return None

    def _winning(self, z: np.ndarray) -> np.ndarray | None:
        """A multiple of z under which the detour wins by about its margin, if that is valid."""
        for _ in range(8):
            excess, gradient = self.excess(z)
            if abs(excess) < self.margin / 2:
                return z if self._is_valid(z) else None
            if not gradient @ z < 0:
                return None
            z = z * (1 - excess / (gradient @ z))
        return None

    def _is_valid(self, z: np.ndarray) -> bool:
        return bool(np.all(self.family.normals @ z <= self.family.room + ROUNDING * np.linalg.norm(z)))

    def _step(self, z: np.ndarray, gradient: np.ndarray, hessian: np.ndarray) -> tuple[np.ndarray, float]:
        """The minimum of the quadratic, among the steps that stay valid and keep the detour winning.

        With it comes the most that the quadratic can fall, which is infinite if the solver failed.
        """
        (excess, normal), family, size = self.excess(z), self.family, np.linalg.norm(z)
        normal, excess = normal / np.linalg.norm(normal), excess / np.linalg.norm(normal)
        gradient, hessian = gradient * size, hessian * size**2
        hessian += np.diag(1e-12 + 1e-14 * hessian.diagonal())  # KL is linear where P is 0
        system = np.block([[hessian, normal[:, None]], [normal, 0]])
        step = np.linalg.solve(system, np.append(-gradient, -excess / size))[:-1]
        if self._is_valid(z + size * step):
            return size * step, -(gradient + hessian @ step / 2) @ step
        room = np.minimum(np.append(family.room - family.normals @ z, -excess) / size, 1e3)
        # Clarabel stalls on a curvature of 10⁹ beside one of 1, so it solves for u, where step = basis·u.
        sizes, basis = np.linalg.eigh(hessian)
        basis /= np.sqrt(np.maximum(sizes, 1))
        settings, rows = clarabel.DefaultSettings(), sp.csc_array(np.vstack([family.normals, normal]) @ basis)
        settings.verbose, settings.tol_feas = False, 1e-12
        settings.tol_gap_abs = settings.tol_gap_rel = 1e-11
        settings.reduced_tol_feas = settings.reduced_tol_gap_abs = settings.reduced_tol_gap_rel = 1e-8
        curvature, cones = sp.csc_array(np.diag(np.clip(sizes, 0, 1))), [clarabel.NonnegativeConeT(len(room))]
        found = clarabel.DefaultSolver(curvature, gradient @ basis, rows, room, cones, settings).solve()
        solved = found.status in (clarabel.SolverStatus.Solved, clarabel.SolverStatus.AlmostSolved)
        return size * basis @ np.nan_to_num(found.x), -found.obj_val_dual if solved else np.inf


def detours(truth: Truth) -> Iterator[Detour]:
    """One for each root. Then, for each other action off the path, the likeliest way to reach it."""
    plain = [Detour(truth, root) for root in truth.roots.tolist()]
    yield from plain
    for place, state in enumerate(truth.off_path, 1):
        ways = [each for each in plain if each.visits is not None and each.visits[place] > 0]
        best = max(ways, key=lambda each: each.visits[place] / each.margin, default=None)  # type: ignore[index]
        for pair in range(state * truth.actions, (state + 1) * truth.actions) if best else ():
            if best and truth.explored[pair] and pair != best.pairs[place]:
                yield Detour(truth, int(best.pairs[0]), pair)
