"""Plots of a fit (the data by state, the objective by step, and BIC by K) and of a comparison of methods."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from latentia.compiler.model_registry import find_built_in
from latentia.errors import InputError
from latentia.reports.comparisons import Estimates
from latentia.reports.fits import Summary
from latentia.runtime.array_types import Array

try:
    from matplotlib import colormaps, rc_context
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator
except ImportError as error:
    raise InputError("plots need matplotlib: pip install 'latentia[plot]'") from error

_MAX_POINT_COUNT = 5000  # in a scatter plot
_MAX_STEP_COUNT = 1000  # of a sequence
_MAX_ENTRY_COUNT = 12  # per parameter, in a comparison
_STYLE: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}


class PlottableFit(Protocol):
    def decode(self) -> Mapping[str, np.ndarray]: ...
    def posterior(self, *args: Any) -> Mapping[str, np.ndarray]: ...
    def scores(self, *args: Any) -> Array: ...


def get_image_format(path: str) -> str:
    suffix = Path(path).suffix.lower().removeprefix(".")
    if suffix not in ("png", "svg", "pdf", "jpg", "jpeg"):
        raise InputError(f"cannot infer the image format of {path}: its extension must be .png, .svg or .pdf")
    return suffix


@rc_context(_STYLE)
def plot_fit(summary: Summary, history: Array, x: Array | None, weights: Array | None, fitted: PlottableFit) -> Figure:
    """Plot `summary` and the objective's `history`. `x` is None except for a built-in mixture or HMM."""
    widths = [1.7] * (x is not None) + [1.0] * (1 + ("candidates" in summary))
    figure = Figure(figsize=(3.8 * sum(widths), 4.2), layout="constrained")
    panels = iter(figure.subplots(1, len(widths), width_ratios=widths, squeeze=False)[0])
    if x is not None:
        axes = next(panels)
        if (built_in := find_built_in(summary["model"])) and built_in.is_chain:
            _plot_series(
                axes, summary, x.reshape(len(x), -1)[:_MAX_STEP_COUNT, 0], fitted.decode()["z"][:_MAX_STEP_COUNT]
            )
        elif summary["settings"].get("family") in ("categorical", "bernoulli"):
            _plot_category_probabilities(axes, summary)
        elif x.ndim == 1:
            _plot_histogram(axes, summary, x, weights, fitted)
        else:
            _plot_scatter(axes, summary, x, fitted.decode()["z"])
        if len(axes.get_legend_handles_labels()[0]) <= 12:
            axes.legend(frameon=False, ncols=6, loc="lower left", bbox_to_anchor=(0, 1), columnspacing=1)
    axes = next(panels)
    if chains := summary["diagnostics"].get("chains"):
        axes.plot(history.reshape(chains, -1).T, linewidth=0.4, alpha=0.7)
    else:
        axes.plot(history, ".-", color="0.2")
    axes.set(xlabel="draw" if chains else "step", ylabel=summary["objective"])
    axes.ticklabel_format(useOffset=False)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    for axes in panels:
        candidates = [row for row in summary["candidates"] if not row["collapsed"] or summary["collapsed"]]
        axes.plot([row["K"] for row in candidates], [row["bic"] for row in candidates], ".-", color="0.2")
        axes.plot(summary["K"], summary["bic"], "o", color="C3")
        axes.set(xlabel="K", ylabel="BIC")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def _build_state_styles(summary: Summary) -> list[dict[str, Any]]:
    K, names = summary["settings"]["K"], summary.get("states", [])
    palette = colormaps["tab10" if K <= 10 else "tab20"]
    return [{"color": palette(k % 20), "label": names[k] if k < len(names) else f"state {k}"} for k in range(K)]


def _plot_series(axes: Axes, summary: Summary, values: Array, states: np.ndarray) -> None:
    axes.plot(values, color="0.8", linewidth=0.7, zorder=0)
    for k, style in enumerate(_build_state_styles(summary)):
        axes.scatter(np.flatnonzero(states == k), values[states == k], s=14, **style)
    axes.set(xlabel="row", ylabel=summary["columns"][0])
    if 0 < len(symbols := summary.get("symbols", {}).get(summary["columns"][0], [])) <= 25:
        axes.set_yticks(range(len(symbols)), symbols)


def _plot_category_probabilities(axes: Axes, summary: Summary) -> None:
    """Draw a bar for each state's probability of each category."""
    columns, probs, symbols = summary["columns"], np.array(summary["params"]["probs"]), summary.get("symbols", {})
    probs = probs.reshape(len(probs), len(columns), -1)
    if summary["settings"]["family"] == "bernoulli":
        categories = [(c, 0, f"{name} = {symbols.get(name, '1')[-1]}") for c, name in enumerate(columns)]
    else:
        categories = [
            (c, v, f"{name} = {symbol}") for c, name in enumerate(columns) for v, symbol in enumerate(symbols[name])
        ]
    column, value, labels = zip(*categories[:40], strict=True)
    for k, style in enumerate(_build_state_styles(summary)):
        width = 0.8 / len(probs)
        axes.bar(np.arange(len(labels)) - 0.4 + (k + 0.5) * width, probs[k, column, value], width, **style)
    axes.set_xticks(range(len(labels)), labels, rotation=45, ha="right")
    axes.set(ylabel="probability")


def _plot_histogram(axes: Axes, summary: Summary, x: Array, weights: Array | None, fitted: PlottableFit) -> None:
    family, is_observed = summary["settings"].get("family", "gaussian"), ~np.isnan(x)
    low, high = x[is_observed].min(), x[is_observed].max()
    if family == "gaussian":
        margin = (high - low) / 20 or 1.0
        grid, bins = np.linspace(low - margin, high + margin, 600), np.linspace(low - margin, high + margin, 41)
    else:
        stride = 1 + (high - low) // 100
        grid, bins = np.arange(low, high + 1, 1 + (high - low) // 600), np.arange(low - 0.5, high + stride, stride)
    axes.hist(
        x[is_observed],
        bins.tolist(),
        weights=None if weights is None else weights[is_observed],
        density=True,
        color="0.85",
    )
    axes.set(xlabel=summary["columns"][0], ylabel="density" if family == "gaussian" else "probability")
    if family != "binomial" or "trials" in summary["settings"]:  # else the distribution varies by row
        density, line = np.exp(fitted.scores(grid)), "-" if family == "gaussian" else ".-"
        axes.plot(grid, density, line, color="0.2", label="mixture")
        for responsibility, style in zip(fitted.posterior(grid)["z"].T, _build_state_styles(summary), strict=True):
            axes.plot(grid, density * responsibility, line, linewidth=1.2, **style)


def _plot_scatter(axes: Axes, summary: Summary, x: Array, states: np.ndarray) -> None:
    """Plot the first two columns of `x`, with each Gaussian's ellipse at two standard deviations."""
    row_indices = np.random.default_rng(0).permutation(len(x))[:_MAX_POINT_COUNT]
    angles = np.linspace(0, 2 * np.pi, 100)
    for k, style in enumerate(_build_state_styles(summary)):
        rows = x[row_indices[states[row_indices] == k]]
        axes.scatter(rows[:, 0], rows[:, 1], s=10, alpha=0.7, linewidths=0, **style)
        for name in summary["params"].keys() & {"covariances", "precisions"}:
            covariance_type, matrices = summary["settings"].get("covariance", "full"), np.array(summary["params"][name])
            matrix = (
                matrices
                if covariance_type == "tied"
                else matrices[k]
                if covariance_type == "full"
                else matrices[k] * np.eye(x.shape[1])
            )
            matrix = matrix if name == "covariances" else np.linalg.inv(matrix)
            ellipse = 2 * np.linalg.cholesky(matrix[:2, :2]) @ np.array([np.cos(angles), np.sin(angles)])
            axes.plot(*(ellipse.T + summary["params"]["means"][k][:2]).T, color=style["color"])
    axes.set(xlabel=summary["columns"][0], ylabel=summary["columns"][1])


@rc_context(_STYLE)
def plot_comparison(methods: Sequence[str], estimates: Estimates) -> Figure:
    """Draw one panel per parameter entry, with each method's estimate ± 2 deviations."""
    entries = [entry for by_entry in estimates.values() for entry in list(by_entry.items())[:_MAX_ENTRY_COUNT]]
    column_count = min(4, len(entries))
    row_count = -(-len(entries) // column_count)
    figure = Figure(
        figsize=(0.5 + 2.5 * column_count, 0.3 + row_count * (0.7 + 0.2 * len(methods))), layout="constrained"
    )
    for index, (label, by_method) in enumerate(entries):
        axes = figure.add_subplot(row_count, column_count, index + 1, title=label, ylim=(len(methods) - 0.5, -0.5))
        for n, method in enumerate(methods):
            value, deviation = by_method.get(method, (np.nan, np.nan))
            axes.errorbar(value, n, xerr=2 * deviation, fmt="o", markersize=4, color=f"C{n}")
        axes.set_yticks(range(len(methods)), methods if index % column_count == 0 else [""] * len(methods))
        axes.title.set_fontsize("medium")
        axes.xaxis.set_major_locator(MaxNLocator(3))
    if len(entries) < sum(map(len, estimates.values())):
        figure.supxlabel(f"at most {_MAX_ENTRY_COUNT} entries of each parameter", fontsize="small")
    return figure
