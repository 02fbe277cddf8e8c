"""Problems drawn from a seed. Each starts in state 0, and its last state is the goal."""

import numpy as np
import scipy.sparse as sp

from levis_jax._host.scalars import check_choice
from levis_jax.limits import require_memory
from levis_jax.problems import SSP, from_factors, from_features, from_kernels, inputs
from levis_jax.problems.entries import FEATURE_BYTES, KERNEL_BYTES


def random_mixture(
    *, states: int = 20, actions: int = 4, d: int = 8, seed: int = 0, valid: str = "simplex"
) -> SSP:
    """A mixture of d dense kernels with Dirichlet(1/2) rows, and costs uniform on [0.1, 1].

    Args:
        states, actions: S, with the goal, and A.
        seed: of the random draws that make the problem.
        valid: "simplex" for the simplex of weights, or "paper" for the larger polytope of all valid θ.

    Raises:
        ValueError: a number is out of range, or the problem is past the memory limit.
    """
    states, actions, rng = _common(states, actions, seed)
    d = inputs.count("d", d, 1)
    check_choice("valid", valid, ("simplex", "paper"))
    what = f"A dense mixture of {states:,} states (see `sparse_mixture`)"
    require_memory(FEATURE_BYTES * d * states**2 * actions, what)
    kernels = rng.dirichlet(np.full(states, 0.5), (d, states, actions))
    kernels[:, -1] = np.arange(states) == states - 1
    weights, cost = rng.dirichlet(np.ones(d)), rng.uniform(0.1, 1.0, (states, actions))
    if valid == "paper":
        return from_features(np.moveaxis(kernels, 0, -1), weights, cost)
    return from_kernels(kernels, weights, cost)


def sparse_mixture(
    *,
    states: int = 1000,
    actions: int = 4,
    d: int = 4,
    seed: int = 0,
    successors: int = 4,
    exit_probability: float = 0.1,
) -> SSP:
    """A mixture of d kernels over one random graph, with costs uniform on [0.1, 1].

    Each state and action leads to the goal or to one of at most `successors` states. Each kernel draws
    its chance of the goal uniformly around `exit_probability`, so B* hardly grows with the size.

    Args:
        states, actions: S, with the goal, and A.
        seed: of the random draws that make the problem.

    Raises:
        ValueError: a number is out of range, or the problem is past the memory limit.
    """
    states, actions, rng = _common(states, actions, seed)
    d = inputs.count("d", d, 1)
    successors = inputs.count("successors", successors, 1)
    exit_probability = inputs.number("exit_probability", exit_probability, most=0.5)
    pairs, width = (states - 1) * actions, successors + 1
    require_memory(KERNEL_BYTES * d * pairs * width, f"A sparse mixture of {states:,} states")
    target = np.column_stack([rng.integers(states - 1, size=(pairs, successors)), np.full(pairs, states - 1)])
    index = (np.repeat(np.arange(pairs), width), target.ravel())
    kernels = []
    for _ in range(d):
        leaves = rng.uniform(0, 2 * exit_probability, (pairs, 1))
        rows = np.hstack([(1 - leaves) * rng.dirichlet(np.ones(successors), pairs), leaves])
        kernels.append(sp.csr_array((rows.ravel(), index), shape=(states * actions, states)))
    return from_kernels(kernels, rng.dirichlet(np.ones(d)), rng.uniform(0.1, 1.0, (states, actions)))


def base_models(
    *, states: int = 6, actions: int = 3, models: int = 2, contexts: int = 2, seed: int = 0
) -> SSP:
    """Example A.2 with d = models·contexts, at cost 1 a step.

    In each state one action is poor under every base model. Each of the others suits one model, under
    which it reaches the goal three times as often as under the rest.

    Args:
        states, actions: S, with the goal, and A.
        models, contexts: m and d'.
        seed: of the random draws that make the problem.

    Raises:
        ValueError: a number is out of range, or the problem is past the memory limit.
    """
    states, actions, rng = _common(states, actions, seed)
    models, contexts = inputs.count("models", models, 1), inputs.count("contexts", contexts, 1)
    require_memory(KERNEL_BYTES * models * states**2 * actions, f"{models} dense base models")
    role = rng.permuted(np.tile(np.arange(actions), (states, 1)), axis=1)
    suited = role % models == np.arange(models)[:, None, None]
    leaves = np.where(role == actions - 1, 0.02, np.where(suited, 0.45, 0.15))[..., None]
    moves = rng.dirichlet(np.ones(states - 1), (models, states, actions))
    kernels = np.concatenate([(1 - leaves) * moves, leaves], axis=-1)
    kernels[:, -1] = np.arange(states) == states - 1
    psi = rng.dirichlet(np.full(contexts, 0.5), (states, actions))
    return from_kernels(kernels, rng.dirichlet(np.ones(models), contexts).T, 1.0, psi=psi)


def factored(*, states: int = 7, actions: int = 3, rank: int = 2, seed: int = 0) -> SSP:
    """Example A.3 with d = rank². In each state one action costs 1, and the others from 0.5 to 0.55.

    ψ₂ holds `rank` distributions, each over its own share of the states, whose chances of the goal run
    from 0.05 to 0.25. ψ₁(s, a) and the rows of the unknown matrix are distributions over them.

    Args:
        states, actions: S, with the goal, and A.
        rank: below the number of states.
        seed: of the random draws that make the problem.

    Raises:
        ValueError: a number is out of range, or the problem is past the memory limit.
    """
    states, actions, rng = _common(states, actions, seed)
    rank = inputs.count("rank", rank, 2)
    if rank >= states:
        raise ValueError(f"rank must be below the number of states, {states}, not {rank}")
    require_memory(KERNEL_BYTES * states**2 * actions, f"A factored problem of {states:,} states")
    leaves = np.linspace(0.05, 0.25, rank)
    own = np.arange(states - 1)[:, None] % rank == np.arange(rank)
    moves = rng.uniform(0.5, 1.0, (states - 1, 1)) * own
    psi2 = np.vstack([moves / moves.sum(axis=0) * (1 - leaves), leaves])
    psi1 = rng.dirichlet(np.full(rank, 0.5), (states, actions))
    psi1[-1] = 0.0
    matrix = 0.6 * np.eye(rank) + 0.4 * rng.dirichlet(np.full(rank, 4.0), rank)
    cost = rng.permuted(np.tile(np.append(np.linspace(0.5, 0.55, actions - 1), 1.0), (states, 1)), axis=1)
    return from_factors(psi1, matrix, psi2, cost)


def _common(states: int, actions: int, seed: int) -> tuple[int, int, np.random.Generator]:
    """Check the arguments that every problem here takes."""
    rng = np.random.default_rng(inputs.count("seed", seed, 0))
    return inputs.count("states", states, 2), inputs.count("actions", actions, 1), rng
