"""Draws a sweep: overhead and peak against the budget, or registers against cost for the settings of options."""

from __future__ import annotations

import io
from itertools import takewhile
from math import nan
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jitir.errors import UsageError
from jitir.files import FilePath
from jitir.tools.output import write_output
from jitir.tools.report.budgets import OK, OVER, Sweep, SweepRow

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_FORMATS = ("png", "svg", "pdf")
_MOST_NAMED = 10  # Lines. More than this cannot be told apart, so they are coloured by pipeline.
_MOST_TICKS = 16
_MARKERS = "o^sDv"
_REGISTERS = "registers used, reserved ones included"
_BUDGET = "registers per thread (--regs)"
_GREY = "#666666"
_Key = tuple[str, str, str]  # File, kernel and pipeline.
_Legend = dict[str, Any]  # A line for each label.


def plot_format(path: FilePath) -> str:
    """Fails if a plot cannot be drawn there, so that a command can ask before its long work."""
    suffix = Path(path).suffix.lower().removeprefix(".")
    if suffix not in _FORMATS:
        raise UsageError(f"the name of a plot ends in .png, .svg or .pdf; got {path}")
    _new_figure()
    return suffix


def _new_figure() -> Figure:
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise UsageError("a plot needs matplotlib; in jitir's folder, run: pip install -e '.[plot]'") from None
    return Figure(figsize=(10, 4.6), layout="constrained")


def plot(result: Sweep, path: FilePath | None = None) -> Figure:
    """A matplotlib figure, which is also saved if there is a path."""
    series: dict[_Key, list[SweepRow]] = {}
    for row in result.rows:
        if row.overhead is not None:
            series.setdefault((row.file, row.kernel, row.pipeline), []).append(row)
    if not series:
        raise UsageError("the sweep has no figures to plot")
    figure = _new_figure()
    kernels = list(dict.fromkeys(key[:2] for key in series))
    title = f"{len(kernels)} kernels" if len(kernels) > 1 else ": ".join(filter(None, kernels[0]))
    if any(row.setting for row in result.rows):
        legend, columns = _by_setting(figure, series), 3
    else:
        legend, columns = _by_budget(figure, series, relative=len(kernels) > 1), 2 if len(kernels) > 1 else 4
        title += ", one line for each kernel and pipeline" * (len(kernels) > 1)
    for axes in figure.axes:
        axes.grid(alpha=0.25)
    figure.suptitle(_plain(title))
    figure.legend(legend.values(), map(_plain, legend), loc="outside lower center", ncols=columns)
    if path is not None:
        image = io.BytesIO()
        figure.savefig(image, format=plot_format(path), dpi=100)
        write_output(path, image.getvalue())
    return figure


def _by_setting(figure: Figure, series: dict[_Key, list[SweepRow]]) -> _Legend:
    """One line for each kernel, pipeline and budget, through its settings."""
    trade, needs = figure.subplots(1, 2)
    settings = list(dict.fromkeys(row.setting for rows in series.values() for row in rows))
    budgets = sorted({row.regs or 0 for rows in series.values() for row in rows})
    lines = [
        (f"{label}, {regs} registers" if len(budgets) > 1 else label, its)
        for label, rows in zip(_labels(list(series), by_pipeline=False), series.values())
        for regs in budgets
        if (its := [row for row in rows if row.regs == regs])
    ]
    legend: _Legend = {}
    for number, (label, rows) in enumerate(lines):
        style, places = _style(number, len(lines) > _MOST_NAMED), [settings.index(row.setting) for row in rows]
        regs, costs = [row.regs_needed for row in rows], [row.overhead for row in rows]
        legend[label] = _draw(trade, rows, costs, style, regs)
        _draw(needs, rows, regs, style, places)
        legend |= _draw_vendor(needs, places, [row.vendor_regs for row in rows], style)
    _name_points(trade, [row for _, rows in lines for row in rows])
    if any(row.status == OVER for _, rows in lines for row in rows):
        legend["over budget: does not fit"] = needs.plot([], [], "x", color=_GREY)[0]
    trade.set(title="Registers against cost", xlabel=_REGISTERS, ylabel="overhead per thread, estimated")
    trade.margins(0.15)
    trade.locator_params("x", integer=True, min_n_ticks=1)
    needs.set(title="Registers by setting", ylabel=_REGISTERS)
    needs.locator_params("y", integer=True, min_n_ticks=1)
    ticks = range(0, len(settings), -(-len(settings) // _MOST_TICKS))
    needs.set_xticks(ticks, [_plain(settings[at] or "not varied") for at in ticks], rotation=30, ha="right")
    return legend


def _name_points(axes: Axes, rows: list[SweepRow]) -> None:
    """Points that nearly coincide share one label, which lists them from the top down."""
    low, high = axes.get_ylim()
    labels: dict[tuple[int, float], dict[str, None]] = {}
    for row in sorted(rows, key=lambda row: -(row.overhead or 0)) if len(rows) <= _MOST_TICKS else ():
        x, y = row.regs_needed or 0, row.overhead or 0
        near = (point for point in labels if point[0] == x and point[1] - y < (high - low) / 12)
        labels.setdefault(next(near, (x, y)), {})[row.setting] = None
    for point, settings in labels.items():
        axes.annotate(_plain("\n".join(settings)), point, xytext=(6, 6), textcoords="offset points", fontsize=8)


def _by_budget(figure: Figure, series: dict[_Key, list[SweepRow]], relative: bool) -> _Legend:
    """One line for each kernel and pipeline. With `relative`, overheads are shares of each input's."""
    overhead, peak = figure.subplots(1, 2, sharex=True)
    crowded = relative and len(series) > _MOST_NAMED
    spills = all(row.spill_bytes is not None for rows in series.values() for row in rows)
    labels = _labels(list(series), by_pipeline=crowded)
    styles = {label: _style(number, crowded) for number, label in enumerate(dict.fromkeys(labels))}
    legend: _Legend = {}
    for label, rows in zip(labels, series.values()):
        costs = [row.spill_bytes if spills else _percent_left(row) if relative else row.overhead for row in rows]
        caps = [row.regs or 0 for row in rows]
        legend[label] = (
            overhead.plot(caps, costs, **styles[label])[0] if spills else _draw(overhead, rows, costs, styles[label])
        )
        legend |= _draw_vendor(overhead, caps, [row.vendor_spill_bytes for row in rows], styles[label])
        _draw_vendor(peak, caps, [row.vendor_regs for row in rows], styles[label])
        _draw(peak, rows, [row.regs_needed for row in rows], styles[label])
    if any(row.status == OVER for rows in series.values() for row in rows):
        legend["over budget: does not fit"] = peak.plot([], [], "x", color=_GREY)[0]
    budgets = sorted({row.regs or 0 for rows in series.values() for row in rows})
    legend["budget"] = peak.plot(budgets, budgets, "--", color=_GREY, linewidth=1, zorder=1)[0]
    scale = "% of the input's instructions, estimated" if relative else "instructions per thread, estimated"
    title, scale = ("Spills", "bytes of spill stores and loads in the code") if spills else ("Overhead", scale)
    overhead.set(title=f"{title} (lower is better)", ylabel=scale, xlabel=_BUDGET, ylim=(0, None))
    peak.set(title="Peak (fits on or below the dashed line)", ylabel=_REGISTERS, xlabel=_BUDGET)
    peak.locator_params(integer=True)
    if len(budgets) <= _MOST_TICKS:
        peak.set_xticks(budgets)  # The two share that axis.
    return legend


def _style(number: int, crowded: bool) -> dict[str, Any]:
    """Hollow markers of different shapes keep lines visible where they coincide."""
    return {
        "color": f"C{number}",
        "marker": _MARKERS[number % len(_MARKERS)],
        "markerfacecolor": "none",
        "markersize": 3 if crowded else 8,
        "linewidth": 0.8 if crowded else 1.6,
    }


def _percent_left(row: SweepRow) -> float:
    return 100 * (row.overhead or 0) / row.input_overhead if row.input_overhead else 100


def _labels(keys: list[_Key], by_pipeline: bool) -> list[str]:
    """The parts in which the lines differ, without the folder that all of the files share."""
    files, kernels, pipelines = (set(column) for column in zip(*keys))
    if by_pipeline or len(files) == len(kernels) == 1:
        return [pipeline for _, _, pipeline in keys]
    folders = zip(*(Path(file).parent.parts for file in files))
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, folders)))
    labels = []
    for file, kernel, pipeline in keys:
        parts = [("/".join(Path(file).parts[shared:]), files), (kernel, kernels), (pipeline, pipelines)]
        labels.append(", ".join(part for part, choices in parts if len(choices) > 1 and part))
    return labels


def _plain(text: str) -> str:
    """matplotlib reads text between dollar signs as a formula."""
    return text.replace("$", r"\$")


def _draw(
    axes: Axes, rows: list[SweepRow], values: list[Any], style: dict[str, Any], at: list[Any] | None = None
) -> Any:
    """A line through the budgets that are met, and a cross at each one that is not."""
    regs: list[Any] = at or [row.regs for row in rows]
    met = [value if row.status == OK else nan for row, value in zip(rows, values)]
    unmet = [value if row.status == OVER else nan for row, value in zip(rows, values)]
    axes.plot(regs, unmet, "x", color=style["color"], markersize=style["markersize"])
    return axes.plot(regs, met, **style)[0]


def _draw_vendor(axes: Axes, at: list[int], values: list[Any], style: dict[str, Any]) -> _Legend:
    """Its entry for the legend, if the compiler was asked."""
    if None in values:
        return {}
    axes.plot(at, values, ":", color=style["color"], marker="*", markersize=style["markersize"])
    return {"the vendor's compiler; the others are the model": axes.plot([], [], ":*", color=_GREY)[0]}
