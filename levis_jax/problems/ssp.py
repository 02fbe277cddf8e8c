"""A stochastic shortest path problem: what a learner may see, and the true kernel that it may not."""

import dataclasses
from typing import Any

import jax
import numpy as np

from levis_jax.limits import require_memory
from levis_jax.problems import graph, inputs, schema
from levis_jax.problems.coherence import difference, require_coherent, require_model
from levis_jax.problems.fitting import nearest_theta, true_kernel
from levis_jax.problems.frame import cost_table, mean_costs, transition_costs
from levis_jax.problems.model import Model
from levis_jax.problems.names import Names


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class SSP:
    """A problem on the host, in read-only NumPy arrays. Build one with a `from_*` function.

    Each row of the successor lists ascends and sums to 1. Its padding comes last, has probability 0 and
    repeats the last successor. Goals and unavailable actions stay where they are.
    """

    model: Model
    successor: np.ndarray  # [S, A, M] int32
    probability: np.ndarray  # [S, A, M]
    start: np.ndarray  # [S], a distribution
    parameter: np.ndarray | None  # [d]; None for tabular features, whose θ* is the kernel
    goal_features: np.ndarray | None = None  # [any, d], goals' features that shaped a derived valid set
    fit_error: float | None = None  # the misfit, if `parameter` was fitted to the true kernel
    transition_cost: np.ndarray | None = None  # [S, A, M], if a step's cost depends on its successor
    bernoulli_scale: float | None = None  # if a step costs either this or 0
    hidden_cost: np.ndarray | None = None  # [S, A], the mean costs, if the model hides them
    dead_ends: np.ndarray | None = None  # [any], the model lists them as goals, unless they have a price
    discount: float | None = None  # γ, of a problem that was discounted
    reward_offset: float | None = None  # and the reward that costs nothing: cost = reward_offset - reward
    state_names: np.ndarray | None = None  # [S] text
    action_names: np.ndarray | None = None  # [A] text
    grid_cells: np.ndarray | None = None  # [S, 2], each state's row and column on a map, or -1, for drawing

    def __post_init__(self) -> None:
        require_coherent(self)
        for leaf in jax.tree.leaves([getattr(self, field.name) for field in dataclasses.fields(self)]):
            if isinstance(leaf, np.ndarray):
                leaf.setflags(write=False)

    def __repr__(self) -> str:
        model = self.model
        misfit = f", misfit={self.misfit:.3g}" if self.misfit else ""
        return (
            f"SSP(states={model.states}, actions={model.actions}, d={model.dimension}, "
            f"features={type(model.features).__name__}, valid={type(model.valid).__name__}{misfit})"
        )

    @property
    def misfit(self) -> float:
        """The largest total variation between the true kernel and the nearest θ's. 0 if the model fits."""
        return self.fit_error or 0.0

    @property
    def cost(self) -> np.ndarray:
        """[S, A], the mean cost of a step, whether or not the model shows it."""
        return self.model.cost if self.hidden_cost is None else self.hidden_cost

    @property
    def theta(self) -> np.ndarray:
        """θ* as [d], or with a misfit the nearest θ. For tabular features it is the kernel, built anew."""
        return self.kernel().ravel() if self.parameter is None else self.parameter

    def kernel(self) -> np.ndarray:
        """The true kernel as a dense [S, A, S']."""
        states, actions = self.model.cost.shape
        what = f"The dense kernel of {states:,} states and {actions:,} actions"
        require_memory(8 * states**2 * actions, what)
        return graph.pair_matrix(self.successor, self.probability).toarray().reshape(states, actions, states)

    def with_cost(self, cost: Any) -> "SSP":
        """The same problem with another cost: [S, A], [S], [S, A, S'] to be averaged, or one number."""
        self._require_plain_costs("with_cost")
        if (cost := inputs.floats("cost", cost)).ndim == 3:
            cost = mean_costs(cost, self.successor, self.probability, self._acting)
        model = self.model.replace(cost=cost_table(cost, self._acting, self._names))
        return dataclasses.replace(self, model=model, reward_offset=None)

    def to_return(self, value: Any) -> Any:
        """The discounted return that an expected cost stands for: a number, or an array such as `value[:-1]`.

        Regret needs no conversion. The exit is no state of the discounted problem, so leave its entry out.
        """
        if self.discount is None or self.reward_offset is None:
            raise ValueError(
                "This problem has no returns: it was not discounted, or its costs were replaced."
            )
        return self.reward_offset / (1 - self.discount) - inputs.floats("value", value)

    def with_transition_cost(self, cost: Any) -> "SSP":
        """Steps cost cost[s, a, s'], or cost(s, a, s') for a function of arrays. The model has the means."""
        self._require_plain_costs("with_transition_cost")
        paid = transition_costs(cost, self.successor, self._acting)
        model = self.model.replace(cost=np.sum(self.probability * paid, axis=2))
        return dataclasses.replace(self, model=model, transition_cost=paid, reward_offset=None)

    def with_bernoulli_cost(self, scale: float = 1.0) -> "SSP":
        """Each step costs `scale` or 0, at random and with the same mean as before."""
        return dataclasses.replace(self, bernoulli_scale=inputs.number("scale", scale))

    def with_hidden_cost(self, bound: float | None = None) -> "SSP":
        """A learner is told only a bound on a step's cost, which is by default the largest."""
        model = self.model.with_hidden_cost(self.outcomes()[2].max() if bound is None else bound)
        return dataclasses.replace(self, model=model, hidden_cost=self.cost)

    def with_theta(self, theta: Any) -> "SSP":
        """The same model with another θ*, theta[d]. For tabular features it can be a kernel[S, A, S']."""
        if self.transition_cost is not None:
            raise ValueError("Another θ changes the mean costs. Call with_theta before with_transition_cost.")
        successor, probability, parameter = true_kernel(self.model, theta)
        if self.dead_ends is not None:
            both = (successor, probability), (self.successor, self.probability)
            aside = self.dead_ends[self.model.goal[self.dead_ends]]
            new, old = (np.sum(chance, axis=2, where=np.isin(to, aside)) for to, chance in both)
            if not np.allclose(new, old, rtol=1e-9, atol=0):
                raise ValueError(
                    "This θ changes the risk of a dead end. Build its problem with a constructor."
                )
        if not np.array_equal(successor, self.successor):
            # Assumption 3.2 holds exactly when every state has a path to a goal.
            chain = graph.policy_chain(graph.pair_matrix(successor, probability), self._acting)
            if (trapped := np.flatnonzero(~graph.reaches(chain, self.model.goal))).size:
                raise ValueError(
                    f"no proper policy exists: states {inputs.listing(trapped)} are trapped, and cannot "
                    "reach the goal under any policy"
                )
        changes: dict[str, Any] = {"successor": successor, "probability": probability, "parameter": parameter}
        return dataclasses.replace(self, **changes, fit_error=None)

    def with_model(self, model: Model) -> "SSP":
        """The same true kernel, seen through features that may not fit it. `misfit` says by how much."""
        require_model(model)
        if part := difference(self.model, model, features=False):
            raise ValueError(f"The problem and the model have different {part}. Only features may differ.")
        kernel = graph.pair_matrix(self.successor, self.probability)
        theta, error = (None, None) if model.tabular else nearest_theta(model, kernel)
        return dataclasses.replace(self, model=model, parameter=theta, fit_error=error, goal_features=None)

    def outcomes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The successor, the probability and the cost of each way that a step can go. All are [S, A, any]."""
        paid = self.cost[..., None] if self.transition_cost is None else self.transition_cost
        paid, scale = np.broadcast_to(paid, self.successor.shape), self.bernoulli_scale
        if not scale:
            return self.successor, self.probability, paid
        chance = self.probability[..., None] * np.stack([1 - paid / scale, paid / scale], axis=-1)
        chance = chance.reshape(*self.cost.shape, -1)
        return np.repeat(self.successor, 2, axis=2), chance, np.resize([0.0, scale], chance.shape)

    @property
    def _acting(self) -> np.ndarray:
        return self.model.available & ~self.model.goal[:, None]

    @property
    def _names(self) -> Names:
        return Names(self.state_names, self.action_names)

    def _timed(self) -> "SSP":
        """With a known cost of 1 for every step."""
        model = self.model.replace(cost=self._acting.astype(float), cost_bound=None)
        plain: dict[str, Any] = dict.fromkeys(("transition_cost", "bernoulli_scale", "hidden_cost"))
        return dataclasses.replace(self, model=model, **plain, reward_offset=None)

    def _require_plain_costs(self, method: str) -> None:
        if any(part is not None for part in (self.transition_cost, self.bernoulli_scale, self.hidden_cost)):
            raise ValueError(f"The costs are already random or hidden. Call {method} before that.")

    def fingerprint(self) -> str:
        """A SHA-256 of the content, in hexadecimal.

        A derived `Polytope` is represented by the features that define it, because its own bits depend
        on the machine's linear algebra.
        """
        return schema.fingerprint(self)


def require_problem(ssp: Any) -> None:
    if not isinstance(ssp, SSP):
        fault = f"Expected a fixed problem, such as from_features gives, and got {type(ssp).__name__}."
        hint = "Pass the problem itself: its `.model` lacks the true kernel."
        raise ValueError(f"{fault} {hint}" if isinstance(ssp, Model) else fault)


def zero_cost_cycle(ssp: SSP) -> np.ndarray:
    """The live states from which some policy avoids the goal for ever at no cost. Empty if there are none."""
    require_problem(ssp)
    return cycle_within(ssp, ssp.cost == 0)


def cycle_within(ssp: SSP, pairs: np.ndarray) -> np.ndarray:
    """The live states from which a policy that keeps to pairs[S, A] can avoid the goal for ever."""
    allowed = ssp._acting & pairs
    if not allowed.any():
        return np.zeros(0, np.intp)
    return graph.closed_states(graph.pair_matrix(ssp.successor, ssp.probability), allowed)
