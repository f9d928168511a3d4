"""Translate the flags and the table of `latentia fit` into calls of `latentia.fit`."""

import sys
import warnings
from argparse import Namespace
from collections.abc import Callable, Set
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from latentia.api.fitting import fit
from latentia.cli.tables import InputReport, read_table_argument
from latentia.compiler.model_loading import resolve_model, unpack_model_factory
from latentia.compiler.model_registry import BUILT_INS, BuiltIn, Model
from latentia.errors import InputError
from latentia.fitting.column_selection import describe_unused_column
from latentia.fitting.model_selection import find_most_inclusive
from latentia.fitting.result import Fit
from latentia.fitting.sources import Shards
from latentia.fitting.table_mapping import TableMapping
from latentia.fitting.warnings import OutlierWarning, describe_outliers
from latentia.formats.tables import Table, is_parquet
from latentia.formats.tables.table import SkippedRow
from latentia.runtime.array_types import Integers
lazy from latentia.alignment.dense_arguments import read_dense_corpus
lazy from latentia.formats.tables.parquet import Parquet

_PARQUET_SAMPLE_SIZE = 5000  # rows from which the default columns and family are inferred
_SEARCH_OPTIONS = "method", "engine", "seed", "n_init", "max_iter", "tol"
_FIT_OPTIONS = *_SEARCH_OPTIONS, "chains", "draws", "warmup", "client", "checkpoint"
_MODEL_FLAGS = frozenset().union(*(built_in.flags for built_in in BUILT_INS.values()))


class FitResults(NamedTuple):
    fits: dict[int, Fit]  # by K
    data: dict[str, Any]  # the arrays to plot, if a built-in's data are in memory
    report: InputReport
    row_numbers: Integers | None = None  # in the table, of each row of a built-in's data


class ColumnBinding(NamedTuple):
    mapping: TableMapping
    settings: dict[str, Any]  # the model's other keyword arguments
    state_count_name: str | None  # the argument that `-k` sets


def fit_models(options: Namespace) -> FitResults:
    model = resolve_model(options.model)
    if options.table is None:
        return FitResults({0: _fit_model(options, 0, *_load_example_call(model, options))}, {}, InputReport())
    built_in = BUILT_INS[model] if isinstance(model, str) else None
    if built_in and built_in.table_layout == "sentence_pairs":
        return _fit_pairs(built_in.name, options)
    can_stream = is_parquet(options.table) and options.method in ("em", "hard") and not options.missing
    if built_in and built_in.table_layout == "matrix" and can_stream:
        return _fit_parquet(built_in, options)
    return _fit_table(model, built_in, read_table_argument(options), options)


def _fit_table(model: Model, built_in: BuiltIn | None, table: Table, options: Namespace) -> FitResults:
    if is_matrix := built_in is not None and built_in.table_layout == "matrix":
        assert built_in is not None
        mapping, settings, state_count_name = _map_built_in_columns(built_in, table, options)
    else:
        mapping, settings, state_count_name = _map_named_columns(model, table, options)
    mapping, extras = replace(mapping, sequence=options.sequence, missing=options.missing), {}
    if not mapping.chain or mapping.sequence:  # in a single sequence an empty row is a time step
        table = table.drop_empty_rows()
    if options.weights:
        extras["weights"] = mapping.read_weights(table, options.weights)
    if options.labels:
        mapping, extras["labels"] = mapping.read_labels(table, options.labels)
    state_counts = options.k or ([len(mapping.states)] if state_count_name else [0])
    if state_count_name and state_counts[0] < max(1, len(mapping.states)):
        too_few = f"-k must be at least the {len(mapping.states)} labels, not {state_counts[0]}"
        raise InputError(too_few if options.k else "-k is needed")
    data, report = mapping.build_arguments(table), _report_input(table, mapping, options)
    constants_by_count = {K: {state_count_name: K} if state_count_name else {} for K in state_counts}
    kwargs_by_count = {K: data | settings | constants for K, constants in constants_by_count.items()}
    row_numbers = table.lines[mapping.group_rows(table).order] if is_matrix else None
    fits = _fit_range(options, model, kwargs_by_count, row_numbers=row_numbers, **extras)
    for K, result in fits.items():
        constants = constants_by_count[K]
        saved_mapping = mapping if is_matrix else replace(mapping, constants={**mapping.constants, **constants})
        fits[K] = replace(result, columns=tuple(mapping.columns), table=asdict(saved_mapping))
    return FitResults(fits, data | extras if is_matrix else {}, report, row_numbers)


def _fit_parquet(built_in: BuiltIn, options: Namespace) -> FitResults:
    """Stream the table by shard, which requires that its symbols and labels are already integers from 0."""
    if not options.k:
        raise InputError("-k is needed")
    head = Parquet.open(options.table).read_table(_PARQUET_SAMPLE_SIZE)
    mapping, settings, _ = _map_built_in_columns(built_in, head, options)
    roles = {
        "sequence": options.sequence,
        "weights": options.weights,
        "labels": options.labels,
        "trials": mapping.trials,
    }
    columns = mapping.columns[0] if len(mapping.columns) == 1 else mapping.columns
    x = Shards.parquet(
        options.table, columns, **{role: name and head.resolve_name(name) for role, name in roles.items()}
    )
    report = _report_input(head, mapping, options)
    fits = _fit_range(options, built_in.name, {K: {"x": x, "K": K, **settings} for K in options.k})
    for K, result in fits.items():
        symbols = dict.fromkeys(mapping.symbols, tuple(map(str, range(result.settings.get("V", 0)))))
        fits[K] = replace(result, table=asdict(replace(mapping, sequence=options.sequence, symbols=symbols)))
    return FitResults(fits, {}, report)


def _fit_pairs(model: str, options: Namespace) -> FitResults:
    _reject_flags(options, set(), "weights", "labels")
    arguments, words, skipped_lines = read_dense_corpus(options.table)
    report = InputReport([SkippedRow(line, "a side is empty") for line in skipped_lines])
    report.print_messages()
    result = _fit_model(options, 0, model, (), kwargs=arguments)
    return FitResults({0: replace(result, table={"words": words})}, {}, report)


def _report_input(table: Table, mapping: TableMapping, options: Namespace) -> InputReport:
    """Print and return what the fit leaves out of `table`, and what it assumes."""
    roles = options.weights, options.labels, options.sequence, mapping.trials
    used = {table.resolve_name(name) for name in (*mapping.columns, *roles) if name}
    unused = [name for name in table.columns if name not in used] if mapping.family and not options.columns else []
    notes = [*table.notes, *mapping.describe_missing_markers(table)]
    if not options.family and mapping.family == "categorical" and all(map(table.is_numeric, mapping.columns)):
        notes.append("taking the numbers as symbols; else say --family poisson or gaussian")
    if table.empty_rows:
        first_line = table.lines[table.empty_rows[0]]
        notes.append(f"empty rows are time steps with missing values: {len(table.empty_rows)}, from row {first_line}")
    contents = {name: describe_unused_column(table, name, bool(options.weights)) for name in unused}
    report = InputReport(table.skipped_rows, contents, notes)
    report.print_messages()
    return report


def _map_built_in_columns(built_in: BuiltIn, table: Table, options: Namespace) -> ColumnBinding:
    """Stack the selected columns into the argument `x` of a built-in mixture or HMM."""
    _reject_flags(options, built_in.flags)
    trials = options.trials if options.trials and not options.trials.isdecimal() else None
    reserved = [name for name in (options.weights, options.labels, options.sequence, trials) if name]
    has_family = "family" in built_in.signature
    is_gaussian = not has_family or options.covariance or options.components
    family = options.family or ("binomial" if options.trials else "gaussian" if is_gaussian else None)
    if bool(options.trials) != (family == "binomial") or (options.covariance and family != "gaussian"):
        raise InputError("--trials and --family binomial require each other; --covariance requires --family gaussian")
    requested = [options.columns] if options.columns in table.columns else _split_names(options.columns)
    mapping = TableMapping.infer_for_built_in(
        table, requested, family, reserved, bool(options.weights), chain=built_in.is_chain
    )
    settings = {
        "family": mapping.family if has_family else None,
        "covariance": options.covariance,
        "trials": int(options.trials) if options.trials and not trials else None,
        "M": options.components,
        "stop": options.stop or None,
    }
    settings = {name: value for name, value in settings.items() if value is not None}
    return ColumnBinding(replace(mapping, trials=trials), settings, "K")


def _map_named_columns(model: Model, table: Table, options: Namespace) -> ColumnBinding:
    """Pass each column as the argument of the same name."""
    if isinstance(model, str):
        built_in = BUILT_INS[model]
        _reject_flags(options, built_in.flags)
        if options.trials and not options.trials.isdecimal():
            raise InputError(
                f"--trials must be an integer for {model}, not {options.trials!r}; "
                f"name a column of trial counts {built_in.trials_argument}"
            )
        constants = {built_in.trials_argument: int(options.trials)} if options.trials else {}
        columns = [name for name in built_in.signature if name not in ("prior", *constants)]
        return ColumnBinding(TableMapping(columns, constants=constants), {}, None)
    mapping, state_count_name = TableMapping.infer_for_program(table, model, has_state_count=bool(options.k))
    _reject_flags(options, {"k" if state_count_name else "", "sequence" if mapping.chain else ""})
    return ColumnBinding(mapping, {}, state_count_name)


def _load_example_call(model: Model, options: Namespace) -> tuple[Callable[..., Any], tuple]:
    if isinstance(model, str):
        raise InputError(f"{options.model} needs a TABLE")
    _reject_flags(options, set(), "weights", "labels")
    return unpack_model_factory(model)


def _fit_range(options: Namespace, model: Model, kwargs_by_count: dict[int, Any], **extras: Any) -> dict[int, Fit]:
    """Fit each state count K to the same rows, so that their BICs can be compared."""
    fits = {K: _fit_model(options, K, model, (), kwargs=kwargs, **extras) for K, kwargs in kwargs_by_count.items()}
    reference = find_most_inclusive(fits.values())
    for K, kwargs in kwargs_by_count.items():
        if fits[K].omitted_rows != reference.omitted_rows:
            print(f"latentia: refitting K = {K} with the outliers that another K kept", file=sys.stderr)
            fits[K] = _fit_model(options, K, model, (), kwargs=kwargs, fences=reference.fences, **extras)
    return fits


def _fit_model(
    options: Namespace, K: int, model: Model, args: tuple, row_numbers: Integers | None = None, **extras: Any
) -> Fit:
    fit_options = {name: getattr(options, name) for name in _FIT_OPTIONS}
    if options.prior:
        if not isinstance(model, str):
            raise InputError("--prior applies only to built-in models; a program declares its priors with pyro.sample")
        extras["kwargs"] = extras["kwargs"] | {"prior": dict(options.prior)}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        result = fit(model, *args, **fit_options, **extras, progress=sys.stderr.isatty())
    for warning in caught:
        prefix = f"K = {K}: " if len(options.k or ()) > 1 else ""
        message = describe_outliers(result, row_numbers) if warning.category is OutlierWarning else warning.message
        print(f"latentia: warning: {prefix}{message}", file=sys.stderr)
    return result


def _reject_flags(options: Namespace, allowed: Set[str], *others: str) -> None:
    built_in = BUILT_INS.get(options.model)
    is_default_family = built_in is not None and options.family == built_in.default_family
    for flag in sorted({*_MODEL_FLAGS, *others} - allowed):
        if getattr(options, flag) and not (flag == "family" and is_default_family):
            raise InputError(f"{'-k' if flag == 'k' else '--' + flag} does not apply to {options.model}")


def _split_names(listed: str | None) -> list[str]:
    return [name for name in (listed or "").split(",") if name.strip()]
