"""The arguments with which `derive` and `verify` name a model."""

from argparse import ArgumentParser, Namespace
from typing import Any

from latentia.cli.tables import InputReport, add_table_options, read_table_argument
from latentia.compiler.model_loading import resolve_model, unpack_model_factory
from latentia.compiler.model_registry import BUILT_INS, Model
from latentia.compiler.variants import COVARIANCES, FAMILIES
from latentia.errors import InputError
lazy from latentia.fitting.table_mapping import TableMapping


def add_model_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=f"{', '.join(BUILT_INS)} or file.py:function")
    parser.add_argument("table", metavar="TABLE", nargs="?", help="for a program whose arguments are its columns")
    parser.add_argument("-k", type=int, help="for a program that takes K")
    parser.add_argument("--family", choices=FAMILIES, help="what a state of a built-in mixture or HMM emits")
    parser.add_argument("--covariance", choices=(*COVARIANCES, "scalar"), help="default: full")
    parser.add_argument("--components", action="store_true", help="each state of an HMM emits from a mixture")
    parser.add_argument("--stop", action="store_true", help="each state of an HMM may end the sequence")
    add_table_options(parser)


def parse_model_call(options: Namespace) -> tuple[Model, tuple[Any, ...], dict[str, Any]]:
    model = resolve_model(options.model)
    flags = {"family": options.family, "covariance": options.covariance, "M": options.components, "stop": options.stop}
    settings = {name: value for name, value in flags.items() if value}
    if isinstance(model, str):
        if options.table:
            raise InputError(
                f"{model} is derived from a built-in example, so it takes no TABLE, but got {options.table}"
            )
        return model, (), settings
    if settings:
        raise InputError("--family, --covariance, --components and --stop are for the built-in models")
    if options.table is None:
        return *unpack_model_factory(model), {}
    table = read_table_argument(options)
    mapping, state_count_name = TableMapping.infer_for_program(table, model, has_state_count=bool(options.k))
    if state_count_name and not options.k:
        raise InputError("-k is needed")
    table = table if mapping.chain else table.drop_empty_rows()
    InputReport(table.skipped_rows, notes=table.notes).print_messages()
    return model, (), mapping.build_arguments(table) | ({state_count_name: options.k} if state_count_name else {})
