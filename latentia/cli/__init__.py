"""The `latentia` command. Each subcommand is a module with `configure(parser)` and `run(options) -> exit status`."""

import argparse
import atexit
import gc
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from importlib import import_module

from latentia.cli.interrupts import propagate_interrupts
from latentia.cli.streams import wrap_streams
from latentia.errors import ConsistencyError, InputError

COMMANDS = {
    "check": "check a hand derivation line by line",
    "symbols": "list what each symbol of a derivation was taken to be",
    "derive": "derive a model's EM algorithm, checking every step",
    "verify": "compare a model's formulas, Pyro's enumeration and the code that fit runs",
    "fit": "fit a model to a table",
    "predict": "apply a saved fit to a table",
    "tag": "train, run or score a part-of-speech tagger",
    "align": "align the words of a parallel corpus",
}
EXIT_BAD_INPUT, EXIT_INTERNAL_ERROR = 2, 3
EXIT_INTERRUPTED, EXIT_BROKEN_PIPE = 130, 141  # 128 + SIGINT and SIGPIPE, as a shell reports them


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:  # run as a program: collections over the libraries' objects would dominate a short run
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
    with wrap_streams():
        try:
            with propagate_interrupts() if argv is None else nullcontext():
                options = parse_arguments(sys.argv[1:] if argv is None else argv)
                status = options.run(options)
                sys.stdout.flush()  # a full disk is an error too
                return status
        except KeyboardInterrupt:
            return EXIT_INTERRUPTED
        except BrokenPipeError:  # the command stopped early, so its own status is unknown
            return EXIT_BROKEN_PIPE
        except ConsistencyError as error:
            print(f"latentia: internal error: {error}", file=sys.stderr)
            return EXIT_INTERNAL_ERROR
        except MemoryError as error:
            print(f"latentia: out of memory. {error}".rstrip(), file=sys.stderr)
        except (InputError, OSError) as error:
            print(f"latentia: {error}", file=sys.stderr)
        return EXIT_BAD_INPUT


def parse_arguments(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="latentia", description="Derive, check and fit latent-variable models.", color=False
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if name in arguments[:1]:  # import only what is about to run
            module = import_module(f"latentia.cli.{name}")
            module.configure(command)
            command.set_defaults(run=module.run)
    return parser.parse_args(arguments)
