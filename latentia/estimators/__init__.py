"""scikit-learn estimators over `latentia.fit`, with the names that scikit-learn and hmmlearn use."""

from latentia.estimators.hmm import GMMHMM, CategoricalHMM, GaussianHMM, MultinomialHMM, PoissonHMM
from latentia.estimators.mixture import BayesianGaussianMixture, GaussianMixture
from latentia.estimators.monitor import ConvergenceMonitor
from latentia.estimators.vhmm import VariationalCategoricalHMM, VariationalGaussianHMM

__all__ = [
    "GMMHMM",
    "BayesianGaussianMixture",
    "CategoricalHMM",
    "ConvergenceMonitor",
    "GaussianHMM",
    "GaussianMixture",
    "MultinomialHMM",
    "PoissonHMM",
    "VariationalCategoricalHMM",
    "VariationalGaussianHMM",
]
