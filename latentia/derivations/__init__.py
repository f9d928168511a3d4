"""A `Program` in, a list of verifiable steps out. In reading order:

program        the model: its variables and the factors of its joint density
steps          a step, and the builder that collects steps
bound          the ELBO, and why EM never lowers the likelihood
likelihood     the complete-data and the marginal likelihood
expectation    the E-step and Q; `recursions` has the forward-backward and Viterbi algorithms
statistics     Q in terms of expected sufficient statistics, which `decomposition` finds
maximisation   the M-step
em             these parts in sequence
methods        MAP, variational Bayes and Gibbs sampling, from `conjugacy` and `moments`
legend         the table of symbols
"""
