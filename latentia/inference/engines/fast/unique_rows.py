"""Deduplication of categorical rows, so that a long symbol sequence computes each distinct likelihood once."""

import math
from dataclasses import replace

import numpy as np

from latentia.inference.engines.fast.sites import check_codes
from latentia.inference.problem import Problem
from latentia.runtime.array_types import Integers


def deduplicate_rows(problem: Problem) -> tuple[Problem, Integers] | None:
    """Return a problem with one row per combination of codes and label, and the index in it of each original row.

    Return None if rows differ in anything else, or if the combinations outnumber half of the rows.
    """
    if len(problem.latents) > 1 or problem.base is not None or any(f.features is not None for f in problem.factors):
        return None
    coded = [(f"the codes of {f.name}", f.codes, f.cells[2]) for f in problem.factors if f.codes is not None]
    if problem.labels is not None:
        coded.append(("labels", problem.labels[:, None], problem.state_count))
    radices = [code_count + 1 for _, codes, code_count in coded for _ in range(codes.shape[1])]
    combination_count = math.prod(radices)
    if not radices or 2 * combination_count > problem.row_count:
        return None
    for name, codes, code_count in coded:
        check_codes(name, codes, code_count)
    columns = [column for _, codes, _ in coded for column in codes.T]
    index = np.add(columns[0], 1, dtype=np.intp, casting="unsafe")
    for column, radix in zip(columns[1:], radices[1:], strict=True):
        index *= radix
        index += np.add(column, 1, dtype=np.intp, casting="unsafe")
    combinations = np.indices(radices).reshape(len(radices), combination_count).T - 1
    parts = iter(np.split(combinations, np.cumsum([codes.shape[1] for _, codes, _ in coded]), axis=1))
    factors = tuple(f if f.codes is None else replace(f, codes=next(parts)) for f in problem.factors)
    labels = None if problem.labels is None else next(parts)[:, 0]
    return replace(problem, row_count=combination_count, factors=factors, labels=labels), index
