"""One bar for each case: Treadle's time over a peer's, so slower cases are to the right of 1."""

from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator

from summary import Results

_FASTER_COLOR, _SLOWER_COLOR = "#3274a1", "#d1603d"
_INCHES_PER_BAR = 0.17
_STYLE = {
    "font.size": 8,
    "font.sans-serif": ["DejaVu Sans", "Arial"],
    "svg.fonttype": "none",
    "svg.hashsalt": "treadle",  # the same results give the same file
    "axes.spines.top": False,
    "axes.spines.right": False,
}

Bars = dict[str, list[float]]


def write_chart(suites: list[Results], path: Path) -> None:
    panels = [(results, bars) for results in suites if (bars := _collect_ratios(results))]
    if not panels:
        return
    heights = [len(bars) + 3 for _, bars in panels]
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(7.5, _INCHES_PER_BAR * (sum(heights) + 2)), layout="constrained")
        column = figure.subplots(len(panels), sharex=True, squeeze=False, height_ratios=heights)
        for axes, (results, bars) in zip(column.flat, panels, strict=True):
            (_plot_points if results.is_against_eager else _plot_bars)(axes, bars)
            _format_axes(axes, bars)
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def _collect_ratios(results: Results) -> Bars:
    """The ratios by label: one for each case, or all of a family's in the random suite."""
    if not results.is_against_eager:
        return {row.name: [ratio] for row in results.rows if (ratio := row.compute_ratio_to_best())}
    families: Bars = {}
    for row in results.rows:
        if not row.is_excluded and (ratio := row.compute_ratio("treadle", "torch")):
            families.setdefault(row.group, []).append(ratio)
    return families


def _get_colors(ratios: list[float]) -> list[str]:
    return [_SLOWER_COLOR if ratio > 1 else _FASTER_COLOR for ratio in ratios]


def _plot_bars(axes: Axes, bars: Bars) -> None:
    ratios = [ratio for (ratio,) in bars.values()]
    container = axes.barh(
        range(len(bars)), [r - 1 for r in ratios], left=1, color=_get_colors(ratios)
    )
    axes.bar_label(container, [f"{ratio:.2f}" for ratio in ratios], padding=2)
    axes.set_title("Treadle's time ÷ the best peer's (lower is better)", loc="left")


def _plot_points(axes: Axes, bars: Bars) -> None:
    for index, ratios in enumerate(bars.values()):
        axes.scatter(ratios, [index] * len(ratios), s=12, c=_get_colors(ratios))
    axes.set_title("Random cases: Treadle eager ÷ PyTorch eager", loc="left")


def _format_axes(axes: Axes, bars: Bars) -> None:
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(
        FuncFormatter(lambda x, _: f"{x:g}" if x >= 1 else f"1/{1 / x:g}")
    )
    axes.xaxis.set_minor_locator(NullLocator())
    axes.use_sticky_edges = False
    axes.margins(x=0.1)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(bars)), list(bars))
    axes.set_ylim(len(bars) - 0.3, -0.7)
    axes.tick_params("y", length=0)
    axes.tick_params("x", labelbottom=True)
