"""`latentia verify`."""

from argparse import ArgumentParser, Namespace

from latentia.cli.models import add_model_arguments, parse_model_call
lazy from latentia.api.verifying import verify


def configure(parser: ArgumentParser) -> None:
    add_model_arguments(parser)


def run(options: Namespace) -> int:
    model, args, kwargs = parse_model_call(options)
    report = verify(model, *args, kwargs=kwargs)
    print(report)
    return int(not report.ok)
