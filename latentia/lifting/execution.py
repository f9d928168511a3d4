"""Execute a Pyro program in isolation: in float64, with substituted parameters, and with exact log-densities."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor
from torch.overrides import TorchFunctionMode

from latentia.errors import InputError

Message = dict[str, Any]
METADATA_OPERATIONS = {"shape", "size", "dim", "ndim", "ndimension", "numel", "__len__", "device"}  # read no element
# Pyro's handler stack and parameter store, and torch's default dtype and generator, are shared by all threads.
_PYRO_LOCK = threading.RLock()


@dataclass(frozen=True)
class ProgramCall:
    """A Pyro program with its arguments and random seed."""

    model: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    seed: int = 0

    def __call__(self) -> Any:
        return self.model(*self.args, **self.kwargs)


@contextmanager
def isolate_global_state(seed: int) -> Iterator[None]:
    """Run in float64 with `seed`, then restore the default dtype, the generator and the parameter store.

    The context holds a process-wide lock, so enter it before any of Pyro's handlers.
    """
    with _PYRO_LOCK, torch.random.fork_rng(devices=[]), pyro.validation_enabled(False), pyro.get_param_store().scope():
        dtype = torch.get_default_dtype()
        torch.default_generator.manual_seed(seed)  # `torch.manual_seed` is slower, and would also reseed any GPU
        torch.set_default_dtype(torch.float64)
        try:
            yield
        finally:
            torch.set_default_dtype(dtype)


class Float64Mode(TorchFunctionMode):
    """A torch mode that computes in float64 even where the program calls `.float()` or holds a float32 constant.

    A module reads its `nn.Parameter` and not the result of `pyro.param`, so `aliases` maps the first to the second.
    """

    def __init__(self) -> None:
        super().__init__()
        self.aliases: dict[int, Tensor] = {}

    def register_alias(self, msg: Message) -> None:
        """If the `pyro.param` message `msg` declares an `nn.Parameter`, substitute `msg["value"]` for it."""
        self.aliases |= {
            id(parameter): msg["value"] for parameter in msg["args"][1:2] if isinstance(parameter, torch.nn.Parameter)
        }

    def resolve_aliases(self, value: Any) -> Any:
        if type(value) in (tuple, list):
            return type(value)(map(self.resolve_aliases, value))
        return self.aliases.get(id(value), value)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self.aliases:
            args = self.resolve_aliases(args)
            kwargs = {key: self.resolve_aliases(value) for key, value in kwargs.items()}
        if get_operation_name(func) in METADATA_OPERATIONS:
            return func(*args, **kwargs)
        return self.apply_operation(func, args, kwargs)

    def apply_operation(self, func: Any, args: Any, kwargs: Any) -> Any:
        if get_operation_name(func) == "requires_grad":  # a float64 copy would look like a frozen parameter
            return func(*args, **kwargs)
        args = args if is_in_place(func) else map(to_float64, args)
        kwargs = kwargs and {key: to_float64(value) for key, value in kwargs.items()}
        return to_float64((Tensor.double if func is Tensor.float else func)(*args, **kwargs))


@cache
def get_operation_name(func: Any) -> str:
    """Return the name of the torch operation `func`. A property such as `x.T` arrives as its getter."""
    name = getattr(func, "__name__", "")
    return func.__self__.__name__ if name == "__get__" else name


@cache
def is_in_place(func: Any) -> bool:
    name = get_operation_name(func)
    return name in ("__setitem__", "__iadd__", "__isub__", "__imul__", "__idiv__") or name[-1:] == "_" != name[-2:-1]


def to_float64(value: Any) -> Any:
    if value is torch.float32:
        return torch.float64
    return value.double() if isinstance(value, Tensor) and value.dtype is torch.float32 else value


def is_site(msg: Message) -> bool:
    """Return whether the sample message `msg` is a factor of the joint, not a plate or a deterministic site."""
    if site_is_subsample(msg):
        if msg["fn"].subsample_size not in (None, msg["fn"].size):
            raise InputError(
                f"plate {msg['name']!r} subsamples, which makes the likelihood random; remove subsample_size"
            )
        return False
    return not msg["infer"].get("_deterministic")


class NoDetachMode(Float64Mode):
    """A torch mode that ignores `.detach()`, which does not change the likelihood and must not change its gradient."""

    def apply_operation(self, func: Any, args: Any, kwargs: Any) -> Any:
        if get_operation_name(func) == "detach":
            return to_float64(args[0])
        return super().apply_operation(func, args, kwargs)


class SubstituteMessenger(Messenger):
    """A Pyro handler that runs in float64 and substitutes `values` at both `pyro.param` and `pyro.sample` sites."""

    def __init__(self, values: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.values, self.mode = values, NoDetachMode()

    def __enter__(self) -> Any:
        self.mode.__enter__()
        return super().__enter__()

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)
        self.mode.__exit__(*error)

    def _process_message(self, msg: Message) -> None:
        if msg["type"] in ("param", "sample") and msg["name"] in self.values:
            msg["value"], msg["done"] = self.values[msg["name"]], True
            msg["is_observed"] = msg["type"] == "sample"
            self.mode.register_alias(msg)


def unwrap_distribution(fn: dist.Distribution) -> tuple[dist.Distribution, Tensor | bool]:
    """Return `fn` without its `to_event`, `expand` and `mask` wrappers, and the mask over that base's batch shape."""
    if isinstance(fn, dist.MaskedDistribution):
        base, inner = unwrap_distribution(fn.base_dist)
        return base, intersect_masks(inner, append_unit_dims(fn._mask, fn.event_dim - base.event_dim))
    if isinstance(fn, torch.distributions.Independent | dist.torch_distribution.ExpandedDistribution):
        return unwrap_distribution(fn.base_dist)
    return fn, True


def split_site_mask(msg: Message) -> tuple[dist.Distribution, Tensor | bool]:
    """Return the base distribution of the site `msg`, and the mask from `.mask()` and `poutine.mask`."""
    base, inner = unwrap_distribution(msg["fn"])
    outer = True if msg["mask"] is None else append_unit_dims(msg["mask"], msg["fn"].event_dim - base.event_dim)
    return base, intersect_masks(inner, outer)


def append_unit_dims(mask: Tensor | bool, dim_count: int) -> Tensor | bool:
    return mask[(..., *(None,) * dim_count)] if dim_count and isinstance(mask, Tensor) else mask


def intersect_masks(a: Tensor | bool, b: Tensor | bool) -> Tensor | bool:
    return b if a is True else a if b is True else a & b


def get_vectorised_plates(msg: Message) -> list[Any]:
    """Return the frames of the vectorised plates around the site `msg`, outermost first."""
    return [frame for frame in msg["cond_indep_stack"] if frame.vectorized]


def compute_site_log_density(msg: Message, log_prob: Callable[[Any, Tensor], Tensor] | None = None) -> Tensor:
    """Return the log-density of the site `msg`, of its batch shape. Masked and missing entries contribute 0.

    log 0 is −∞, which torch would clamp. `log_prob(distribution, value)`, if given, replaces the distribution's method.
    """
    log_prob = log_prob or _compute_exact_log_prob
    base, mask = split_site_mask(msg)
    value = msg["value"]
    is_missing = value.isnan()
    has_missing = bool(is_missing.any())
    if isinstance(base, dist.MultivariateNormal) and has_missing:
        entries = dist.NanMaskedMultivariateNormal(base.loc, scale_tril=base.scale_tril).log_prob(value)
    elif isinstance(base, dist.Unit):
        entries = base.log_factor
    elif mask is True and not has_missing:
        entries = log_prob(base, value)
    else:
        mask = intersect_masks(mask, ~(is_missing.flatten(-base.event_dim).all(-1) if base.event_dim else is_missing))
        is_observed = append_unit_dims(mask, base.event_dim)
        entries = log_prob(base, torch.where(is_observed, value, 0 if isinstance(base, dist.Categorical) else 1))
    entries = entries if mask is True else torch.where(torch.as_tensor(mask), entries, 0.0)
    dims = msg["fn"].event_dim - base.event_dim
    if not dims:
        return entries
    shape = torch.broadcast_shapes(entries.shape, msg["fn"].event_shape[:dims])
    return entries.expand(shape).flatten(-dims).sum(-1)


def _compute_exact_log_prob(fn: dist.Distribution, value: Tensor) -> Tensor:
    """Return `fn.log_prob(value)` without torch's clamping of probabilities, and with finite gradients at 0."""
    if isinstance(fn, dist.Categorical) and fn._param is vars(fn).get("probs"):
        return compute_safe_log(_gather_last_axis(fn.probs, value))
    if type(fn) is dist.Categorical:
        return _gather_last_axis(fn.logits, value)
    if isinstance(fn, dist.Bernoulli | dist.Binomial) and fn._param is vars(fn).get("probs"):
        n = torch.as_tensor(getattr(fn, "total_count", 1.0))
        log_coefficient = torch.lgamma(n + 1) - torch.lgamma(value + 1.0) - torch.lgamma(n - value + 1)
        return log_coefficient + _compute_xlogy(value, fn.probs) + _compute_xlogy(n - value, 1 - fn.probs)
    if type(fn) is dist.Poisson:  # torch's gradient is NaN where the rate is 0
        return _compute_xlogy(value, fn.rate) - fn.rate - torch.lgamma(value + 1.0)
    return fn.log_prob(value)


def _gather_last_axis(table: Tensor, value: Tensor) -> Tensor:
    """Return `table[..., value]` elementwise, for `table` (… × K) and `value` (…) that broadcast."""
    if table.shape[:-1] != value.shape:
        shape = torch.broadcast_shapes(table.shape[:-1], value.shape)
        table, value = table.expand(*shape, -1), value.expand(shape)
    return table.gather(-1, value.long().unsqueeze(-1)).squeeze(-1)


def compute_safe_log(p: Tensor) -> Tensor:
    """Return log `p`, with a gradient of 0 rather than NaN where `p` is 0."""
    if not torch.is_grad_enabled():
        return torch.where(p > 0, p.log(), -torch.inf)
    return torch.where(p > 0, torch.where(p > 0, p, 1.0).log(), -torch.inf)


def _compute_xlogy(count: Tensor, p: Tensor) -> Tensor:
    return count * torch.where(count == 0, 0.0, compute_safe_log(p))
