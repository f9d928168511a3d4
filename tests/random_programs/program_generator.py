"""Seeded random Pyro programs, each with a specification from which `path_enumeration` computes its EM step.

Every site looks its parameters up in a table, by latents of this step or the previous one and by an observed code.
"""

from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from pyro.distributions import constraints
from pyro.ops.indexing import Vindex

CODE = ("code", 0)  # a parent is a name and a lag
CONSTRAINTS = {
    "categorical": constraints.simplex,
    "bernoulli": constraints.unit_interval,
    "poisson": constraints.positive,
    "normal": constraints.real,
}


@dataclass(frozen=True)
class SiteSpecification:
    name: str
    family: str
    table: str  # two sites with the same table are tied
    parents: tuple[tuple[str, int], ...]  # in the order of the table's axes
    is_latent: bool = False
    start_table: str = ""  # replaces `table` at step 0, where the previous latents otherwise count as 0
    scale_parents: tuple[tuple[str, int], ...] = ()  # of a normal's scale, whose table is f"{table}_scale"
    column_count: int = 0  # 0 for a scalar observation
    missing: str = ""  # "mask" or "nan"
    indexing: str = "plain"  # "vindex", or "transposed" to swap the first two axes before indexing


@dataclass(frozen=True)
class ProgramSpecification:
    """Data arrays have the shape (sequences, steps, ...). Independent rows are sequences of one step."""

    layout: str  # "rows", "sequence" or "batch"
    sites: tuple[SiteSpecification, ...]
    sizes: dict[str, int]
    params: dict[str, np.ndarray]
    codes: np.ndarray
    lengths: np.ndarray
    weights: np.ndarray | None
    masked_step: int | None  # all of its sites are masked, and the next step still reads its latents
    observations: dict[str, np.ndarray]
    is_observed: dict[str, np.ndarray]


def generate_specification(seed):
    rng = np.random.default_rng(seed)
    layout = str(rng.choice(["rows", "sequence", "batch"]))
    latent_names = ["u", "v", "w"][: rng.choice([1, 2, 3], p=[0.3, 0.55, 0.15])]
    # Equal sizes hide a transposition from every shape check.
    has_equal_sizes = len(latent_names) == 3 or rng.random() < 0.5
    sizes = {name: 2 if has_equal_sizes else int(rng.integers(2, 4)) for name in (*latent_names, "code", "x", "y")}
    shape = {"rows": (20, 1), "sequence": (1, 7 if len(latent_names) == 1 else 5), "batch": (4, 4)}[layout]
    sites = generate_sites(rng, latent_names, sizes, is_chain=layout != "rows")
    is_padded = layout == "batch" and rng.random() < 0.6
    specification = ProgramSpecification(
        layout=layout,
        sites=sites,
        sizes=sizes,
        params=generate_params(rng, sites, sizes),
        codes=rng.permutation(np.arange(np.prod(shape)) % sizes["code"]).reshape(shape),
        lengths=rng.permutation([4, 3, 4, 1]) if is_padded else np.full(shape[0], shape[1]),
        weights=rng.uniform(0.5, 2, shape[0]) if layout != "sequence" and rng.random() < 0.2 else None,
        masked_step=2 if layout == "sequence" and rng.random() < 0.12 else None,
        observations={},
        is_observed={site.name: (rng.random(shape) < 0.8) | (not site.missing) for site in sites},
    )
    return replace(specification, observations=simulate_observations(rng, specification))


def generate_sites(rng, latent_names, sizes, is_chain):
    def choose_parents(required, optional):
        parents = [*required, *(parent for parent, probability in optional if rng.random() < probability)][:3]
        return tuple(parents[index] for index in rng.permutation(len(parents)))

    def choose_indexing(parents):
        return str(rng.choice(["plain", "vindex", "transposed"][: 2 + (len(parents) > 1)]))

    sites, has_start_tables = [], is_chain and rng.random() < 0.5
    for index, name in enumerate(latent_names):
        optional = [((other, 0), 0.5) for other in latent_names[:index]]
        optional += [((other, 1), 0.7 if other == name else 0.25) for other in latent_names[not index :] if is_chain]
        parents = choose_parents([(name, 1)] * (is_chain and not index), [*optional, (CODE, 0.15)])
        family = "bernoulli" if sizes[name] == 2 and rng.random() < 0.15 else "categorical"
        start_table = f"{name}_start" if has_start_tables else ""
        sites.append(
            SiteSpecification(
                name, family, f"{name}_table", parents, True, start_table, indexing=choose_indexing(parents)
            )
        )
    for name in ["x", "y"][: rng.integers(1, 3)]:
        optional = [((other, 0), 0.6) for other in latent_names[:-1]] + [(CODE, 0.2)]
        optional += [((latent_names[0], 1), 0.15)] * (is_chain and not has_start_tables)
        parents = choose_parents([(latent_names[-1], 0)], optional)
        family = str(rng.choice(list(CONSTRAINTS)))
        site = SiteSpecification(
            name,
            family,
            f"{name}_table",
            parents,
            scale_parents=tuple(parent for parent in parents[::-1] if parent != CODE and rng.random() < 0.5),
            column_count=int(rng.choice([0, 0, 2])) * (family != "categorical"),
            missing=str(rng.choice(["", "", "mask", "mask" if family == "categorical" else "nan"])),
            indexing=choose_indexing(parents),
        )
        sites.append(copy_tied_site(rng, site, sites[-1], sizes) if rng.random() < 0.4 else site)
    return tuple(sites)


def copy_tied_site(rng, site, other, sizes):
    """Return `site` with the table of `other`, and with its parents reversed if the table's shape allows it."""
    shape = [sizes[name] for name, _ in other.parents]
    if other.start_table or not other.parents or sizes[site.name] != sizes[other.name]:
        return site
    is_reversed = shape == shape[::-1] and rng.random() < 0.7
    renamed = dict(zip(other.parents, other.parents[:: -1 if is_reversed else 1], strict=True))
    return replace(
        other,
        name=site.name,
        is_latent=False,
        parents=tuple(renamed.values()),
        scale_parents=tuple(renamed[parent] for parent in other.scale_parents),
    )


def generate_params(rng, sites, sizes):
    params = {}
    for site in sites:
        columns = (site.column_count,) * bool(site.column_count)
        for table, parents in {site.table: site.parents, site.start_table: ()}.items():
            shape = (*(sizes[name] for name, _ in parents), *columns)
            if not table or table in params:
                continue
            if site.family == "categorical":
                mass = rng.uniform(0.2, 1, (*shape, sizes[site.name]))
                if parents and rng.random() < 0.3:
                    mass.flat[rng.integers(mass.size)] = 0
                params[table] = mass / mass.sum(-1, keepdims=True)
            else:
                low, high = {"bernoulli": (0.15, 0.85), "poisson": (1, 4), "normal": (-1, 1)}[site.family]
                params[table] = rng.uniform(low, high, shape)
            if site.family == "normal":
                params[f"{table}_scale"] = rng.uniform(1, 2, (*(sizes[n] for n, _ in site.scale_parents), *columns))
    return params


def simulate_observations(rng, specification):
    """Sample from the initial parameters, so that the zeros in the tables never make the data impossible."""
    sequence_count, step_count = specification.codes.shape
    values = {site.name: [] for site in specification.sites} | {"code": list(specification.codes.T)}
    for step in range(step_count):
        for site in specification.sites:
            table, parents = (site.start_table, ()) if site.start_table and not step else (site.table, site.parents)
            entries = specification.params[table][
                tuple(values[n][step - lag] if step >= lag else 0 for n, lag in parents)
            ]
            shape = (sequence_count, site.column_count)[: 1 + bool(site.column_count)]
            match site.family:
                case "categorical":
                    sample = (rng.random((sequence_count, 1)) > entries.cumsum(-1)).sum(-1)
                case "bernoulli":
                    sample = rng.binomial(1, entries, shape)
                case "poisson":
                    sample = rng.poisson(entries, shape)
                case _:
                    sample = rng.normal(entries, 1.5, shape)
            values[site.name].append(sample)
    return {site.name: np.stack(values[site.name], 1) for site in specification.sites if not site.is_latent}


def build_program(specification):
    """Return a Pyro program and its arguments."""
    layout = specification.layout

    def convert_data(array):
        return torch.tensor(array[:, 0] if layout == "rows" else array[0] if layout == "sequence" else array)

    def select_step(tensor, step):
        return tensor if layout == "rows" else tensor[step] if layout == "sequence" else tensor[:, step]

    def lookup_entry(site, table, parents, values):
        constraint = constraints.positive if table.endswith("_scale") else CONSTRAINTS[site.family]
        tensor = pyro.param(table, torch.tensor(specification.params[table]), constraint=constraint)
        key = tuple(values[parent] for parent in parents)
        if site.indexing == "transposed" and len(key) > 1:
            return tensor.transpose(0, 1)[(key[1], key[0], *key[2:])]
        if site.indexing == "vindex" and key:
            return Vindex(tensor)[(*key, *[slice(None)] * (tensor.dim() - len(key)))]
        return tensor[key] if key else tensor

    def build_distribution(site, step, values):
        table, parents = (site.start_table, ()) if site.start_table and not step else (site.table, site.parents)
        arguments = [lookup_entry(site, table, parents, values)]
        if site.family == "normal":
            arguments.append(lookup_entry(site, f"{table}_scale", site.scale_parents, values))
        return getattr(dist, site.family.capitalize())(*arguments).to_event(int(site.column_count > 0))

    def sample_step(step, values, observations, masks, codes):
        values[CODE] = select_step(codes, step)
        for site in specification.sites:
            name, distribution = site.name + f"_{step}" * (layout != "rows"), build_distribution(site, step, values)
            if site.is_latent:
                value = pyro.sample(name, distribution)
                values[site.name, 0] = value.long() if site.family == "bernoulli" else value
                continue
            with poutine.mask(mask=select_step(masks[site.name], step)) if site.missing == "mask" else nullcontext():
                pyro.sample(name, distribution, obs=select_step(observations[site.name], step))

    def model(observations, masks, codes, lengths, weights):
        values = {(site.name, 0): 0 for site in specification.sites if site.is_latent}
        with (
            nullcontext() if layout == "sequence" else pyro.plate("sequences", len(lengths)),
            nullcontext() if weights is None else poutine.scale(scale=weights),
        ):
            for step in pyro.markov(range(specification.codes.shape[1])):
                values = {(name, 1): value for (name, lag), value in values.items() if lag == 0}
                mask = step < lengths if np.ptp(specification.lengths) else None
                if specification.masked_step is not None:
                    mask = torch.tensor(step != specification.masked_step)
                with nullcontext() if mask is None else poutine.mask(mask=mask):
                    sample_step(step, values, observations, masks, codes)

    observations = {}
    for site in (site for site in specification.sites if not site.is_latent):
        array = specification.observations[site.name].astype(int if site.family == "categorical" else float)
        if site.missing == "nan":
            array[~specification.is_observed[site.name]] = np.nan
        observations[site.name] = convert_data(array)
    masks = {name: convert_data(array) for name, array in specification.is_observed.items()}
    weights = None if specification.weights is None else torch.tensor(specification.weights)
    return model, (observations, masks, convert_data(specification.codes), torch.tensor(specification.lengths), weights)
