"""`latentia predict`: apply a saved fit to a table."""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from latentia.api.fitting import load
from latentia.cli.streams import write_data
from latentia.cli.tables import TABLE_HELP, InputReport, add_table_options, read_table_argument
from latentia.compiler.model_registry import find_built_in
from latentia.errors import InputError
from latentia.fitting.result import Fit
from latentia.fitting.table_mapping import TableMapping
from latentia.formats.tables import Table, write_table
from latentia.formats.tables.arrow import build_string_array, wrap_numpy


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("fit", metavar="FIT", help="from latentia fit --save")
    parser.add_argument("table", metavar="TABLE", help=TABLE_HELP)
    parser.add_argument("--model", metavar="file.py:function", help="your own program, if the fit is of one")
    parser.add_argument("--columns", metavar="A,B", help="the table's columns for the fitted ones, if named otherwise")
    parser.add_argument("--sequence", metavar="COL", help="names each row's sequence; default: as in the fit")
    parser.add_argument("--json", action="store_true", help="print JSON instead of the annotated table")
    add_table_options(parser)


def run(options: Namespace) -> int:
    fitted = load(options.fit, options.model)
    options.missing = options.missing or fitted.table.get("missing")
    table = read_table_argument(options)
    mapping = _restore_mapping(fitted, table, options.columns.split(",") if options.columns else [])
    if options.sequence:
        if not mapping.chain:
            raise InputError("--sequence applies only to a model of sequences")
        mapping = replace(mapping, sequence=options.sequence)
    # An empty row gets a state too, unless the model needs a cell of it: a sequence, trials or a program's argument.
    is_cell_required = mapping.sequence or mapping.trials or not (mapping.family or mapping.chain)
    used = table.drop_empty_rows() if is_cell_required else table
    predictor = fitted.bind_data(**mapping.build_arguments(used))
    states, posterior = (next(iter(sites.values())) for sites in (predictor.decode(), predictor.posterior()))
    if states.size != len(used.lines):
        raise InputError(
            f"predict needs one state per row, but got {states.size} states for {len(used.lines)} rows. "
            "Use latentia.load in Python."
        )
    states, posterior = states.reshape(-1), posterior.reshape(states.size, -1)
    names = _build_state_names(mapping.states, posterior.shape[1])
    indices = wrap_numpy(np.argsort(mapping.group_rows(used)[0]))  # of each row of `table` in `states`
    if used is not table:
        is_dropped = ~np.isin(table.lines, used.lines)
        indices = indices.take(pa.array(np.cumsum(~is_dropped) - 1, mask=is_dropped))
    codes = wrap_numpy(states).take(indices)
    labels = build_string_array(names).take(codes) if mapping.states else codes
    report = InputReport(used.skipped_rows, notes=[*table.notes, *mapping.describe_missing_markers(used)])
    report.print_messages()
    if options.json:
        rows = posterior.tolist()
        result = {"log_likelihood": predictor.score(), "states": labels.to_pylist()}
        result["posterior"] = [None if index is None else rows[index] for index in indices.to_pylist()]
        print(json.dumps(result | report.to_json()))
        return 0
    probabilities = (wrap_numpy(column).take(indices) for column in posterior.T)
    added = {"state": labels, **dict(zip((f"p_{name}" for name in names), probabilities, strict=True))}
    prefix = ""
    while any(prefix + name in table.columns for name in added):
        prefix += "fitted_"
    write_data(write_table(table, {prefix + name: cells for name, cells in added.items()}))
    return 0


def _build_state_names(labels: Sequence[str], state_count: int) -> list[str]:
    """Name each state that has no label by its index, or by `state_N` where a label already has that name."""
    return [*labels, *(f"state_{k}" if str(k) in labels else str(k) for k in range(len(labels), state_count))]


def _restore_mapping(fitted: Fit, table: Table, renamed: Sequence[str]) -> TableMapping:
    """Return the mapping saved with `fitted`, applied to the columns `renamed` if there are any."""
    if "words" in fitted.table:
        raise InputError("this is a fit to sentence pairs. To align new ones, use latentia align.")
    if fitted.table:
        mapping = TableMapping(**fitted.table)
    elif "K" in fitted.settings:  # saved from Python, where any symbols were already codes
        chain = (built_in := find_built_in(fitted.model)) is not None and built_in.is_chain
        columns = TableMapping.infer_for_built_in(
            table, renamed or fitted.columns, "gaussian", [], False, chain
        ).columns
        return TableMapping(columns, "gaussian", chain=chain)
    else:
        raise InputError("this fit was not made from a table. Use latentia.load in Python.")
    if not renamed:
        return mapping
    if len(renamed) != len(mapping.columns) or mapping.family is None:
        raise InputError(f"the fit needs the columns {', '.join(mapping.columns)}")
    new_names = dict(zip(mapping.columns, renamed, strict=True))
    symbols = {new_names[name]: categories for name, categories in mapping.symbols.items()}
    return replace(mapping, columns=renamed, symbols=symbols)
