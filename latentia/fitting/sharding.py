"""From a source's chunks to shards: each is validated and bound to the model, and a sample is drawn from them all."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from latentia.compiler.arrays import to_wide_array
from latentia.compiler.bound_model import BoundModel
from latentia.compiler.driver import bind_model
from latentia.compiler.model_registry import Model, find_built_in
from latentia.compiler.variants import validate_lengths
from latentia.errors import InputError
from latentia.fitting.inputs import add_weights_and_labels, find_column_names
from latentia.fitting.options import FitInputs, FitOptions
from latentia.fitting.sources import Shards, is_memory_mapped, split_arrays
from latentia.inference.engines import fast
from latentia.inference.multistart import choose_subsample_size
from latentia.inference.problem import Problem
from latentia.inference.sharded.parts import detach_problem, subsample_shards
from latentia.runtime.cluster import create_shard_pool
from latentia.runtime.shards import ShardFactory, ShardPool

MAX_CACHED_BYTES = 1 << 28  # of shards that stay in memory from one pass to the next


@dataclass(frozen=True)
class ChunkedCall:
    """A call of a model whose rows come in chunks. Iterating over it yields a function that builds each shard."""

    source: Shards
    binder: _ChunkBinder

    @staticmethod
    def parse_call(inputs: FitInputs, options: FitOptions) -> ChunkedCall | None:
        """Return the call in `inputs`, or None if its data are ordinary arrays."""
        model, weights, labels = inputs.model, inputs.weights, inputs.labels
        built_in = find_built_in(model)
        if built_in and built_in.has_variants:
            named = built_in.bind_arguments(inputs.args, inputs.kwargs)
            model, argument_name, x = built_in.name, "x", named.pop("x", None)
            if is_memory_mapped(x) and x.ndim and 8 * x.size > MAX_CACHED_BYTES and options.is_maximum_likelihood:
                x, weights, labels = _split_memory_map(x, named, weights, labels, built_in.is_chain), None, None
            elif isinstance(x, str | PathLike):
                x = Shards.parquet(Path(x))
            elif callable(x) or isinstance(x, Iterator):
                x = Shards(x)
            if not isinstance(x, Shards):
                return None
        elif not any(isinstance(argument, Shards) for argument in (*inputs.args, *inputs.kwargs.values())):
            return None
        elif isinstance(model, str):
            raise InputError(f"{model} cannot be fitted to shards")
        else:
            named = dict(zip(inspect.signature(model).parameters, inputs.args, strict=False)) | dict(inputs.kwargs)
            argument_name = next(key for key, value in named.items() if isinstance(value, Shards))
            x = named.pop(argument_name)
        if not options.is_maximum_likelihood:
            raise InputError(f"method {options.method!r} needs its data in memory: shards are for em and hard")
        by_row = {"weights": weights, "labels": labels, "lengths": named.get("lengths")}
        by_row |= {"trials": named["trials"]} if built_in and np.ndim(named.get("trials", 0)) else {}
        if misplaced := [key for key, value in by_row.items() if value is not None]:
            raise InputError(
                f'with shards, each chunk has its own {misplaced[0]}: {{"{argument_name}": ..., "{misplaced[0]}": ...}}'
            )
        settings = {key: value for key, value in named.items() if key != "lengths"}
        return ChunkedCall(x, _ChunkBinder(model, argument_name, settings, options.seed))

    def __iter__(self) -> Iterator[ShardFactory]:
        return (partial(self.binder.build_shard, index, chunk) for index, chunk in enumerate(self.source))

    def infer_symbol_count(self, client: Any) -> ChunkedCall:
        """Set a categorical built-in's `V` from all the chunks, since one chunk may lack some symbols."""
        binder, built_in = self.binder, find_built_in(self.binder.program)
        if not built_in or binder.settings.get("family", built_in.default_family) != "categorical":
            return self
        if binder.settings.get("V") is not None:
            return self
        maxima = Shards(lambda: (partial(binder.find_max_symbol, chunk) for chunk in self.source))
        with closing(create_shard_pool(maxima, client)) as shards:
            max_symbol = shards.reduce_shards(int, max)
        return replace(self, binder=replace(binder, settings={**binder.settings, "V": (max_symbol or 0) + 1}))

    def open_shards(self, client: Any) -> ShardPool:
        budget = _MemoryBudget(MAX_CACHED_BYTES if self.source.is_cacheable else 0)
        return create_shard_pool(self, client, budget.try_reserve)

    def draw_sample(self, shards: ShardPool) -> _ChunkSample:
        """Validate every chunk and draw a weighted sample of the rows, in one pass."""
        seed = self.binder.seed
        sample = shards.reduce_shards(
            partial(_ChunkSample.draw_from_shard, seed), partial(_ChunkSample.merge_samples, seed)
        )
        if sample is None:
            raise InputError("the source has no rows, or none with any weight")
        return sample

    def get_first_arguments(self) -> Mapping[str, Any]:
        return next(call for chunk in self.source if (call := self.binder.read_chunk(chunk))).kwargs


@dataclass(frozen=True)
class _ChunkBinder:
    """A call without its rows, which is small enough to send to a worker with each chunk."""

    program: Model
    argument_name: str  # of the argument that the source replaces
    settings: Mapping[str, Any]
    seed: int

    def read_chunk(self, chunk: Any) -> FitInputs | None:
        """Return the call for `chunk`, or None if it has no rows of positive weight."""
        chunk = chunk() if callable(chunk) else chunk
        if isinstance(chunk, tuple):
            raise InputError(
                f'a chunk of several arrays is a dict that names them, such as {{"{self.argument_name}": ...}}'
            )
        named = {**self.settings, **(chunk if isinstance(chunk, Mapping) else {self.argument_name: chunk})}
        parameter_names = () if isinstance(self.program, str) else inspect.signature(self.program).parameters
        weights, labels = (None if key in parameter_names else named.pop(key, None) for key in ("weights", "labels"))
        if not hasattr(named.get(self.argument_name), "__len__"):
            raise InputError(f"a chunk must be an array, or a dict with an array for {self.argument_name!r}")
        if not len(named[self.argument_name]) or (weights is not None and not to_wide_array(weights, "weights").any()):
            return None
        built_in = find_built_in(self.program)
        if built_in and built_in.is_chain and named.get("lengths") is None:
            raise InputError(
                'a chunk of an HMM holds whole sequences and their lengths: {"x": ..., "lengths": ...}. '
                "For Parquet, name the column that identifies the sequences."
            )
        return FitInputs(self.program, (), named, weights, labels)

    def find_max_symbol(self, chunk: Any) -> float | None:
        if (call := self.read_chunk(chunk)) is None:
            return None
        x = to_wide_array(call.kwargs["x"], "x")
        return np.max(x, where=np.isfinite(x), initial=0)

    def build_shard(self, index: int, chunk: Any) -> _ChunkShard | None:
        try:
            if (call := self.read_chunk(chunk)) is None:
                return None
            bound = bind_model(self.program, (), call.kwargs, "em", self.seed)
            require_fast_engine(bound)
            problem = add_weights_and_labels(bound.problem, call.weights, call.labels)
        except InputError as error:
            raise InputError(f"{_describe_chunk(index, chunk)}: {error}") from None
        shapes = {name: parameter.shape for name, parameter in problem.parameters.items()}
        cells = {factor.name: factor.cells for factor in problem.factors}
        schema = _ChunkSchema(find_column_names(*call.kwargs.values()), shapes, cells)
        return _ChunkShard(schema, fast.build_engine(detach_problem(problem)))


def _describe_chunk(index: int, chunk: Any) -> str:
    start = getattr(chunk, "start", None)
    return f"chunk {index + 1}" if start is None else f"counting from 1 at row {start + 1}"


class _ChunkSchema(NamedTuple):
    """The column names and shapes that all chunks must share."""

    columns: tuple[str, ...]
    parameters: Mapping[str, tuple[int, ...]]
    statistics: Mapping[str, tuple[int, ...]]


@dataclass(frozen=True)
class _ChunkShard:
    schema: _ChunkSchema
    engine: fast.PointsEngine | fast.ChainEngine

    @property
    def problem(self) -> Problem:
        return self.engine.problem

    def run_e_step(self, tables: Any, hard: bool) -> Any:
        return self.engine.run_e_step(tables, hard)


@dataclass(frozen=True)
class _ChunkSample:
    schema: _ChunkSchema
    problem: Problem
    total_weight: float

    @staticmethod
    def draw_from_shard(seed: int, shard: _ChunkShard) -> _ChunkSample:
        problem = shard.engine.problem
        sample = subsample_shards([problem], 3 * choose_subsample_size(problem), seed)
        return _ChunkSample(shard.schema, sample, problem.total_weight)

    @staticmethod
    def merge_samples(seed: int, a: _ChunkSample, b: _ChunkSample) -> _ChunkSample:
        for field, left, right in zip(_ChunkSchema._fields, a.schema, b.schema, strict=True):
            if left != right:
                raise InputError(f"the chunks differ in their {field}: {left} in one, and {right} in another")
        sample = subsample_shards([a.problem, b.problem], 3 * choose_subsample_size(a.problem), seed)
        return _ChunkSample(a.schema, sample, a.total_weight + b.total_weight)


@dataclass
class _MemoryBudget:
    remaining_bytes: int

    def try_reserve(self, shard: _ChunkShard) -> bool:
        """Deduct the size of `shard` and return True, if it fits. A view of a file has no size."""
        problem = shard.engine.problem
        arrays = [problem.base, problem.weights, problem.labels]
        arrays += [values for factor in problem.factors for values in (factor.features, factor.codes)]
        size = 1 + sum(values.nbytes for values in arrays if values is not None and not is_memory_mapped(values))
        size += 0 if problem.chain is None else 24 * problem.row_count  # the engine's own indices
        if size > self.remaining_bytes:
            return False
        self.remaining_bytes -= size
        return True


def _split_memory_map(x: Any, named: dict[str, Any], weights: Any, labels: Any, is_chain: bool) -> Shards:
    """Split the memory-mapped `x` into chunks, and remove from `named` the arguments that are split with it."""
    lengths = validate_lengths(named.pop("lengths", None), len(x)) if is_chain else None
    arrays = {"x": x, "weights": weights, "labels": labels}
    if np.shape(named.get("trials", 0))[:1] == (len(x),):
        arrays["trials"] = named.pop("trials")
    arrays = {name: np.asarray(value) for name, value in arrays.items() if value is not None}
    for name, value in arrays.items():
        if value.shape[:1] != (count := len(lengths) if name == "weights" and lengths is not None else len(x),):
            raise InputError(f"{name} must have {count} entries, not shape {value.shape}")
    return split_arrays(arrays, lengths)


def require_fast_engine(bound: BoundModel) -> None:
    if reason := bound.unliftable_reason or fast.get_unsupported_reason(bound.problem):
        raise InputError(f"only mixtures and HMMs on the fast engine can be sharded, and {reason}")
