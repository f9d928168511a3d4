"""dynamax as a peer, in an environment of its own: `python dynamax_peer.py WORKLOAD` writes its pickled timings."""

import pickle
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from dynamax import hidden_markov_model as dynamax
from measurement import measure_implementation
from workloads import FITS, STEPS, generate_case

jax.config.update("jax_enable_x64", True)


class Dynamax:
    """Its smoother and its Viterbi, with the emissions and the M-step in JAX, compiled before they are timed.

    Its own HMM classes are slower: the categorical one makes an array of steps × states × symbols.
    """

    name = "dynamax"

    def __init__(self, case):
        self.start = jax.tree.map(jnp.asarray, (case.weights, case.transitions, case.emissions, case.covariances))
        self.X = jnp.asarray(case.X.reshape(len(case.lengths), -1, case.X.shape[1]))

    @staticmethod
    @partial(jax.jit, static_argnums=0)
    def _run_inference(method, params, X):
        start, A, emissions, covariances = params
        if covariances is None:
            log_b = jnp.log(emissions).T[X[..., 0]]
        else:
            if covariances.ndim == 2:
                log_b = jax.scipy.stats.norm.logpdf(X[..., None, :], emissions, jnp.sqrt(covariances)).sum(-1)
            else:
                whiten = jnp.linalg.inv(jnp.linalg.cholesky(covariances))
                z = jnp.einsum("kij,stj->stki", whiten, X) - jnp.einsum("kij,kj->ki", whiten, emissions)
                log_b = jax.scipy.stats.norm.logpdf(z).sum(-1) + jnp.linalg.slogdet(whiten)[1]
        return jax.vmap(partial(method, start, A))(log_b)

    @staticmethod
    def _smooth_states(*arguments):
        return dynamax.hmm_two_filter_smoother(*arguments).smoothed_probs  # the compiler drops the rest

    @staticmethod
    @jax.jit
    def _step(params, X):
        posterior = Dynamax._run_inference(dynamax.hmm_two_filter_smoother, params, X)
        flows, r, x = (
            posterior.trans_probs.sum(0),
            posterior.smoothed_probs.reshape(-1, len(params[0])),
            X.reshape(-1, X.shape[-1]),
        )
        chain, r = (posterior.initial_probs.mean(0), flows / flows.sum(1, keepdims=True)), r / r.sum(0)
        if params[3] is None:
            return *chain, jax.ops.segment_sum(r, x[:, 0], params[2].shape[1]).T, None
        means = r.T @ x
        if params[3].ndim == 2:
            return *chain, means, r.T @ x**2 - means**2
        return *chain, means, jnp.einsum("nk,ni,nj->kij", r, x, x) - means[:, :, None] * means[:, None]

    def fit(self, steps):
        self.params = self.start
        for _ in range(steps):
            self.params = self._step(self.params, self.X)
        return np.asarray(jax.block_until_ready(self.params)[2])

    def decode(self):
        return np.asarray(self._run_inference(dynamax.hmm_posterior_mode, self.params, self.X)).ravel()

    def compute_posterior(self):
        return self._run_inference(self._smooth_states, self.params, self.X).block_until_ready()


if __name__ == "__main__":
    pickle.dump(measure_implementation(Dynamax(generate_case((STEPS | FITS)[sys.argv[1]]))), sys.stdout.buffer)
