"""Dense features written out from the paper, and confidence sets like those that a run meets."""

import itertools

import numpy as np

Problem = tuple[np.ndarray, np.ndarray, np.ndarray]  # phi[S, A, S', d], theta[d] and cost[S, A]


def hard(d: int = 5, b_star: float = 3.0, gap: float = 1 / 12) -> Problem:
    """phi, theta and cost of Appendix B. State 1 is the goal."""
    base = 1 / b_star - gap
    actions = np.array(list(itertools.product([-1.0, 1.0], repeat=d - 1)))
    phi = np.zeros((2, len(actions), 2, d))
    phi[0, :, 0, :-1], phi[0, :, 0, -1] = -actions, 1 - base
    phi[0, :, 1, :-1], phi[0, :, 1, -1] = actions, base
    phi[1, :, 1, -1] = 1
    return phi, np.append(np.full(d - 1, gap / (d - 1)), 1), np.outer([1.0, 0.0], np.ones(len(actions)))


def mixture(states: int, actions: int, d: int, seed: int, concentration: float = 0.5) -> Problem:
    """phi, theta and cost of a dense mixture of d kernels. The last state is the goal."""
    rng = np.random.default_rng(seed)
    phi = np.moveaxis(rng.dirichlet(np.full(states, concentration), (d, states, actions)), 0, -1)
    phi[-1] = np.eye(states)[-1][:, None]
    cost = rng.uniform(0.1, 1, (states, actions))
    cost[-1] = 0
    return phi, rng.dirichlet(np.ones(d)), cost


def confidence_set(
    phi: np.ndarray,
    theta: np.ndarray,
    t: int,
    rng: np.random.Generator,
    bound: float = 3.0,
    scale: float = 1.0,
) -> tuple[np.ndarray, np.ndarray, float]:
    """Centre, precision and radius after t steps, spread unevenly over pairs and value functions."""
    states, actions, _, d = phi.shape
    precision, b = np.eye(d), np.zeros(d)
    for count in rng.multinomial(t, rng.dirichlet(np.full(3 * d, 0.3))):
        value = np.append(rng.uniform(0, bound, states - 1), 0)
        rows = phi[rng.integers(states - 1), rng.integers(actions)]
        precision += count * np.outer(value @ rows, value @ rows)
        b += value @ rows * (rng.multinomial(count, rows @ theta) @ value)
    center = np.linalg.solve(precision, b)
    radius = bound * np.sqrt(d * np.log(400 * (t**2.0 + t**3.0 * bound**2))) + np.sqrt(d)
    covering = 1.05 * np.sqrt((theta - center) @ precision @ (theta - center))
    return center, precision, max(scale * radius, covering)
