"""From a traced program to its plan: lift, derive, verify each step, generate code, validate it, compare with Pyro."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

from sympy import Symbol

from latentia.algebra.bound_indices import get_sort_key
from latentia.algebra.substitution import map_terms
from latentia.compiler.examples import build_variant_example
from latentia.compiler.lifting_check import require_agreement
from latentia.compiler.model_registry import BUILT_INS
from latentia.compiler.plan_cache import get_or_compile_plan, load_plan
from latentia.compiler.plan_source import generate_plan_source, generate_row_update_source
from latentia.compiler.program_calls import build_call, to_arrays, trace_call
from latentia.compiler.program_derivation import derive_algorithm, report_unliftable
from latentia.compiler.validation import validate_plan, validate_row_update
from latentia.compiler.variants import ModelVariant
from latentia.derivations.em import DerivedAlgorithm
from latentia.derivations.methods import METHODS
from latentia.derivations.program import Program, UnliftableError
from latentia.derivations.steps import verify_steps
from latentia.errors import ConsistencyError
from latentia.inference.engines.generalised import build_parameters
from latentia.inference.engines.numpy_factors import compute_log_joint
from latentia.inference.engines.pyro_engine import PyroEngine, build_pyro_engine
from latentia.inference.engines.site_layout import SiteLayout
from latentia.inference.plans.binding import build_problem, build_row_index
from latentia.inference.plans.operations import LINKS
from latentia.inference.plans.plan import Plan
from latentia.inference.problem import Problem
from latentia.lifting.execution import ProgramCall
from latentia.lifting.lift import LiftedProgram, lift_program
from latentia.lifting.tracing import ProgramTrace, trace_program
from latentia.verifier.proof_search import prove_claim


@dataclass(frozen=True)
class CompiledProgram:
    """A call with the result of each stage of its compilation."""

    call: ProgramCall
    trace: ProgramTrace
    lifted: LiftedProgram
    layout: SiteLayout
    problem: Problem
    source: str  # of its plan

    def build_reference_engine(self, problem: Problem) -> PyroEngine:
        return build_pyro_engine(self.call, self.trace, self.layout, problem)


def get_verified_plan(program: Program, method: str) -> Plan:
    """Return the plan of `program` for `method`. It is compiled only if the cache lacks it."""
    canonical = map_terms(replace(program, letters={}), lambda term: Symbol(get_sort_key(term)))
    key = method + repr(canonical) + repr(program.letters)
    return get_or_compile_plan(key, lambda: _compile_verified_source(program, method))


def _compile_verified_source(program: Program, method: str) -> str:
    _print_compilation_notice()
    algorithm = require_verified_steps(METHODS[method](program))
    source = generate_plan_source(algorithm)
    validate_plan(load_plan(source), algorithm)
    return source


@cache
def _print_compilation_notice() -> None:
    print("latentia: deriving and compiling this model; later runs will find it cached", file=sys.stderr)


def require_verified_steps(algorithm: DerivedAlgorithm) -> DerivedAlgorithm:
    """Return `algorithm` if the verifier confirms each of its steps. No other formula is compiled."""
    for step in verify_steps(algorithm.steps):
        assert step.verdict is not None
        message = f"a step in “{step.section}” is {step.verdict.kind}: {step.verdict.message}"
        if step.verdict.kind == "wrong":
            raise ConsistencyError(f"the derivation failed verification: {message}")
        if step.verdict.kind == "undecided" and not prove_claim(step.claim):
            raise UnliftableError(message)
    return algorithm


def compile_call(
    call: ProgramCall, trace: ProgramTrace, method: str, get_plan: Callable[[Program, str], Plan] = get_verified_plan
) -> CompiledProgram:
    """Bind the plan for `method` to the data of `call`, once its densities agree with those in Pyro's `trace`."""
    lifted = lift_program(trace)
    values, initial, trial = {**lifted.sizes, **lifted.data}, to_arrays(trace.initial), to_arrays(trace.trial)
    plan = get_plan(lifted.program, "em")
    layout = SiteLayout(lifted.latents, lifted.steps, build_row_index(plan, values))
    problem = build_problem(plan, values, layout.rows, initial, layout.split_by_site)

    row_log_joints = compute_log_joint(problem, trial, layout.get_recorded_states(trace))
    weights = problem.get_row_weights()
    log_joint = float(weights[weights > 0] @ row_log_joints[weights > 0])
    require_agreement("log-joint", log_joint, trace.scaled_log_joint, trace)
    if method != "em":
        plan = get_plan(lifted.program, method)
        problem = build_problem(plan, values, layout.rows, initial, layout.split_by_site)
        linked = {q.var.name: LINKS[q.link].forward(trial[q.name]) for q in lifted.program.parameters}
        require_agreement("log-prior", plan.log_prior(values | linked), trace.log_prior, trace)

    unused = {name: value for name, value in trace.initial.items() if name not in problem.parameters}
    problem = replace(problem, parameters={**problem.parameters, **build_parameters(unused, trace.constraints)})
    return CompiledProgram(call, trace, lifted, layout, problem, plan.source)


def derive_and_compile(call: ProgramCall) -> tuple[CompiledProgram, DerivedAlgorithm]:
    """Compile EM for `call` without the cache and without validation, for `verify` to compare with other routes."""
    trace = trace_call(call)
    with report_unliftable():
        algorithm = derive_algorithm(trace, "em")
        return compile_call(call, trace, "em", lambda *_: load_plan(generate_plan_source(algorithm))), algorithm


def compile_variant(variant: ModelVariant) -> str:
    """Return the source of the plan for `variant`, which is traced on a small example."""
    call = build_call(variant.program, (), build_variant_example(variant), method=variant.method)
    return compile_call(call, trace_program(call), variant.method).source


def compile_row_update(method: str) -> str:
    """Return the source of the `RowUpdate` that IBM Model 1 derives for its translation table."""
    _print_compilation_notice()
    call = build_call("ibm1", (), BUILT_INS["ibm1"].example, method=method)
    algorithm = require_verified_steps(METHODS[method](lift_program(trace_program(call)).program))
    source = generate_row_update_source(algorithm, "translation")
    validate_row_update(load_plan(source), method)
    return source
