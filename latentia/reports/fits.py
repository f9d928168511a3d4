"""Format a fit as text for a terminal."""

from collections.abc import Mapping, Sequence
from textwrap import indent
from typing import Any

import numpy as np

from latentia.runtime.array_types import Integers

Summary = Mapping[str, Any]  # as `Fit.summary` gives it
_BAYESIAN_METHODS = "vb", "gibbs", "nuts"  # the methods whose `params` are posterior means


def describe_fit(fit: Summary, row_numbers: Integers | None = None) -> str:
    """Format `fit`. `row_numbers` is as in `describe_rows`."""
    settings = ", ".join(f"{name}={value}" for name, value in fit["settings"].items() if value is not None)
    columns = f" of {', '.join(fit['columns'])}" if fit["columns"] else ""
    lines = [
        f"{fit['model']}{f'({settings})' if settings else ''} on {fit['rows']:.10g} rows{columns}",
        f"log-likelihood  {fit['log_likelihood']:.6f}"
        + " at the posterior means" * (fit["method"] in _BAYESIAN_METHODS),
        f"BIC             {fit['bic']:.3f} with {fit['n_parameters']} parameters",
        *_describe_method(fit),
        f"engine          {fit['engine']}",
    ]
    if rows := fit["diagnostics"].get("outlier_rows"):
        treatment = "treated as missing" if fit["diagnostics"]["outliers_omitted"] else "fitted"
        lines.append(f"outliers        {describe_rows(rows, row_numbers)}, {treatment}")
    if fit.get("states"):
        lines.append(f"states          {', '.join(fit['states'])}")
    for column, symbols in fit.get("symbols", {}).items():
        lines.append(f"symbols         {column}: {', '.join(symbols[:20])}{', …' if len(symbols) > 20 else ''}")
    for name, value in fit["params"].items():
        is_lexicon = name == "translation" and "words" in fit
        lines += [
            "",
            name,
            _format_translations(np.array(value), **fit["words"]) if is_lexicon else _format_array(value, "{:>11.6g}"),
        ]
        if name in fit["standard_errors"]:
            deviation_name = "posterior deviation" if fit["method"] in _BAYESIAN_METHODS else "standard error"
            lines += [f"± {deviation_name}", _format_array(fit["standard_errors"][name], "{:>11.3g}")]
    return "\n".join(lines)


def describe_rows(indices: Sequence[int], row_numbers: Integers | None = None, limit: int = 20) -> str:
    """List the first `limit` of the zero-based row `indices`, by their `row_numbers` in a file if those are given.

    >>> describe_rows([0, 4, 9], limit=2)
    'rows 1, 5 and 1 more (counting from 1)'
    """
    numbers = [index + 1 for index in indices] if row_numbers is None else sorted(row_numbers[list(indices)])
    origin = "(counting from 1)" if row_numbers is None else "of the table"
    rest = f" and {len(indices) - limit} more" * (len(indices) > limit)
    return f"row{'s' * (len(indices) > 1)} {', '.join(map(str, numbers[:limit]))}{rest} {origin}"


def _describe_method(fit: Summary) -> list[str]:
    status, diagnostics = "converged" if fit["converged"] else "NOT converged", fit["diagnostics"]
    if "chains" not in diagnostics:
        lines = [
            f"method          {fit['method']}, {status} after {fit['n_iter']} steps ({fit['e_steps']} E-steps in all)"
        ]
        return lines + [f"objective       {fit['objective_value']:.6f}, the {fit['objective']}"] * (
            fit["method"] != "em"
        )
    notes = [
        f"R-hat at most {diagnostics['r_hat']:.3f}",
        f"at least {diagnostics['effective_draws']:.0f} effective draws",
    ]
    notes += [f"{diagnostics['divergences']} divergences"] * bool(diagnostics["divergences"])
    notes += ["states relabelled"] * diagnostics["relabelled"] + [f"{name} held" for name in diagnostics["held"]]
    return [
        f"method          {fit['method']}, {status} in {diagnostics['chains']} × {diagnostics['draws']} draws",
        f"chains          {', '.join(notes)}",
    ]


def _format_translations(table: np.ndarray, source: Sequence[str], target: Sequence[str]) -> str:
    """List the five most probable translations of each source word. `table` is source × target."""
    width, lines = max(map(len, source)), []
    for word, row in zip(source, table, strict=True):
        likely = [f"{target[n]} {row[n]:.6f}" for n in np.argsort(-row, kind="stable")[:5] if row[n] >= 5e-7]
        lines.append(f"  {word:{width}}  {', '.join(likely)}")
    return "\n".join(lines)


def _format_array(value: Any, number_format: str) -> str:
    return indent(
        np.array2string(np.array(value, float), 110, formatter={"float_kind": number_format.format}, threshold=400),
        "  ",
    )


def describe_range(rows: Sequence[Summary], best: int) -> str:
    """Tabulate the fits for a range of K, marking the one whose K is `best`."""
    lines = [f"{'K':>4}  {'log-likelihood':>16}  {'parameters':>10}  {'BIC':>14}"]
    for row in rows:
        notes = ["best"] * (row["K"] == best) + ["collapsed"] * bool(row["collapsed"])
        notes += ["not converged"] * (not row["converged"])
        numbers = f"{row['K']:>4}  {row['log_likelihood']:>16.3f}  {row['n_parameters']:>10}  {row['bic']:>14.3f}"
        lines.append(f"{numbers}  {', '.join(notes)}".rstrip())
    return "\n".join(lines)
