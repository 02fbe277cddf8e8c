"""Families of problems that the specs sweep over."""

import functools

import numpy as np

import levis_jax as lj
from levis_jax.problems import Changing

WALK = 0.25  # the chance that a step on foot arrives
_unbent = functools.cache(lj.instances.hard)  # deriving its valid set takes longer than bending it


def fare(*, price: float = 0.01, weight: float = 0.8) -> lj.SSP:
    """A gate that is free to walk to, in 4 steps on average, or costs `price` to ride to in one.

    Resting is free too, so LEVIS needs a floor ρ. Under it the ride is best if price < 4ρ. At the gate,
    each of two ways out costs 1 to try, and works eight times as often under its own kernel as elsewhere.
    """
    kernels, (home, gate, goal) = np.zeros((2, 3, 3, 3)), np.eye(3)
    kernels[:, 0] = home, home + WALK * (gate - home), gate
    for kernel, way in np.ndindex(2, 2):
        kernels[kernel, 1, way] = gate + (0.8 if kernel == way else 0.1) * (goal - gate)
    available = np.arange(9).reshape(3, 3) != 5
    return lj.from_kernels(
        kernels, [weight, 1 - weight], [[0, 0, price], [1, 1, 0], [0, 0, 0]], available=available
    )


def bent(*, misfit: float = 0.0, seed: int = 0) -> lj.SSP:
    """The hard instance, with each action's chance of the goal moved up or down by `misfit`, at random.

    Opposite actions move alike, and the features can only move them apart. So no θ fits better than θ*.
    """
    ssp = _unbent()
    kernel, signs = ssp.kernel(), np.random.default_rng(seed).choice([-1, 1], ssp.model.actions // 2)
    kernel[0] += misfit * np.outer([*signs, *signs[::-1]], [-1, 1])
    entries = np.nonzero(kernel)
    return lj.from_transitions(*entries, kernel[entries], ssp.cost).with_model(ssp.model)


def switch(episodes: int) -> Changing:
    """The hard instance, and after half of the episodes the same with every sign of θ* flipped."""
    ssp = _unbent()
    return lj.changing([ssp, ssp.with_theta(ssp.theta * [-1, -1, -1, -1, 1])], episodes // 2)


def tolls(episodes: int) -> Changing:
    """The 3×4 grid. Each episode takes one of 100 cost tables at random, whose entries are from 0.1 to 1."""
    grid, rng = lj.instances.gridworld(), np.random.default_rng(0)
    tables = rng.uniform(0.1, 1, (100, *grid.cost.shape)) * (grid.cost > 0)
    return lj.changing([grid.with_cost(each) for each in tables], 1, rng.integers(100, size=episodes))
