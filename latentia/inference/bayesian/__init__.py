"""Posteriors over the parameters. Start with gibbs.py. MAP and variational Bayes are EM with another plan."""
