"""Learners, and the parts that they are built from. docs/own_learners.md shows how to write one."""

from levis_jax._numerics.frozen import static
from levis_jax.learners.fixed import FixedPolicy, UniformRandom
from levis_jax.learners.linear.assembled import Assembled, DoublingRule, LeverageRule, Parts
from levis_jax.learners.linear.confidence import BernsteinSet, ConfidenceSet, HomeSet, MixtureSet, RidgeSet
from levis_jax.learners.linear.heuristics import AnytimeLevis, Greedy, LinearPosteriorSampling
from levis_jax.learners.linear.levis import BernsteinLevis, HomeLevis, Levis, LikelihoodLevis, TightLevis
from levis_jax.learners.linear.likelihood import LikelihoodSet
from levis_jax.learners.linear.planners import EviPlanner, GuardedPlanner, SamplingPlanner
from levis_jax.learners.linear.radii import Evidence, bernstein_radius, determinant_radius, paper_radius
from levis_jax.learners.linear.regression import Design, Regression, RegressionStack
from levis_jax.learners.protocol import Declaration, Epoch, Learner, Trigger, Visits, count_type
from levis_jax.learners.restarts import Restarted
from levis_jax.learners.stepwise import StepLearner
from levis_jax.learners.tabular.baselines import BernsteinSsp, EbSsp, UcSsp
from levis_jax.learners.tabular.betting import Betting
from levis_jax.learners.tabular.o_reps import OReps
from levis_jax.learners.tabular.posterior import PosteriorSampling
from levis_jax.learners.tabular.q_learning import QLearning
from levis_jax.learners.tabular.real_time import RealTimeBetting, ViSsp
from levis_jax.learners.triggers import AnyOf, Doubling, Leverage, VisitLimit
from levis_jax.planning.points import nearest_valid, sample
from levis_jax.planning.tolerances import greedy_policy

# The names that a study's spec can use.
BUILT_IN: dict[str, type[Learner]] = {
    "levis": Levis,
    "tight_levis": TightLevis,
    "bernstein_levis": BernsteinLevis,
    "home_levis": HomeLevis,
    "likelihood_levis": LikelihoodLevis,
    "anytime_levis": AnytimeLevis,
    "betting": Betting,
    "real_time_betting": RealTimeBetting,
    "q_learning": QLearning,
    "eb_ssp": EbSsp,
    "bernstein_ssp": BernsteinSsp,
    "uc_ssp": UcSsp,
    "vi_ssp": ViSsp,
    "o_reps": OReps,
    "greedy": Greedy,
    "linear_posterior_sampling": LinearPosteriorSampling,
    "posterior_sampling": PosteriorSampling,
    "uniform_random": UniformRandom,
    "fixed_policy": FixedPolicy,
}

__all__ = [
    "BUILT_IN",
    "AnyOf",
    "AnytimeLevis",
    "Assembled",
    "BernsteinLevis",
    "BernsteinSet",
    "BernsteinSsp",
    "Betting",
    "ConfidenceSet",
    "Declaration",
    "Design",
    "Doubling",
    "DoublingRule",
    "EbSsp",
    "Epoch",
    "EviPlanner",
    "Evidence",
    "FixedPolicy",
    "Greedy",
    "GuardedPlanner",
    "HomeLevis",
    "HomeSet",
    "Learner",
    "Leverage",
    "LeverageRule",
    "Levis",
    "LikelihoodLevis",
    "LikelihoodSet",
    "LinearPosteriorSampling",
    "MixtureSet",
    "OReps",
    "Parts",
    "PosteriorSampling",
    "QLearning",
    "RealTimeBetting",
    "Regression",
    "RegressionStack",
    "Restarted",
    "RidgeSet",
    "SamplingPlanner",
    "StepLearner",
    "TightLevis",
    "Trigger",
    "UcSsp",
    "UniformRandom",
    "ViSsp",
    "VisitLimit",
    "Visits",
    "bernstein_radius",
    "count_type",
    "determinant_radius",
    "greedy_policy",
    "nearest_valid",
    "paper_radius",
    "sample",
    "static",
]
