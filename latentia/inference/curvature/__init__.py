"""The log-likelihood's gradient and Hessian in unconstrained coordinates, for standard errors and for NUTS."""
