"""One pair's posterior as a figure."""

from collections.abc import Sequence

from latentia.reports.plots import Figure, rc_context
from latentia.runtime.array_types import Array

_LABELLED = 120  # words a side, beyond which the axes show positions


@rc_context({"text.parse_math": False})
def plot_posterior(
    left: Sequence[str], right: Sequence[str], posterior: Array, links: Sequence[tuple[int, int]]
) -> Figure:
    cell = min(0.3, 20 / max(posterior.shape))  # inches
    figure = Figure(figsize=(cell * len(right) + 2.6, cell * len(left) + 1.6), layout="compressed")
    axes = figure.subplots()
    image = axes.imshow(posterior, cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
    axes.scatter([j for _, j in links], [i for i, _ in links], (20 * cell) ** 2, "darkorange", linewidths=0)
    axes.xaxis.tick_top()
    if max(posterior.shape) <= _LABELLED:
        axes.set_xticks(range(len(right)), right, rotation=60, ha="left", rotation_mode="anchor", fontsize=9)
        axes.set_yticks(range(len(left)), left, fontsize=9)
    axes.set_xlabel("dots: the chosen links", fontsize=9)
    figure.colorbar(image, label="p(link)")
    return figure
