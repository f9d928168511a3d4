"""Trace one execution of a Pyro program, recording its sites and the operation that produced each tensor.

The whole execution is recorded, however long, so that no branch on a loop counter or on the data is missed.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyro
import torch
from pyro.poutine.messenger import Messenger
from torch import Tensor
from torch.distributions import constraints

from latentia.errors import InputError
from latentia.lifting.distributions import get_distribution_arguments, is_in_float64
from latentia.lifting.execution import (
    Message,
    ProgramCall,
    compute_site_log_density,
    get_operation_name,
    get_vectorised_plates,
    is_in_place,
    is_site,
    isolate_global_state,
    split_site_mask,
)
from latentia.lifting.row_selection import LazyRowsMode

MAX_EXPRESSION_DEPTH = 60  # operations from a leaf to a site's argument; a deeper expression is a recurrence
MAX_LABELLED_SITE_COUNT = 50  # sites at which the Python stack is searched for the names of tensors
PYTHON_CONVERSIONS = {"__bool__", "__int__", "__float__", "__index__", "item", "tolist", "numpy", "__array__"}


@dataclass(frozen=True, eq=False, slots=True)
class TensorNode:
    """A tensor and the operation that produced it. The `op` of a leaf is "data", "param" or "latent"."""

    op: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    value: Tensor
    latent_names: frozenset[str] = frozenset()  # the latents that it depends on
    is_constant: bool = True  # it depends on no parameter and no latent
    structure_hash: int = 0  # equal for expressions that differ only in their numbers and data
    depth: int = 0


@dataclass(frozen=True)
class SiteRecord:
    """One executed `pyro.sample`."""

    name: str
    kind: str  # "latent" if discrete and unobserved, "prior" if continuous and unobserved, else "observed"
    family: str
    arguments: dict[str, TensorNode]  # the distribution's parameters, "value", and any "mask" and "scale factor"
    shape: tuple[int, ...]  # the batch dimensions, then those that `to_event` reinterpreted
    event_dim_count: int  # the number of dimensions that `to_event` reinterpreted
    plates: tuple[tuple[str, int, int], ...]  # name, dimension and size, outermost first
    latent_names: frozenset[str]  # the latents that its arguments depend on, itself included

    @property
    def row_dims(self) -> list[int]:
        """The dimensions of `shape` that get an index: the plates', outermost first, then any that do not broadcast."""
        batch_rank = len(self.shape) - self.event_dim_count
        plate_dims = [batch_rank + dim for _, dim, _ in self.plates]
        other_dims = (d for d, size in enumerate(self.shape) if size != 1 or d >= batch_rank)
        return plate_dims + [d for d in other_dims if d not in plate_dims]


@dataclass
class ProgramTrace:
    """One execution at random parameters and latents. Its `log_joint` validates whatever is compiled from it."""

    sites: list[SiteRecord] = field(default_factory=list)
    initial: dict[str, Tensor] = field(default_factory=dict)  # the parameters' values as the program declares them
    trial: dict[str, Tensor] = field(default_factory=dict)  # the perturbed values used in this execution
    constraints: dict[str, Any] = field(default_factory=dict)
    labels: dict[int, str] = field(default_factory=dict)  # each tensor's Python variable name, by its id
    log_joint: float = 0.0  # without the priors
    scaled_log_joint: float = 0.0
    log_prior: float = 0.0
    unsupported_reason: str = ""  # set if the trace may miss a dependency, which prevents lifting

    @property
    def latents(self) -> list[SiteRecord]:
        return [site for site in self.sites if site.kind == "latent"]


def trace_program(call: ProgramCall) -> ProgramTrace:
    """Execute `call` once, without side effects on Pyro's or torch's global state, and return its trace."""
    tape = TapeMode()
    with isolate_global_state(call.seed), torch.no_grad(), RecordingMessenger(tape), tape:
        try:
            call()
        except ZeroDivisionError as error:  # Pyro raises it for an empty plate
            raise InputError(f"the program cannot run on these data: {error}") from error
    return tape.trace


def iter_nodes(value: Any) -> Iterator[TensorNode]:
    if isinstance(value, TensorNode):
        yield value
    elif isinstance(value, tuple):
        for item in value:
            yield from iter_nodes(item)


def _get_structure(value: Any) -> Any:
    if isinstance(value, TensorNode):
        return value.structure_hash
    if isinstance(value, tuple):
        return tuple(map(_get_structure, value))
    return "number" if type(value) in (int, float) else str(value)


class TapeMode(LazyRowsMode):
    """A torch mode that records a `TensorNode` for every tensor that the program computes."""

    def __init__(self) -> None:
        super().__init__()
        self.nodes: dict[int, TensorNode] = {}  # a node keeps its tensor alive, so an id is never reused
        self.trace = ProgramTrace()
        self.is_paused = False

    @contextmanager
    def skip_recording(self, disable_modes: bool = False) -> Iterator[None]:
        """Suspend recording. `disable_modes` is much faster, but also suspends the conversion to float64."""
        self.is_paused = True
        with (
            torch._C.DisableTorchFunction() if disable_modes and not (self.aliases or self.lazy_rows) else nullcontext()
        ):
            yield
        self.is_paused = False

    def to_nodes(self, value: Any) -> Any:
        """Return the argument `value` with each tensor in it replaced by its node."""
        if isinstance(value, Tensor):
            return self.nodes.get(id(value)) or self.add_leaf("data", "", value)
        if isinstance(value, tuple | list):
            return tuple(map(self.to_nodes, value)) if len(value) < 1000 else "a long list"
        return value

    def add_leaf(self, op: str, name: str, value: Tensor) -> TensorNode:
        latent_names = frozenset([name] if op == "latent" else [])
        structure_hash = hash((op, name if op == "param" else "", value.shape))
        self.nodes[id(value)] = TensorNode(op, (name,), {}, value, latent_names, op == "data", structure_hash)
        return self.nodes[id(value)]

    def apply_operation(self, func: Any, args: Any, kwargs: Any) -> Any:
        result = super().apply_operation(func, args, kwargs)
        if self.is_paused:
            return result
        op = get_operation_name(func)
        outputs = args[:1] if op == "__setitem__" else result if isinstance(result, tuple | list) else (result,)
        if not (op in PYTHON_CONVERSIONS or (outputs and isinstance(outputs[0], Tensor))):
            return result
        inputs, keyword_inputs = self.to_nodes(args), {key: self.to_nodes(value) for key, value in kwargs.items()}
        sources = list(iter_nodes((*inputs, *keyword_inputs.values())))
        is_constant = all(source.is_constant for source in sources)
        if op in PYTHON_CONVERSIONS:
            if not is_constant and not _is_called_by_library():
                self.trace.unsupported_reason = f"Python code reads the value of a parameter or a latent, through {op}"
            return result
        if is_constant and self.lazy_rows:  # constant tensors are read after the execution ends
            self.expand_placeholders(outputs)
        depth = 1 + max((source.depth for source in sources), default=0)
        latent_names = frozenset().union(*(source.latent_names for source in sources))
        for n, output in enumerate(outputs):
            if not isinstance(output, Tensor) or (id(output) in self.nodes and not is_in_place(func)):
                continue
            if is_constant and (is_in_place(func) or depth > MAX_EXPRESSION_DEPTH):
                self.add_leaf("data", "", output)
                continue
            extra = {"output": n} if isinstance(result, tuple | list) else {}
            structure = (
                ("data", "")
                if is_constant
                else (op, _get_structure(inputs), _get_structure(tuple(keyword_inputs.items())))
            )
            structure_hash = hash((*structure, output.shape))
            self.nodes[id(output)] = TensorNode(
                op, inputs, keyword_inputs | extra, output, latent_names, is_constant, structure_hash, depth
            )
        return result


def _is_library(module: str) -> bool:
    return module.split(".")[0] in ("torch", "pyro") or module.startswith(__package__)


def _is_called_by_library() -> bool:
    """Return whether torch or Pyro called the current operation, as they do to validate arguments."""
    return _is_library(sys._getframe(3).f_globals.get("__name__", ""))


def _is_module_local(msg: Message) -> bool:
    """Return whether `msg` declares a parameter under `module_local_params`, which bypasses the parameter store."""
    return not isinstance(getattr(msg["fn"], "__self__", None), pyro.params.param_store.ParamStoreDict)


class RecordingMessenger(Messenger):
    """A Pyro handler that records parameters and sample sites in the trace of `tape`."""

    def __init__(self, tape: TapeMode) -> None:
        super().__init__()
        self.tape, self.trace = tape, tape.trace
        self.site_names: set[str] = set()
        self.local_parameters: dict[str, Tensor] = {}

    def _pyro_param(self, msg: Message) -> None:
        name, *rest = msg["args"]
        initial_value, constraint = rest[0] if rest else None, msg["kwargs"].get("constraint", constraints.real)
        with self.tape.skip_recording():
            if _is_module_local(msg):
                initial_value = msg["fn"]()
                self._require_unique_name(name, initial_value if rest else initial_value.unconstrained())
            if name not in self.trace.trial:
                store = pyro.get_param_store()
                if initial_value is None and name in store:  # a PyroParam has just registered itself
                    initial_value, constraint = store[name], store.get_state()["constraints"][name]
                if initial_value is None:
                    raise InputError(f"parameter {name!r} has no initial value in the program")
                initial_value = initial_value() if callable(initial_value) else initial_value
                initial_value = torch.as_tensor(initial_value).detach().double().clone()
                self.trace.initial[name] = initial_value
                self._declare_parameter(name, constraint, initial_value)
        msg["value"], msg["done"] = self.trace.trial[name], True
        self.tape.register_alias(msg)

    def _require_unique_name(self, name: str, storage: Tensor) -> None:
        """Reject two distinct parameters with one `name`, which fitting by name would tie."""
        if self.local_parameters.setdefault(name, storage) is not storage:
            raise InputError(
                f"two modules each have a parameter named {name!r}; make them attributes of one PyroModule, "
                "or give each a name, as in PyroModule(name='first')"
            )

    def _declare_parameter(self, name: str, constraint: Any, initial_value: Tensor) -> None:
        """Register `name` at a random perturbation of `initial_value`, as a symmetric value would hide a transpose."""
        to_constrained = torch.distributions.transform_to(constraint)
        unconstrained = (
            to_constrained.inv(initial_value).nan_to_num(0.0, 3.0, -3.0) if initial_value.numel() else initial_value
        )
        trial = to_constrained(unconstrained + 0.2 * torch.randn(unconstrained.shape))
        self.trace.constraints[name], self.trace.trial[name] = constraint, trial
        self.tape.add_leaf("param", name, trial)

    def _pyro_sample(self, msg: Message) -> None:
        if not is_site(msg):
            return
        if (name := msg["name"]) in self.site_names:
            raise InputError(f"the program has two sites named {name!r}")
        self.site_names.add(name)
        base, mask = split_site_mask(msg)
        family, inputs = get_distribution_arguments(base)
        with torch._C.DisableTorchFunction():  # under the mode every dtype reads as float64
            is_float64 = is_in_float64(family, base, msg["value"], msg["scale"])
        with self.tape.skip_recording(disable_modes=is_float64):
            self.trace.sites.append(self._record_site(msg, base, mask, family, inputs))
            if len(self.site_names) < MAX_LABELLED_SITE_COUNT:
                self._record_variable_names()

    def _record_site(
        self, msg: Message, base: Any, mask: Tensor | bool, family: str, inputs: dict[str, Tensor]
    ) -> SiteRecord:
        """Set the value of the site `msg`, add its log-density to the trace's totals, and return its record."""
        name, fn = msg["name"], msg["fn"]
        kind = "observed" if msg["is_observed"] else "latent" if base.support.is_discrete else "prior"
        if kind == "latent":
            msg["value"] = self.tape.add_leaf("latent", name, fn.sample()).value
        elif kind == "prior":
            self._declare_parameter(name, _unwrap_constraint(base.support), _choose_prior_value(fn))
            msg["value"] = self.trace.trial[name]
        msg["value"], msg["done"] = torch.as_tensor(msg["value"]), True
        shape = _compute_entry_shape(msg, base, kind)
        try:
            densities = compute_site_log_density(msg)
        except (IndexError, RuntimeError) as error:
            raise InputError(f"site {name!r}: its value is incompatible with its distribution ({error})") from None
        is_scaled = isinstance(msg["scale"], Tensor) or msg["scale"] != 1
        if kind == "prior":
            self.trace.log_prior += float(densities.sum())
        else:
            self.trace.log_joint += (total := float(densities.sum()))
            self.trace.scaled_log_joint += float((densities * msg["scale"]).sum()) if is_scaled else total
        inputs["value"] = msg["value"]
        if mask is not True:
            inputs["mask"] = torch.as_tensor(mask)
        if is_scaled:
            inputs["scale factor"] = torch.as_tensor(msg["scale"])
        nodes = {key: self.tape.to_nodes(value) for key, value in inputs.items()}
        nodes |= {"probs": _strip_normalisation(nodes["probs"])} if "probs" in nodes else {}
        plates = tuple((frame.name, frame.dim, frame.size) for frame in get_vectorised_plates(msg))
        latent_names = frozenset().union(*(node.latent_names for node in nodes.values()))
        event_dim_count = fn.event_dim - base.event_dim
        return SiteRecord(name, kind, family, nodes, tuple(shape), event_dim_count, plates, latent_names)

    def _record_variable_names(self) -> None:
        """Label each tensor that the program's stack frames refer to with its variable name or dictionary key."""
        frame: Any = sys._getframe()
        while frame.f_code is not ProgramCall.__call__.__code__:
            if not _is_library(frame.f_globals.get("__name__", "")):
                global_entries = ((name, frame.f_globals.get(name)) for name in frame.f_code.co_names)
                dictionaries = (value for value in frame.f_locals.values() if type(value) is dict)
                entries = (
                    entry for dictionary in dictionaries for entry in dictionary.items() if isinstance(entry[0], str)
                )
                for name, value in (*frame.f_locals.items(), *global_entries, *entries):
                    if isinstance(value, Tensor):
                        self.tape.to_nodes(value)
                        self.trace.labels.setdefault(id(value), name)
            frame = frame.f_back


def _compute_entry_shape(msg: Message, base: Any, kind: str) -> tuple[int, ...]:
    """Return the shape of the site `msg` without the event shape of `base`.

    Inside a plate, a batch dimension above size 1 that no plate declares is an accidental broadcast, and is rejected.
    """
    fn, value = msg["fn"], msg["value"]
    try:
        shape = np.broadcast_shapes(fn.shape(), value.shape)
    except ValueError as error:
        raise InputError(f"site {msg['name']!r}: its value is incompatible with its distribution ({error})") from None
    plate_dims = {frame.dim for frame in get_vectorised_plates(msg)}
    batch = shape[: len(shape) - fn.event_dim]
    if plate_dims and kind != "prior" and any(n > 1 and d not in plate_dims for d, n in enumerate(batch, -len(batch))):
        raise InputError(
            f"site {msg['name']!r} has the shape {tuple(batch)}, with a dimension that no plate declares. "
            "If the data are a column of shape N × 1, flatten it."
        )
    return tuple(shape[: -base.event_dim or None])


def _strip_normalisation(probs: TensorNode) -> TensorNode:
    """Remove torch's division of `probs` by its sum, if that sum is 1 even at random parameters."""
    if probs.op == "expand":
        return replace(probs, args=(_strip_normalisation(probs.args[0]), *probs.args[1:]))
    divisor = probs.args[1] if probs.op in ("div", "__truediv__") else None
    if (
        isinstance(divisor, TensorNode)
        and not divisor.is_constant
        and divisor.op == "sum"
        and divisor.args[0] is probs.args[0]
    ):
        return probs.args[0] if abs(divisor.value.detach().numpy() - 1).max(initial=0) < 1e-12 else probs
    return probs


def _unwrap_constraint(constraint: Any) -> Any:
    while isinstance(constraint, constraints.independent):
        constraint = constraint.base_constraint
    return constraint


def _choose_prior_value(fn: Any) -> Tensor:
    """Return a value in the support of the prior `fn`: its mean if finite, as a diffuse prior's sample may overflow."""
    try:
        return fn.mean.expand(fn.shape()) if fn.mean.isfinite().all() else fn.sample()
    except NotImplementedError:
        return fn.sample()
