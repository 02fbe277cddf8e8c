"""Questions about a kernel that depend only on which transitions are possible."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import dijkstra


def pair_matrix(successor: np.ndarray, probability: np.ndarray) -> sp.csr_array:
    """Successor lists [S, A, M] as a matrix [S·A, S'] without stored zeros."""
    states, actions, _ = successor.shape
    possible = probability > 0
    ends = np.concatenate([[0], np.cumsum(possible.sum(axis=2))])
    return sp.csr_array((probability[possible], successor[possible], ends), shape=(states * actions, states))


def policy_chain(kernel: sp.csr_array, weight: np.ndarray) -> sp.csr_array:
    """The chain [S, S'] that takes each action of kernel[S·A, S'] with weight[S, A]."""
    state, action = np.nonzero(weight)
    index = (state, state * weight.shape[1] + action)
    return sp.csr_array((weight[state, action].astype(float), index), shape=kernel.shape[::-1]) @ kernel


def hops(chain: sp.csr_array, target: np.ndarray) -> np.ndarray:
    """[S], the fewest steps in which chain[S, S'] can enter target[S]. Infinite where it cannot."""
    if not target.any():
        return np.full(len(target), np.inf)
    back = sp.csr_array(chain.T)
    # Older SciPy takes only 32-bit indices.
    back.indices, back.indptr = back.indices.astype(np.int32), back.indptr.astype(np.int32)
    return dijkstra(back, indices=np.flatnonzero(target), unweighted=True, min_only=True)


def reaches(chain: sp.csr_array, target: np.ndarray) -> np.ndarray:
    """[S] bool, the states from which chain[S, S'] can enter target[S]."""
    return np.isfinite(hops(chain, target))


def closed_states(kernel: sp.csr_array, allowed: np.ndarray) -> np.ndarray:
    """The largest set of states that a policy using only allowed[S, A] can stay in for ever."""
    states, actions = allowed.shape
    usable = allowed.copy()
    entering = sp.csc_array(kernel)
    lost = np.flatnonzero(~usable.any(axis=1))
    for _ in range(states):  # each round loses at least one state
        if not lost.size:
            break
        pairs = entering[:, lost].indices
        pairs = pairs[usable.flat[pairs]]
        usable.flat[pairs] = False
        touched = np.unique(pairs // actions)
        lost = touched[~usable[touched].any(axis=1)]
    return np.flatnonzero(usable.any(axis=1))
