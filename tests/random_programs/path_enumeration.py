"""One EM step of a `Specification`, by listing every assignment of its latents. It uses NumPy and SciPy alone."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from scipy import special, stats


class TableLookup(NamedTuple):
    """One site at one step of one sequence. Each array has one entry per assignment."""

    family: str
    table: str
    index: tuple[np.ndarray, ...]
    scale_index: tuple[np.ndarray, ...]
    value: np.ndarray


def list_lookups(specification, sequence):
    length = specification.lengths[sequence]
    keys = [(site.name, step) for step in range(length) for site in specification.sites if site.is_latent]
    assignments = np.indices([specification.sizes[name] for name, _ in keys]).reshape(len(keys), -1)
    zeros = np.zeros_like(assignments[0])
    values = dict(zip(keys, assignments, strict=True))
    values |= {("code", step): zeros + specification.codes[sequence, step] for step in range(length)}
    for step in range(length):
        for site in specification.sites:
            if site.is_latent:
                value = values[site.name, step]
            elif specification.is_observed[site.name][sequence, step] and step != specification.masked_step:
                value = np.array([specification.observations[site.name][sequence, step]]).repeat(len(zeros), 0)
            else:
                continue
            is_start = site.start_table and step == 0
            index, scale_index = (
                tuple(values.get((name, step - lag), zeros) for name, lag in parents)
                for parents in (() if is_start else site.parents, site.scale_parents)
            )
            # The leading index selects along a dummy axis, so that a table without parents needs no special case.
            table = site.start_table if is_start else site.table
            yield TableLookup(site.family, table, (zeros, *index), (zeros, *scale_index), value)


def compute_log_density(lookup, params):
    entries = np.asarray(params[lookup.table])[None][lookup.index]
    match lookup.family:
        case "categorical":
            terms = special.xlogy(1, entries[np.arange(len(entries)), lookup.value])
        case "bernoulli":
            terms = special.xlogy(lookup.value, entries) + special.xlog1py(1 - lookup.value, -entries)
        case "poisson":
            terms = special.xlogy(lookup.value, entries) - entries - special.gammaln(lookup.value + 1)
        case _:
            scales = np.asarray(params[f"{lookup.table}_scale"])[None][lookup.scale_index]
            terms = stats.norm.logpdf(lookup.value, entries, scales)
    return terms.reshape(len(terms), -1).sum(1)


def compute_e_step(specification, params):
    """Return the log-likelihood, and each lookup with the weighted posterior of the assignments."""
    log_likelihood, weighted_lookups = 0.0, []
    for sequence in range(len(specification.lengths)):
        weight = 1 if specification.weights is None else specification.weights[sequence]
        lookups = list(list_lookups(specification, sequence))
        log_joint = sum(compute_log_density(lookup, params) for lookup in lookups)
        log_likelihood += weight * special.logsumexp(log_joint)
        posterior = weight * special.softmax(log_joint)
        weighted_lookups += [(lookup, posterior) for lookup in lookups]
    return log_likelihood, weighted_lookups


def compute_weighted_means(samples, default):
    """Average (index, value, weight) samples in each cell. A cell with no weight takes its `default`."""
    totals, counts = np.zeros((2, 1, *np.shape(default)))
    for index, value, weight in samples:
        weight = weight.reshape(-1, *[1] * (value.ndim - 1))
        np.add.at(totals, index, weight * value)
        np.add.at(counts, index, weight)
    return np.where(counts > 0, totals / np.where(counts > 0, counts, 1), default)[0]


def compute_em_step(specification, params):
    weighted_lookups = compute_e_step(specification, params)[1]
    samples, squared_residuals = defaultdict(list), defaultdict(list)
    for lookup, posterior in weighted_lookups:
        is_categorical = lookup.family == "categorical"
        value = np.eye(params[lookup.table].shape[-1])[lookup.value] if is_categorical else lookup.value
        samples[lookup.table].append((lookup.index, value, posterior))
    updated = params | {table: compute_weighted_means(samples[table], params[table]) for table in samples}
    for lookup, posterior in weighted_lookups:
        if lookup.family == "normal":
            residuals = lookup.value - np.asarray(updated[lookup.table])[None][lookup.index]
            squared_residuals[f"{lookup.table}_scale"].append((lookup.scale_index, residuals**2, posterior))
    for table, table_samples in squared_residuals.items():
        updated[table] = np.sqrt(compute_weighted_means(table_samples, params[table] ** 2))
    return updated
