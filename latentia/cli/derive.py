"""`latentia derive`."""

from argparse import ArgumentParser, Namespace

from latentia.cli.models import add_model_arguments, parse_model_call
from latentia.cli.streams import write_data
lazy from latentia.api.deriving import derive


def configure(parser: ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("--method", choices=("em", "map", "vb", "gibbs"), default="em")
    parser.add_argument("--format", choices=("text", "latex", "markdown", "html"), default="text")
    parser.add_argument(
        "--only", metavar="WORD", action="append", help="keep the sections with this word in their title"
    )


def run(options: Namespace) -> int:
    model, args, kwargs = parse_model_call(options)
    derivation = derive(model, *args, method=options.method, kwargs=kwargs)
    document = (derivation.only(*options.only) if options.only else derivation).format(options.format)
    if options.format == "text":
        print(document, end="")
    else:
        write_data(document)
    return int(any(step.verdict and step.verdict.kind == "wrong" for step in derivation.steps))
