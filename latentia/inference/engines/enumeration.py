"""Marginalise a program's discrete latents by Pyro's parallel enumeration.

The gradient of the log-likelihood with respect to an added log-factor (a probe) is the posterior of the latents that
index it. With the maximum in place of the sum, the same gradient is the indicator of the most probable values.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from pyro import poutine
from pyro.ops import packed
from pyro.ops.contract import contract_tensor_tree
from pyro.ops.rings import LogRing
from pyro.poutine.messenger import Messenger
from torch import Tensor

from latentia.errors import InputError
from latentia.lifting.execution import (
    Message,
    ProgramCall,
    SubstituteMessenger,
    compute_safe_log,
    compute_site_log_density,
    get_vectorised_plates,
    is_site,
    isolate_global_state,
    split_site_mask,
)
from latentia.lifting.tracing import ProgramTrace, SiteRecord

EnumeratedSites = Mapping[str, Message]
MAX_LIVE_LATENT_COUNT = 16
ENUMERATION_HINT = "index with Vindex and count dimensions from the right"


class ExactRing(LogRing):
    """Eliminates one latent at a time in log space. Pyro's own ring rescales each factor, which can underflow."""

    def __init__(self, hard: bool) -> None:
        super().__init__()
        self.hard = hard

    def sumproduct(self, terms: Sequence[Tensor], dims: Iterable[str]) -> Tensor:
        dims, buckets = set(dims), defaultdict(list)

        def add_to_bucket(term: Tensor) -> None:
            buckets[min(dims.intersection(term._pyro_dims), default="")].append(term)

        for term in terms:
            add_to_bucket(term)
        for dim in sorted(dims):  # Pyro names them in the order of their sites
            if dim in buckets:
                total = _add_packed(buckets.pop(dim))
                axis = total._pyro_dims.index(dim)
                reduced = total.max(axis).values if self.hard else compute_log_sum_exp(total, axis)
                reduced._pyro_dims = total._pyro_dims.replace(dim, "")
                add_to_bucket(reduced)
        return _add_packed(buckets[""])


def _add_packed(terms: Sequence[Tensor]) -> Tensor:
    aligned = packed.broadcast_all(*terms)
    total = sum(aligned[1:], aligned[0] + 0)
    total._pyro_dims = aligned[0]._pyro_dims
    return total


def compute_log_sum_exp(x: Tensor, axis: int) -> Tensor:
    maximum = x.detach().amax(axis, keepdim=True).nan_to_num(neginf=0.0)
    return compute_safe_log((x - maximum).exp().sum(axis)) + maximum.squeeze(axis)


class EnumerationMessenger(Messenger):
    """A Pyro handler that enumerates `latents`, and frees a latent's dimension once no later site reads it."""

    def __init__(self, latents: set[str], live: Mapping[str, frozenset[str]]) -> None:
        super().__init__()
        self.latents, self.live = latents, live

    def _pyro_sample(self, msg: Message) -> None:
        if msg["name"] in self.live:
            msg["value"] = None if msg["value"] is None else torch.as_tensor(msg["value"])
            scope = {"_markov_scope": dict.fromkeys(self.live[msg["name"]], 0), "_markov_depth": 0}
            msg["infer"] = scope | ({"enumerate": "parallel"} if msg["name"] in self.latents else {})


def get_value_indices(site: Message) -> Tensor:
    """Return the enumerated values of the latent `site` as zero-based integers."""
    return site["value"].argmax(-1) if site["fn"].event_dim else site["value"].long()


@dataclass(frozen=True)
class EnumeratedProgram:
    """A program call that can be executed with all its discrete latents enumerated."""

    call: ProgramCall
    trace: ProgramTrace
    extra_dependencies: Mapping[str, frozenset[str]] = frozendict()  # by site: the latents that its probe reads

    @cached_property
    def live_latents(self) -> dict[str, frozenset[str]]:
        """For each site, the earlier latents that it or a later site reads."""
        live, needed = {}, frozenset[str]()
        for record in reversed(self.trace.sites):
            live[record.name] = needed = (
                needed | record.latent_names | self.extra_dependencies.get(record.name, frozenset())
            ) - {record.name}
            if len(needed) > MAX_LIVE_LATENT_COUNT:
                raise InputError(
                    f"site {record.name!r}: Pyro would have to enumerate more than {MAX_LIVE_LATENT_COUNT} "
                    "latents jointly"
                )
        return live

    @cached_property
    def masks_are_padding(self) -> bool:
        """Whether every entry that reads a masked latent is masked too, so that the latent's value is irrelevant."""
        masked = {record.name: record for record in self.trace.latents if "mask" in record.arguments}
        return all(
            _is_masked_with(record, masked[name])
            for record in self.trace.sites
            for name in record.latent_names & masked.keys()
        )

    def enumerate_sites(self, values: Mapping[str, Tensor], priors: bool = False) -> EnumeratedSites:
        """Run the program at the parameters `values`. Return its sites, each with its log-density as "density"."""
        records = self.trace.sites
        latents = {record.name for record in self.trace.latents}
        batch_rank = max(len(record.shape) - record.event_dim_count for record in records)
        try:
            with (
                isolate_global_state(self.call.seed),
                poutine.trace() as tracer,
                poutine.enum(first_available_dim=-1 - batch_rank),
            ):
                with SubstituteMessenger(values), EnumerationMessenger(latents, self.live_latents):
                    self.call()
                tracer.trace.symbolize_dims()
                kinds = ("latent", "observed", "prior") if priors else ("latent", "observed")
                nodes = {d.name: tracer.trace.nodes[d.name] for d in records if d.kind in kinds}
                return {
                    name: site | {"density": _compute_enumerated_density(site, name in latents, self.masks_are_padding)}
                    for name, site in nodes.items()
                    if is_site(site)
                }
        except (RuntimeError, ValueError, IndexError, KeyError, NotImplementedError, TypeError) as error:
            reason = str(error).partition("\n")[0]
            raise InputError(f"Pyro cannot enumerate this program; {ENUMERATION_HINT} ({reason})") from error

    def verify_log_joint(self) -> None:
        """Raise `InputError` unless enumeration reproduces the trace's log-joint, as a check on broadcasting."""
        sites, extra_factors = dict(self.enumerate_sites(self.trace.trial)), {}
        for record in self.trace.latents:
            site, value = sites[record.name], record.arguments["value"].value
            is_recorded_value = get_value_indices(site) == get_value_indices(site | {"value": value})
            extra_factors[record.name] = torch.where(is_recorded_value, 0.0, -torch.inf)
            if "mask" in record.arguments:  # the recorded log-joint leaves its masked entries out
                density = torch.where(torch.as_tensor(split_site_mask(site)[1]), site["density"], 0.0)
                sites[record.name] = site | {"density": density}
        total = float(sum(term.sum() for _, term in contract_sites(sites, extra_factors)))
        if not np.isclose(total, self.trace.log_joint, rtol=1e-9, atol=1e-9):
            raise InputError(
                f"this program's log-joint is {total:.9g} under Pyro's enumeration and {self.trace.log_joint:.9g} "
                f"without it; {ENUMERATION_HINT}"
            )


def _is_masked_with(reader: SiteRecord, latent: SiteRecord) -> bool:
    """Return whether the site `reader` is masked wherever `latent` is."""
    reader_mask, latent_mask = reader.arguments.get("mask"), latent.arguments["mask"]
    if reader_mask is None:
        return latent_mask.is_constant and bool(latent_mask.value.all())
    if not (reader_mask.is_constant and latent_mask.is_constant) or not set(latent.plates) <= set(reader.plates):
        return False
    is_active = np.broadcast_to(reader_mask.value.numpy(), reader.shape).any(tuple(range(-reader.event_dim_count, 0)))
    return not (is_active > latent_mask.value.numpy()).any()


def _compute_enumerated_density(site: Message, is_latent: bool, is_padding: bool) -> Tensor:
    """Return the log-density of `site`. A masked latent stays normalised, as a log-density of 0 would add log K."""
    mask = split_site_mask(site)[1]
    if not is_latent or mask is True:
        density = compute_site_log_density(site)
    elif is_padding:  # its value is fixed at 0, so that it adds nothing to any expected count
        density = torch.where(
            torch.as_tensor(mask),
            compute_site_log_density(site),
            torch.where(get_value_indices(site) == 0, 0.0, -torch.inf),
        )
    else:  # as in Pyro's enumeration, `poutine.mask` keeps its distribution and `.mask()` makes it uniform
        unmasked = site | {"mask": None}
        uniform = -(get_value_indices(site).max() + 1).double().log()
        density = torch.where(
            torch.as_tensor(split_site_mask(unmasked)[1]), compute_site_log_density(unmasked), uniform
        )
    return expand_over_plates(density, site)


def expand_over_plates(density: Tensor, site: Message) -> Tensor:
    for frame in get_vectorised_plates(site):
        density = density + torch.zeros(frame.size).reshape(-1, *(1,) * (-1 - frame.dim))
    return density


def contract_sites(
    sites: EnumeratedSites, extra_factors: Mapping[str, Tensor], hard: bool = False
) -> list[tuple[dict[str, str], Tensor]]:
    """Sum the latents out of `sites` plus `extra_factors`, or with `hard` maximise over them.

    The log-likelihood is the total of the returned terms. Each comes with the plate name of each remaining dimension.
    """
    tree: OrderedDict[frozenset[str], list[Tensor]] = OrderedDict()
    plates, sum_dims = dict[str, str](), set[str]()
    for name, site in sites.items():
        symbols = site["infer"]["_dim_to_symbol"]
        site_plates = {symbols[frame.dim]: frame.name for frame in get_vectorised_plates(site)}
        try:
            term = packed.pack(site["density"] + extra_factors.get(name, 0.0), symbols)
        except ValueError:
            raise InputError(
                f"site {name!r} has a dimension that no plate declares, so Pyro cannot enumerate it"
            ) from None
        tree.setdefault(frozenset(site_plates), []).append(term)
        plates |= site_plates
        sum_dims |= set(term._pyro_dims) - site_plates.keys()
    try:
        contracted = contract_tensor_tree(tree, sum_dims, ring=ExactRing(hard))
    except NotImplementedError as error:
        raise InputError(f"Pyro cannot sum these latents out: {error}") from None
    return [({dim: plates[dim] for dim in term._pyro_dims}, term) for terms in contracted.values() for term in terms]


def compute_q(sites: EnumeratedSites, posterior: Mapping[str, Any]) -> Tensor:
    """Return Q, the sum of the log-densities of `sites` weighted by `posterior`. A prior has weight 1."""
    total = torch.zeros((), dtype=torch.float64)
    for name, site in sites.items():
        weight = torch.as_tensor(posterior.get(name, 1.0))
        total = total + (weight * torch.where(weight > 0, site["density"], 0.0)).sum()
    return total


def make_probe(
    sites: EnumeratedSites, names: Sequence[str], initial_table: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Return a table (plates × values of the latents `names`) with a gradient, and the factor that indexes it."""
    frames, values = get_vectorised_plates(sites[names[-1]]), [get_value_indices(sites[name]) for name in names]
    shape = (*(frame.size for frame in frames), *(int(value.max()) + 1 for value in values))
    table = (torch.zeros(shape) if initial_table is None else initial_table).double().requires_grad_()
    rows = (torch.arange(frame.size).reshape(-1, *(1,) * (-1 - frame.dim)) for frame in frames)
    return table, table[(*rows, *values)]


def to_tensors(params: Mapping[str, Any], requires_grad: bool = False) -> dict[str, Tensor]:
    return {name: torch.tensor(np.asarray(value, float), requires_grad=requires_grad) for name, value in params.items()}
