"""Compiled E-steps, one for each latent structure. Read points.py first, then chain.py.

Shapes in this package: N rows, K joint states, and a factor's C columns, V codes and F features, as in
`inference/problem.py`. A block has B rows, padded to a multiple of 32. A chain has J states.
"""

from latentia.inference.engines.fast.chain import ChainEngine
from latentia.inference.engines.fast.points import PointsEngine
from latentia.inference.problem import Problem

__all__ = ["ChainEngine", "PointsEngine", "engine", "unsupported"]


def get_unsupported_reason(problem: Problem) -> str | None:
    """Return why the fast engine cannot run `problem`, or None if it can."""
    if problem.structure in ("points", "chain"):
        return None
    return f"the fast engine supports the points and chain structures, not {problem.structure}"


def build_engine(problem: Problem) -> PointsEngine | ChainEngine:
    """Return the fast engine for the structure of `problem`."""
    if reason := get_unsupported_reason(problem):
        raise ValueError(reason)
    return PointsEngine(problem) if problem.chain is None else ChainEngine(problem, problem.chain)
