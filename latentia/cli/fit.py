"""`latentia fit`: fit a model to a table."""

import json
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from dataclasses import replace
from typing import Any

from latentia.cli.fit_inputs import fit_models
from latentia.cli.plotting import list_plot_outputs, save_plot
from latentia.cli.tables import TABLE_HELP, add_table_options
from latentia.compiler.model_registry import BUILT_INS
from latentia.compiler.variants import COVARIANCES, FAMILIES
from latentia.fitting.methods import METHODS
from latentia.fitting.model_selection import select_by_bic
from latentia.formats import saved
from latentia.formats.tables.table import SkippedRow
from latentia.inference.bayesian.mcmc import SamplingSchedule
from latentia.inference.convergence import MAX_ITER, TOL
from latentia.limits import MAX_STATE_COUNT, check_limit
from latentia.reports.fits import describe_fit, describe_range
from latentia.runtime.cluster import open_client
from latentia.runtime.files import CHECKPOINT, check_outputs
lazy from latentia.reports.plots import plot_fit


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=f"{', '.join(BUILT_INS)} or file.py:function")
    parser.add_argument("table", metavar="TABLE", nargs="?", help=f"sentence pairs, {TABLE_HELP}")
    model = parser.add_argument_group("the model")
    model.add_argument(
        "-k", type=_parse_range, metavar="K|K1..K2", help="the number of states, or a range to choose from by BIC"
    )
    model.add_argument("--family", choices=FAMILIES, help="the emission distribution")
    model.add_argument("--covariance", choices=(*COVARIANCES, "diag"), help="default: full")
    model.add_argument("--trials", metavar="N|COL", help="the trial count of a binomial, or its column")
    model.add_argument("--components", type=int, metavar="M", help="each state of an HMM emits from a mixture of M")
    model.add_argument("--stop", action="store_true", help="each state of an HMM may end the sequence")
    table = add_table_options(parser)
    table.add_argument("--columns", metavar="A,B", help="default: every column of numbers but identifiers and dates")
    table.add_argument("--weights", metavar="COL")
    table.add_argument("--labels", metavar="COL", help="each row's state, empty or -1 where it is unknown")
    table.add_argument("--sequence", metavar="COL", help="names each row's sequence; default: all rows are one")
    optimization = parser.add_argument_group("optimisation")
    optimization.add_argument("--method", choices=METHODS, default="em")
    optimization.add_argument("--engine", choices=("auto", "pyro"), default="auto")
    optimization.add_argument("--seed", type=int, default=0, metavar="S")
    optimization.add_argument("--n-init", type=int, metavar="N", help="starts; default: 4 to 12, or a program's own")
    optimization.add_argument("--max-iter", type=int, default=MAX_ITER, metavar="N")
    optimization.add_argument(
        "--tol", type=float, default=TOL, help="stop when the estimated remaining gain per row is below it"
    )
    bayes = parser.add_argument_group("the Bayesian methods")
    bayes.add_argument(
        "--prior", type=_parse_setting, action="append", metavar="NAME=VALUE", help="of a built-in; repeatable"
    )
    for name, description in (
        ("chains", "of a sampler"),
        ("draws", "kept from each chain"),
        ("warmup", "draws discarded"),
    ):
        default = getattr(SamplingSchedule, name)
        bayes.add_argument(
            f"--{name}", type=int, default=default, metavar="N", help=f"{description}; default: {default}"
        )
    scale = parser.add_argument_group("long fits")
    scale.add_argument("--scheduler", metavar="ADDRESS", help="distribute the rows over this Dask cluster")
    scale.add_argument("--checkpoint", metavar="FILE", help="records the progress; the same command resumes from it")
    output = parser.add_argument_group("the output")
    output.add_argument("--json", action="store_true")
    output.add_argument("--errors", action="store_true", help="add standard errors")
    output.add_argument("--save", metavar="OUT", help="for latentia predict and latentia.load")
    output.add_argument("--plot", metavar="OUT", help="a .png, .svg or .pdf file")


def run(options: Namespace) -> int:
    check_limit("the state count K", options.k[-1] if options.k else 0, MAX_STATE_COUNT)
    outputs = [
        (options.save, saved.get_file_kind("fit")),
        (options.checkpoint, CHECKPOINT),
        *list_plot_outputs(options.plot),
    ]
    check_outputs(outputs, [options.table, options.model.rpartition(":")[0]])
    with open_client(options.scheduler) as options.client:
        return _fit_and_report(options)


def _fit_and_report(options: Namespace) -> int:
    fits, data, report, row_numbers = fit_models(options)
    best = select_by_bic(fits.values())
    keys = "log_likelihood", "n_parameters", "bic", "converged", "collapsed"
    candidates = [{"K": K, **{key: getattr(fit, key) for key in keys}} for K, fit in fits.items()]
    if options.save:
        best.save(options.save)
    summary = best.to_dict(options.errors)
    summary |= {key: best.table[key] for key in ("symbols", "states", "words") if best.table.get(key)}
    if len(fits) > 1:
        summary |= {"K": next(K for K, fit in fits.items() if fit is best), "candidates": candidates}
    if options.plot:
        save_plot(plot_fit(summary, best.history, data.get("x"), data.get("weights"), best), options.plot)
    if options.json:
        outliers = [] if row_numbers is None else row_numbers[best.omitted_rows].tolist()
        skipped_rows = sorted([*report.skipped_rows, *(SkippedRow(row, "outlier") for row in outliers)])
        print(json.dumps(summary | replace(report, skipped_rows=skipped_rows).to_json()))
    else:
        comparison = [describe_range(candidates, summary["K"])] if len(fits) > 1 else []
        print(*comparison, describe_fit(summary, row_numbers), sep="\n\n")
    return 0


def _parse_setting(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    try:
        return name.strip(), json.loads(value)
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not of the form concentration=0.5 or centre=[0,1]") from None


def _parse_range(text: str) -> range:
    match = re.fullmatch(r"(\d+)(?:\.\.(\d+))?", text.strip())
    if not match or not 1 <= int(match[1]) <= int(match[2] or match[1]):
        raise ArgumentTypeError(f"{text!r} is neither a positive integer nor a range such as 1..5")
    return range(int(match[1]), int(match[2] or match[1]) + 1)
