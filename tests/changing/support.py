"""Small problems whose transitions and costs differ, and their exact values by dense linear algebra."""

import itertools

import numpy as np

import levis_jax as lj

STATES, ACTIONS = 4, 2


def kernels():
    """Each rules out some transitions that the other has."""
    rng = np.random.default_rng(0)
    found = rng.dirichlet(np.ones(STATES), (2, STATES, ACTIONS)) * (
        rng.random((2, STATES, ACTIONS, STATES)) < 0.6
    )
    found[..., -1] += 0.2
    found[0, 0, 0], found[1, 0, 0] = [0, 1, 0, 0], [0, 0, 0.5, 0.5]
    found[:, -1] = np.eye(STATES)[-1]
    return found / found.sum(axis=-1, keepdims=True)


def costs(seed):
    return np.random.default_rng(seed).uniform(0.1, 1, (STATES, ACTIONS)) * [[1], [1], [1], [0]]


BASE = lj.from_kernels(kernels(), [1.0, 0.0], costs(0))
THETAS = [BASE, BASE.with_theta(BASE.theta[::-1]), BASE.with_theta([BASE.theta.mean()] * 2)]
COSTS = [BASE.with_cost(costs(seed)) for seed in range(3)]
BOTH = [each.with_cost(costs(seed)) for seed, each in enumerate(THETAS)]


def value(ssp, policy, cost=None):
    weight = np.eye(ACTIONS)[policy] if np.ndim(policy) == 1 else np.asarray(policy)
    chain = np.einsum("sa,sat->st", weight, ssp.kernel())[:-1, :-1]
    paid = np.sum(weight * (ssp.cost if cost is None else cost), axis=1)[:-1]
    return np.linalg.solve(np.eye(STATES - 1) - chain, paid) @ ssp.start[:-1]


def least(ssp, cost=None):
    return min(value(ssp, [*each, 0], cost) for each in itertools.product(range(ACTIONS), repeat=STATES - 1))


def in_force(lengths, order, episodes):
    """The problem of each episode."""
    return np.resize(np.repeat(order, lengths), episodes)
