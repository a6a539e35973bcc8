"""The report as one HTML page that needs no network.

Whatever can be selected has an address: `#before-v12` is the value that statement 12 defines, `#after-s40` is a
statement, and `#before-l25` is a line of the input.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from html import escape
from importlib.resources import files
from string import Template
from typing import Any

from jitir.ir.kernel import Kernel
from jitir.ir.stmt import Loop
from jitir.passes.registry import PassLike
from jitir.tools.report.breakdown import line_of
from jitir.tools.report.decisions import Explanation, explain
from jitir.tools.report.demand import amount, in_units, unit
from jitir.tools.report.feeds import feeders, is_overhead
from jitir.tools.report.peak import TEMPORARIES, TOP, Pressure, Value, where
from jitir.tools.report.pipelines import pipeline_of
from jitir.tools.report.table import Cell, Markup, Table, cut, figure, percent

_NAME = re.compile(r"((?<![\w.$@])[A-Za-z_]\w*\b(?![(]| \{))")  # Not a type, a call or a label.
_LINE = re.compile(r"\bline ([0-9]+)")
_CHUNK = 50  # Rows that the browser lays out together, and only once they come into view.


def to_html(kernel: Kernel, passes: str | Iterable[PassLike] | None = None, *, stage: str = "", **settings: Any) -> str:
    """The kernel beside its optimised form. `stage` names its part of a log. Other keywords go to `explain`."""
    pipeline = pipeline_of(passes)
    explanation, vendor = explain(kernel, pipeline, **settings), settings.get("vendor", False)
    reports = [Pressure(each.kernel, vendor) for each in (explanation.input, explanation.output)]
    highest, budget = max([1, *reports[0].held, *reports[1].held]), reports[0].budget_bytes
    scale = max(highest, budget) if budget <= 2 * highest else highest  # A far budget would flatten the bars.
    costliest = max([0, *reports[0].costs, *reports[1].costs])
    before, after = (_Side(name, report, scale, costliest) for name, report in zip(("before", "after"), reports))
    source = next((stmt.loc.file for _, stmt in reports[0].lines if stmt is not None and stmt.loc), "")
    origin, names = ", ".join(filter(None, (source, stage))), ", ".join(each.name for each in pipeline) or "no passes"
    return Template(_asset("page.html")).substitute(
        title=escape(f"{kernel.name}{f' in {origin}' if origin else ''}, with {names}"),
        subtitle=escape(reports[0].demand.heading),
        style=_asset("page.css"),
        script=_asset("page.js"),
        before=before.html(f"Before: {stage or 'the kernel as given'}"),
        after=after.html(f"After {names}"),
        decisions=_remarks(explanation, True, before, after),
        refusals=_remarks(explanation, False, before, after),
    )


def _asset(name: str) -> str:
    return files("jitir.tools.report").joinpath(name).read_text(encoding="utf-8")


def _link(address: str, text: str) -> Markup:
    """Links are no tab stops: the arrow keys go through those of a pane."""
    return Markup(f'<a href="#{address}" tabindex="-1">{escape(text)}</a>')


def _line_link(side: str, line: Cell, text: Cell = None) -> Cell:
    return _link(f"{side}-l{line}", str(text or line)) if line else text


def _remarks(explanation: Explanation, done: bool, *sides: _Side) -> str:
    """A name leads to its value. One that the code does not have leads to the line of which it is a part."""
    table, rows = explanation.table(done, whole=True), list[list[Cell]]()
    named = {value.name: side.address(value) for side in sides for value in reversed(side.report.values)}
    for remark, row in zip(explanation.decisions if done else explanation.refusals, table.rows):
        name, figures, line = remark.subject, row[1:4], row[4]
        subject = _link(named[name], name) if name in named else _line_link("before", line, name)
        if name not in named and line and remark.value is not None:
            subject = Markup(f"{_line_link('before', line, f'part of line {line}')} <small>{escape(name)}</small>")
        texts = (_LINE.sub(lambda found: _link(f"before-l{found[1]}", found[0]), escape(str(text))) for text in row[5:])
        prose = (Markup(f"<span class='prose'>{text}</span>") for text in texts)
        rows.append([subject, *figures, _line_link("before", line), *prose])
    return Table(table.headings, rows).html() if rows else "<p>None.</p>"


def _chunked(rows: list[str]) -> str:
    chunks = (rows[start : start + _CHUNK] for start in range(0, len(rows), _CHUNK))
    return "".join(f'<div class="chunk" style="--rows:{len(chunk)}">\n{"".join(chunk)}</div>' for chunk in chunks)


def _share(part: float, whole: float) -> str:
    return f"{100 * part / (whole or 1):.3f}%"


class _Side:
    """Both sides draw bytes against `scale`, and costs against `costliest`."""

    def __init__(self, name: str, report: Pressure, scale: int, costliest: float) -> None:
        self.name, self.report, self._scale, self._costliest = name, report, scale, costliest
        self._target, self._count = report.kernel.target, len(report.held)

    def address(self, value: Value) -> str:
        return f"{self.name}-v{value.held.start}"

    def html(self, heading: str) -> str:
        report, demand, target = self.report, self.report.demand, self._target
        loops, spills = report.loop_table(), demand.spill_table(TOP)
        spill_rows = [[*row[:2], _line_link(self.name, row[2])] for row in spills.rows]
        starts = [place.at for place in report.outline.places if isinstance(place.stmt, Loop)]
        loop_rows = [[_link(f"{self.name}-s{at}", str(row[0])), *row[1:]] for at, row in zip(starts, loops.rows)]
        peak, wins = report.peak_at, amount(report.reordering_wins, target)
        return Template(_asset("side.html")).substitute(
            name=self.name,
            heading=escape(heading),
            statements=self._count,
            peak_at=peak.number if peak else "",
            peak_place=f"at {where(peak)}" if peak else "",
            peak=amount(report.peak_bytes, target),
            verdict=demand.verdict,
            state="over" if demand.excess else "fits",
            live_peak=amount(report.live_peak_bytes, target),
            wins="of variables, as written"
            if target.compiler
            else f"reordering would win {wins if report.reordering_wins else 'nothing'}",
            overhead=figure(report.overhead),
            figures=escape("; ".join(f"{name}: {text}" for name, text in demand.figures().items())),
            unit=unit(target),
            scale=amount(self._scale, target),
            digits=len(figure(self._costliest)),
            width=max(len(text) for text, _ in report.lines),
            profile=self._profile(),
            ranges=_chunked(self._ranges()),
            listing=_chunked(self._listing()),
            ranking=self._ranking().html(),
            loops=Table(loops.headings, [*loop_rows, loops.rows[-1]]).html(),
            kinds=report.kind_table().html(),
            spills=f"<h3>Likely to be spilled</h3>{Table(spills.headings, spill_rows).html()}" if spill_rows else "",
        )

    def _area(self, sizes: list[int], style: str) -> str:
        steps = (f"H{at}V{self._scale - size}" for at, size in enumerate(sizes) if not at or size != sizes[at - 1])
        return f'<path class="{style}" d="M0 {self._scale}{"".join(steps)}H{len(sizes)}V{self._scale}Z"/>'

    def _profile(self) -> str:
        report, scale, budget = self.report, self._scale, amount(self.report.budget_bytes, self._target)
        areas = self._area(report.held, "held") + self._area(report.live, "live")
        parts = [f'<svg viewBox="0 0 {self._count or 1} {scale}" preserveAspectRatio="none">{areas}</svg>']
        if report.budget_bytes <= scale:
            height = _share(report.budget_bytes, scale)
            parts.append(f'<div class="budget" style="bottom:{height}"><span>budget {budget}</span></div>')
        else:
            parts.append(f'<div class="far">the budget, {budget}, is far above</div>')
        if report.peak_at:
            parts.append(f'<div class="mark" style="left:{_share(report.peak_at.number + 0.5, self._count)}"></div>')
        return "".join(parts)

    def _bar(self, run: range, style: str) -> str:
        left, width = _share(run.start, self._count), _share(len(run), self._count)
        return f'<i class="{style}" style="left:{left};width:{width}"></i>'

    def _ranges(self) -> list[str]:
        """What is held at the peak comes first."""
        at_peak = {value.held.start: value for value in self.report.holders if value.kind != TEMPORARIES}
        rows = []
        for value in [*at_peak.values(), *(value for value in self.report.values if value.held.start not in at_peak)]:
            bars = self._bar(value.held, "held") + "".join(self._bar(run, "live") for run in value.live)
            live, name = " ".join(f"{run.start}-{run[-1]}" for run in value.live), escape(value.name)
            rows.append(
                f'<a class="value{" at-peak" * (value.held.start in at_peak)}" href="#{self.address(value)}" '
                f'tabindex="-1" data-last="{value.held[-1]}" data-live="{live}" title="{name}: {value.kind}">'
                f'<span class="name">{name}</span><span class="size">{amount(value.bytes, self._target)}</span>'
                f'<span class="track">{bars}</span></a>\n'
            )
        return rows

    def _ranking(self) -> Table:
        """The copies of a line of the input count together, and its link leads to the costliest."""
        stmts = [(text.strip(), line_of(stmt)) for text, stmt in self.report.lines if stmt is not None]
        costs, totals, leaders = self.report.costs, Counter[int](), dict[int, int]()
        for at in sorted(range(self._count), key=lambda at: -costs[at]):
            totals[leaders.setdefault(stmts[at][1] or -at, at)] += costs[at]  # type: ignore[assignment]
        rows: list[list[Cell]] = []
        for at, cost in (+totals).most_common(TOP):
            text, line = stmts[at]
            rows.append([line, cost, percent(cost, self.report.overhead), _link(f"{self.name}-s{at}", cut(text, 56))])
        return Table([">line", ">cost", ">share", "its costliest statement"], rows)

    def _listing(self) -> list[str]:
        report, scale, outline = self.report, self._scale, self.report.outline
        defined, sources = {value.held.start: value for value in report.values}, feeders(outline)
        visible: dict[str, Value] = {}
        rows, at, peak = [], 0, report.peak_at.number if report.peak_at else None
        for text, stmt in report.lines[1:]:
            binds = stmt is not None and at in defined
            code = self._code(text, at, visible, defined[at] if binds else None)
            if stmt is None:
                rows.append(f'<div class="row"><span class="gutter"></span><code>{code}</code></div>\n')
                continue
            if binds:
                visible[defined[at].name] = defined[at]
            elif stmt.binds is not None:
                visible.pop(stmt.binds.name, None)
            held, live, cost, line = report.held[at], report.live[at], report.costs[at], line_of(stmt) or ""
            marks = " peak" * (at == peak) + " over" * (held > report.budget_bytes)
            marks += " serves" * is_overhead(outline.places[at], outline)
            rows.append(
                f'<div class="row{marks}" data-at="{at}" data-line="{line}" data-cost="{cost:.12g}" '
                f'data-from="{" ".join(map(str, sorted(sources[at])))}">'
                f'<span class="gutter"><span class="line">{line}</span>'
                f'<span class="bytes" style="--held:{_share(held, scale)};--live:{_share(live, scale)}" '
                f'title="{amount(live, self._target)} live">{in_units(held, self._target)}</span>'
                f'<span class="cost" style="--cost:{_share(cost, self._costliest)}">{figure(cost) if cost else ""}'
                f"</span></span><code>{code}</code></div>\n"
            )
            at += 1
        return rows

    def _code(self, text: str, at: int, visible: dict[str, Value], defined: Value | None) -> str:
        """A line of text in which each name of a value can be selected."""
        pieces = []
        for number, piece in enumerate(_NAME.split(text)):
            value = visible.get(piece) if number % 2 else None
            if defined and piece == defined.name:  # Later on this line the name still means the value that it hides.
                value, defined = defined, None
            pieces.append(_link(self.address(value), piece) if value and at in value.held else escape(piece))
        return "".join(pieces)
