"""Each peer behind one interface, in float64, with its priors and floors turned off.

`fit(steps)` runs EM from the case's start and returns the means, or the symbols' probabilities. `decode()` and
`posterior()` then predict on the same data.
"""

import hmmlearn.hmm
import numpy as np
import sklearn.mixture
import torch
from pomegranate.distributions import Categorical, Normal
from pomegranate.gmm import GeneralMixtureModel
from pomegranate.hmm import DenseHMM

torch.set_default_dtype(torch.float64)


class ScikitLearn:
    name = "scikit-learn"

    def __init__(self, case):
        self.case = case

    def fit(self, steps):
        case, kind = self.case, self.case.workload.emission
        start = {"weights_init": case.weights, "means_init": case.emissions, "precisions_init": case.covariances}
        self.model = sklearn.mixture.GaussianMixture(
            case.workload.K,
            covariance_type=kind,
            tol=0,
            reg_covar=0,
            max_iter=steps,
            init_params="random_from_data",
            **start,
        )
        return self.model.fit(case.X).means_

    def decode(self):
        return self.model.predict(self.case.X)

    def compute_posterior(self):
        return self.model.predict_proba(self.case.X)

    def run_from_default_start(self, seed, tol, steps=300):
        """The log-likelihood at each step from the peer's own start."""
        workload, rows = self.case.workload, len(self.case.X)
        model = sklearn.mixture.GaussianMixture(
            workload.K, covariance_type=workload.emission, tol=tol / rows, max_iter=steps, random_state=seed
        )
        return rows * np.array(model.fit(self.case.X).lower_bounds_)


class Hmmlearn:
    name = "hmmlearn"

    def __init__(self, case):
        self.case = case

    def _build_model(self, **options):
        workload = self.case.workload
        options |= {"n_components": workload.K, "implementation": "scaling"}
        if workload.emission == "categorical":
            return hmmlearn.hmm.CategoricalHMM(n_features=workload.D, **options)
        return hmmlearn.hmm.GaussianHMM(covariance_type=workload.emission, covars_prior=0, **options)

    def fit(self, steps):
        case = self.case
        self.model = model = self._build_model(n_iter=steps, tol=-np.inf, init_params="")
        model.startprob_, model.transmat_ = case.weights, case.transitions
        if case.covariances is None:
            model.emissionprob_ = case.emissions
            return model.fit(case.X, case.lengths).emissionprob_
        model.means_, model.covars_ = case.emissions, case.covariances
        return model.fit(case.X, case.lengths).means_

    def decode(self):
        return self.model.predict(self.case.X, self.case.lengths)

    def compute_posterior(self):
        return self.model.predict_proba(self.case.X, self.case.lengths)

    def run_from_default_start(self, seed, tol, steps=300):
        model = self._build_model(n_iter=steps, tol=tol, random_state=seed)
        return np.array(model.fit(self.case.X, self.case.lengths).monitor_.history)


class Pomegranate:
    """Its HMM also learns where sequences end, so only its first step is the same as the others'."""

    name = "pomegranate"

    def __init__(self, case):
        self.case, self.same_model = case, case.lengths is None
        X = torch.from_numpy(case.X)
        if case.lengths is None:
            self.batches = [X]
        elif len(set(case.lengths)) == 1:
            self.batches = [X.reshape(len(case.lengths), -1, X.shape[1])]
        else:
            self.batches = [sequence[None] for sequence in X.split(case.lengths.tolist())]

    def fit(self, steps):
        case, tensor = self.case, torch.tensor
        if case.covariances is None:
            parts = [Categorical(tensor(p[None]), check_data=False) for p in case.emissions]
        else:
            pairs = zip(case.emissions, case.covariances, strict=True)
            parts = [Normal(tensor(m), tensor(c), case.workload.emission, check_data=False) for m, c in pairs]
        if case.lengths is None:
            self.model = GeneralMixtureModel(parts, tensor(case.weights), check_data=False)
        else:
            even = tensor(case.weights)
            self.model = DenseHMM(parts, tensor(case.transitions), even, even, check_data=False)
        for _ in range(steps):
            for batch in self.batches:
                self.model.summarize(batch)
            self.model.from_summaries()
        return np.array([part.probs[0] if case.covariances is None else part.means for part in parts])

    def decode(self):
        decode = self.model.predict if self.case.lengths is None else self.model.viterbi
        return np.concatenate([decode(batch).ravel() for batch in self.batches])

    def compute_posterior(self):
        return [self.model.predict_proba(batch) for batch in self.batches]


def list_peers(workload):
    """Return the classes of the peers that can fit `workload` in this process, the reference implementation first."""
    return [Hmmlearn if workload.lengths else ScikitLearn, Pomegranate]
