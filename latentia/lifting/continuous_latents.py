"""Classify unobserved continuous sample sites as latent variables or as parameters with priors."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from latentia.lifting import loop_rolling
from latentia.lifting.tracing import ProgramTrace, SiteRecord, TensorNode, iter_nodes

SELECTING_OPERATIONS = {"__getitem__", "gather", "index_select", "take", "where", "matmul", "__matmul__", "einsum"}
_COMBINING_OPERATIONS = SELECTING_OPERATIONS | {"sum", "mean", "dot", "mv", "mm", "linear", "__rmatmul__"}
_MIN_ROW_COUNT = 10  # below this, a site's size often equals the row count by coincidence


class SiteDependencies(NamedTuple):
    inputs: dict[str, frozenset[str]]  # by site: the parameters and continuous sites that its distribution reads
    selected: set[str]  # the parameters and continuous sites that a discrete latent indexes
    combined: set[str]  # those whose entries are indexed or summed, as coefficients are


def find_continuous_latents(trace: ProgramTrace) -> dict[str, str]:
    """Return each continuous site that must be integrated out, with the reason.

    A site is a parameter only if its prior is fixed, and it is global or has one value per state of a discrete latent.
    """
    continuous_sites = [record for record in trace.sites if record.kind == "prior"]
    if not continuous_sites:
        return {}
    inputs, selected, combined = _trace_dependencies(trace.sites)
    likelihood_inputs = [inputs[record.name] for record in trace.sites if record.kind != "prior"]
    # A normal-Wishart mean reads a precision, but the data determine that precision directly.
    directly_determined = frozenset().union(*likelihood_inputs) - trace.initial.keys()
    state_counts = {loop_rolling.count_latent_values(record) for record in trace.latents if "probs" in record.arguments}
    row_plates = {plate for record in trace.latents for plate in record.plates}
    loop_locals = _find_loop_locals([record.name for record in continuous_sites], likelihood_inputs) - selected
    row_counts = {size for record in trace.sites if record.kind == "observed" for _, _, size in record.plates[:1]}
    row_shapes = {(count,) for count in row_counts if count >= _MIN_ROW_COUNT}

    reasons = {}
    for record in continuous_sites:
        is_per_state = record.name in selected and any(size in state_counts for _, _, size in record.plates)
        plates = [plate[0] for plate in record.plates if plate in row_plates or not is_per_state]
        if hyperparameters := inputs[record.name] - directly_determined:
            reasons[record.name] = f"its distribution has the learned parameter {min(hyperparameters)!r}"
        elif plates:
            reasons[record.name] = f"it is in the plate {plates[0]!r}"
        elif record.name in loop_locals:
            reasons[record.name] = "it is sampled once for each step of a loop over the data"
        elif record.shape[:1] in row_shapes and record.name not in combined:
            reasons[record.name] = f"it has one value for each of the {record.shape[0]} rows"
    return reasons


def _find_loop_locals(names: Iterable[str], likelihood_inputs: Iterable[frozenset[str]]) -> set[str]:
    """Return the `names` sampled in a loop (`u_0`, `u_1`, ...), unless one site reads them all, like coefficients."""
    loops = defaultdict(set)
    for name in names:
        loops[loop_rolling.get_name_pattern(name)].add(name)
    read_together = {
        name_pattern
        for inputs in set(likelihood_inputs)
        for name_pattern, count in Counter(map(loop_rolling.get_name_pattern, inputs)).items()
        if count == len(loops.get(name_pattern, ()))
    }
    return {
        name
        for name_pattern, members in loops.items()
        if len(members) >= loop_rolling.MIN_LOOP_LENGTH and name_pattern not in read_together
        for name in members
    }


def _trace_dependencies(records: Iterable[SiteRecord]) -> SiteDependencies:
    """Traverse the recorded operations depth first, with an explicit stack, as a recurrence can be of any depth."""
    leaves: dict[TensorNode, frozenset[str]] = {}
    dependencies = SiteDependencies({}, set(), set())
    for record in records:
        arguments = [node for key, node in record.arguments.items() if key != "value" or record.kind == "observed"]
        stack = list(arguments)
        while stack:
            node = stack.pop()
            operands = [] if node.is_constant else list(iter_nodes((*node.args, *node.kwargs.values())))
            if pending := [operand for operand in operands if operand not in leaves]:
                stack += [node, *pending]
                continue
            leaves[node] = frozenset(node.args[:1] if node.op == "param" else ()).union(
                *map(leaves.__getitem__, operands)
            )
            if node.op in _COMBINING_OPERATIONS:
                dependencies.combined.update(leaves[node])
            if node.op in SELECTING_OPERATIONS and node.latent_names:
                dependencies.selected.update(*(leaves[operand] for operand in operands if not operand.latent_names))
        dependencies.inputs[record.name] = frozenset().union(*map(leaves.__getitem__, arguments))
    return dependencies
