"""Where a fit's data are: in memory, in chunks that are read for each pass, or on a cluster."""

from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import Any

from latentia.compiler.bound_model import BoundModel
from latentia.compiler.driver import bind_model
from latentia.errors import InputError
from latentia.fitting.engine_selection import EngineChoice
from latentia.fitting.inputs import add_weights_and_labels, find_column_names
from latentia.fitting.options import FitInputs, FitOptions
from latentia.fitting.sharding import ChunkedCall, require_fast_engine
from latentia.inference.engines import fast
from latentia.inference.engines.step_weights import StepWeightedEngine
from latentia.inference.problem import Engine, Problem
from latentia.inference.sharded.checkpoints import CheckpointJournal
from latentia.inference.sharded.parts import ShardedEStep, join_problems, split_problem
from latentia.runtime.cluster import choose_shard_count, create_shard_pool


class FitData(ExitStack):
    """The data of one fit. Closing it releases the shards and the checkpoint.

    If the data are streamed, `inputs` holds the arguments of the first chunk, and `sample` a weighted sample of all.
    """

    def __init__(self, inputs: FitInputs, options: FitOptions) -> None:
        super().__init__()
        self.inputs, self.options = inputs, options
        self._part_count = choose_shard_count(options.client)
        call = ChunkedCall.parse_call(inputs, options)
        self.is_streamed = call is not None
        if call is None:
            self.columns = find_column_names(*inputs.args, *inputs.kwargs.values())
            return
        call = call.infer_symbol_count(options.client)
        self._shards = self.enter_context(closing(call.open_shards(options.client)))
        self.sample = call.draw_sample(self._shards)
        self.inputs = replace(inputs, args=(), kwargs=call.get_first_arguments(), weights=None, labels=None)
        self.columns = call.source.columns or self.sample.schema.columns

    def bind_model(self, method: str) -> BoundModel:
        """Derive the model for `method`, and bind it to the data, or to their sample if they are streamed."""
        inputs, options = self.inputs, self.options
        bound = bind_model(inputs.model, inputs.args, inputs.kwargs, method, options.seed)
        if options.client is not None:
            require_fast_engine(bound)
        if options.checkpoint is not None and bound.unliftable_reason:
            raise InputError(f"a checkpoint needs the program's formulas, but {bound.unliftable_reason}")
        problem = join_problems(bound.problem, [self.sample.problem]) if self.is_streamed else bound.problem
        return replace(bound, problem=inputs.transform(problem) if inputs.transform else problem)

    def build_problem(self, bound: BoundModel) -> Problem:
        """Return the problem of `bound`, with the caller's weights and labels."""
        return add_weights_and_labels(bound.problem, self.inputs.weights, self.inputs.labels)

    def build_engine(self, problem: Problem, choice: EngineChoice) -> Engine:
        """Return the E-step of `problem` on all the rows, wherever they are."""
        client, checkpoint = self.options.client, self.options.checkpoint
        is_sharded = self.is_streamed or client is not None
        engine: Any
        if problem.step_weights is not None:
            if is_sharded or choice.build is not fast.build_engine:
                raise InputError("a weight for each step needs the fast engine, with the data in memory")
            engine = StepWeightedEngine(problem)
        elif not is_sharded:
            engine = choice.build(problem)
        elif choice.build is not fast.build_engine:
            raise InputError("only the fast engine runs on shards or a cluster")
        elif self.is_streamed:
            engine = ShardedEStep(problem, self._shards)
        else:
            shards = create_shard_pool(
                [partial(fast.build_engine, part) for part in split_problem(problem, self._part_count)], client
            )
            engine = ShardedEStep(problem, self.enter_context(closing(shards)))
        if checkpoint is not None:
            engine = self.enter_context(closing(CheckpointJournal(engine, checkpoint)))
        return engine
