"""The `monitor_` of an HMM."""

import sys
from collections import deque
from typing import Any


class ConvergenceMonitor:
    """A stopping rule on the last gain. Assign one, or a subclass, to `monitor_`, and it decides when `fit` stops.

    >>> monitor = ConvergenceMonitor(tol=0.5, n_iter=10, verbose=False)
    >>> for log_prob in -9.0, -5.0, -4.9:
    ...     monitor.report(log_prob)
    >>> monitor.converged
    True
    """

    def __init__(self, tol: float, n_iter: int, verbose: bool) -> None:
        self.tol, self.n_iter, self.verbose = tol, n_iter, verbose
        self._reset()

    def _reset(self) -> None:
        self.history, self.iter = deque[float](), 0

    def report(self, log_prob: float) -> None:
        """Record the objective before an M-step."""
        gain = log_prob - self.history[-1] if self.history else float("nan")
        self.history.append(log_prob)
        self.iter += 1
        if self.verbose:
            print(f"{self.iter:10d} {log_prob:16.8f} {gain:+16.8f}", file=sys.stderr)

    @property
    def converged(self) -> bool:
        """Whether the last gain is below `tol`. Reaching `n_iter` is not convergence."""
        return len(self.history) > 1 and self.history[-1] - self.history[-2] < self.tol


class FitMonitor:
    """The default `monitor_`: a view of an estimator's settings and last fit, under hmmlearn's names."""

    _estimator: Any

    def __init__(self, estimator: Any) -> None:
        vars(self)["_estimator"] = estimator

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in ("tol", "n_iter", "verbose"):
            raise AttributeError(f"monitor_.{name} is read-only")
        setattr(self._estimator, name, value)

    tol = property(lambda self: self._estimator.tol)
    verbose = property(lambda self: self._estimator.verbose)
    n_iter = property(lambda self: self._estimator._get_iteration_limit())
    iter = property(lambda self: getattr(self._estimator, "n_iter_", 0))
    converged = property(lambda self: getattr(self._estimator, "converged_", False))
    history = property(lambda self: deque(map(float, getattr(self._estimator, "history_", ())[:-1])))

    def __repr__(self) -> str:
        names = "converged", "iter", "n_iter", "tol", "history"
        return f"FitMonitor({', '.join(f'{name}={getattr(self, name)}' for name in names)})"
