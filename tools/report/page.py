"""The report as one HTML page that needs no network."""

from __future__ import annotations

import re
from collections.abc import Iterable
from html import escape
from importlib.resources import files
from string import Template
from typing import Any

from jitir.ir.kernel import Kernel
from jitir.passes.registry import PassLike
from jitir.tools.report.breakdown import line_of
from jitir.tools.report.decisions import explain
from jitir.tools.report.peak import Pressure, Value, describe
from jitir.tools.report.table import figure

_NAME = re.compile(r"((?<![\w.$@])[A-Za-z_]\w*\b(?![(]| \{))")  # Not a type, a call or a label.
_CHUNK = 50  # Rows that the browser lays out together, and only once they come into view.


def to_html(kernel: Kernel, passes: str | Iterable[PassLike] | None = None, **settings: Any) -> str:
    """The kernel beside its optimised form. It takes the keywords of `explain`."""
    explanation = explain(kernel, passes, **settings)
    before, after = Pressure(explanation.input.kernel), Pressure(explanation.kernel)
    highest, budget = max(before.peak_bytes, after.peak_bytes, 1), before.budget_bytes
    scale = max(highest, budget) if budget <= 2 * highest else highest  # A far budget would flatten the bars.
    source = next((stmt.loc.file for _, stmt in before.lines if stmt is not None and stmt.loc), kernel.name)
    return Template(_asset("page.html")).substitute(
        title=escape(source),
        subtitle=escape(describe(before.kernel)),
        style=_asset("page.css"),
        script=_asset("page.js"),
        before=_side(before, "before", "Before: the kernel as given", scale),
        after=_side(after, "after", "After optimize", scale),
        decisions=explanation.table(True).html() if explanation.decisions else "<p>None.</p>",
        refusals=explanation.table(False).html() if explanation.refusals else "<p>None.</p>",
    )


def _asset(name: str) -> str:
    return files("jitir.tools.report").joinpath(name).read_text(encoding="utf-8")


def _side(report: Pressure, name: str, heading: str, scale: int) -> str:
    gap = report.peak_bytes - report.live_peak_bytes
    return Template(_asset("side.html")).substitute(
        name=name,
        heading=heading,
        statements=len(report.held),
        peak_at=report.peak_at.number if report.peak_at else "",
        peak=report.peak_bytes,
        verdict=report.verdict,
        state="over" if report.peak_bytes > report.budget_bytes else "fits",
        live_peak=report.live_peak_bytes,
        gap=f"up to {gap} B" if gap else "nothing",
        overhead=figure(report.overhead),
        scale=scale,
        profile=_profile(report, scale),
        ranges=_chunked(_range_rows(report)),
        listing=_chunked(_listing(report, scale)),
        loops=report.loop_table().html(),
        kinds=report.kind_table().html(),
    )


def _chunked(rows: list[str]) -> str:
    chunks = (rows[start : start + _CHUNK] for start in range(0, len(rows), _CHUNK))
    return "".join(f'<div class="chunk" style="--rows:{len(chunk)}">\n{"".join(chunk)}</div>' for chunk in chunks)


def _share(part: float, whole: float) -> str:
    return f"{100 * part / (whole or 1):.3f}%"


def _area(sizes: list[int], scale: int, style: str) -> str:
    steps = (f"H{at}V{scale - size}" for at, size in enumerate(sizes) if not at or size != sizes[at - 1])
    return f'<path class="{style}" d="M0 {scale}{"".join(steps)}H{len(sizes)}V{scale}Z"/>'


def _profile(report: Pressure, scale: int) -> str:
    count, budget = len(report.held), report.budget_bytes
    areas = _area(report.held, scale, "held") + _area(report.live, scale, "live")
    parts = [f'<svg viewBox="0 0 {count or 1} {scale}" preserveAspectRatio="none">{areas}</svg>']
    if budget <= scale:
        parts.append(f'<div class="budget" style="bottom:{_share(budget, scale)}"><span>budget {budget} B</span></div>')
    else:
        parts.append(f'<div class="far">the budget, {budget} B, is far above</div>')
    if report.peak_at:
        parts.append(f'<div class="mark" style="left:{_share(report.peak_at.number + 0.5, count)}"></div>')
    return "".join(parts)


def _bar(run: range, count: int, style: str) -> str:
    return f'<i class="{style}" style="left:{_share(run.start, count)};width:{_share(len(run), count)}"></i>'


def _range_rows(report: Pressure) -> list[str]:
    """What is held at the peak comes first. A value is known by the number of the statement that defines it."""
    count, at_peak = len(report.held), {value.held.start for value in report.holders}
    rows = []
    for value in report.holders + [value for value in report.values if value.held.start not in at_peak]:
        bars = _bar(value.held, count, "held") + "".join(_bar(run, count, "live") for run in value.live)
        live = " ".join(f"{run.start}-{run[-1]}" for run in value.live)
        rows.append(
            f'<button class="value{" at-peak" * (value.held.start in at_peak)}" data-value="{value.held.start}" '
            f'data-last="{value.held[-1]}" data-live="{live}" title="{escape(value.name)}: {value.kind}">'
            f'<span class="name">{escape(value.name)}</span><span class="size">{value.bytes} B</span>'
            f'<span class="track">{bars}</span></button>\n'
        )
    return rows


def _listing(report: Pressure, scale: int) -> list[str]:
    defined = {value.held.start: value for value in report.values}
    visible: dict[str, Value] = {}
    peak, costliest = report.peak_at.number if report.peak_at else None, max(report.costs, default=0)
    rows, at = [], 0
    for text, stmt in report.lines[1:]:
        binds = stmt is not None and at in defined
        code = _code(text, at, visible, defined[at] if binds else None)
        if stmt is None:
            rows.append(f'<div class="row"><code>{code}</code></div>\n')
            continue
        if binds:
            visible[defined[at].name] = defined[at]
        elif stmt.binds is not None:
            visible.pop(stmt.binds.name, None)
        held, cost = report.held[at], report.costs[at]
        marks = " peak" * (at == peak) + " over" * (held > report.budget_bytes)
        rows.append(
            f'<div class="row{marks}" data-at="{at}" data-line="{line_of(stmt) or ""}">'
            f'<span class="bytes" style="--held:{_share(held, scale)};--live:{_share(report.live[at], scale)}" '
            f'title="{held} B held, {report.live[at]} B live">{held}</span>'
            f'<span class="cost" style="--cost:{_share(cost, costliest)}">{figure(cost) if cost else ""}</span>'
            f"<code>{code}</code></div>\n"
        )
        at += 1
    return rows


def _code(text: str, at: int, visible: dict[str, Value], defined: Value | None) -> str:
    """A line of text in which each name of a value can be selected."""
    pieces = []
    for number, piece in enumerate(_NAME.split(text)):
        value = visible.get(piece) if number % 2 else None
        if defined and piece == defined.name:  # Later on this line the name still means the value that it hides.
            value, defined = defined, None
        in_scope = value is not None and at in value.held
        pieces.append(
            f'<a data-value="{value.held.start}">{escape(piece)}</a>' if value and in_scope else escape(piece)
        )
    return "".join(pieces)
