"""Optimises kernels at many register budgets, and at many values of the options of passes."""

from __future__ import annotations

import csv
import io
import os
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import nullcontext
from importlib import import_module
from itertools import product
from typing import Any

import attrs

from jitir.analysis.measure import Measured
from jitir.errors import JitirError, UsageError
from jitir.files import FilePath, read_module
from jitir.ir.kernel import Kernel, Module, as_module
from jitir.ir.target import DEFAULT_TARGET, Target
from jitir.passes import PASSES, as_pass, optimize
from jitir.passes.registry import PassLike, listed
from jitir.tools.parallel import Parcel, as_finished, open_executor, progress_bar
from jitir.tools.report.demand import Demand, amount
from jitir.tools.report.pipelines import known_options, options_for, pipeline_of
from jitir.tools.report.table import Cell, Table, change

Pipeline = str | Sequence[PassLike]
Source = FilePath | Kernel | Module
OK, OVER, ERROR = "ok", "over budget", "error"
DEFAULT_REGS = range(64, 257, 16)
_FORMULA_STARTS = ("=", "+", "-", "@")
_SCOPE_COLUMNS = {"budget_bytes": "budget B", "peak_bytes": "peak B", "regs_needed": "needs"}
_COMPILER_COLUMNS = {"regs_needed": "needs", "spill_bytes": "spills B", "warps": "warps"}
_VENDOR_COLUMNS = {"vendor_regs": "compiler regs", "vendor_spill_bytes": "compiler spills B"}


@attrs.frozen
class SweepRow:
    """One kernel, pipeline, setting and budget. A file that cannot be read has one row, with its error as the `note`.

    `setting` has the options that are varied, such as "stages=2 distance=1".
    """

    file: str
    kernel: str = ""
    target: str = ""
    pipeline: str = ""
    regs: int | None = None
    status: str = ERROR
    budget_bytes: int | None = None
    peak_bytes: int | None = None
    regs_needed: int | None = None
    overhead: float | None = None
    statements: int | None = None
    input_peak_bytes: int | None = None
    input_overhead: float | None = None
    note: str = ""
    setting: str = ""
    allocator_regs: int | None = None
    spill_bytes: int | None = None
    warps: int | None = None
    vendor_regs: int | None = None
    vendor_spill_bytes: int | None = None


@attrs.frozen
class Sweep:
    """The rows are ordered by input, pipeline, setting and budget, however they were run."""

    rows: list[SweepRow]

    def to_csv(self) -> str:
        text = io.StringIO()
        writer = csv.writer(text)
        writer.writerow(attrs.fields_dict(SweepRow))
        writer.writerows(map(_csv_cell, attrs.astuple(row)) for row in self.rows)
        return text.getvalue()

    def __str__(self) -> str:
        groups: dict[tuple[str, str, str], list[SweepRow]] = {}
        for row in self.rows:
            groups.setdefault((row.file, row.kernel, row.target), []).append(row)
        return "\n\n".join(map(_group_text, groups.values()))


class SweepInterrupted(KeyboardInterrupt):
    """Ctrl-C during a sweep. `finished` has the rows that were done by then."""

    def __init__(self, finished: Sweep) -> None:
        super().__init__()
        self.finished = finished


def _csv_cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(value, float):
        return f"{value:.12g}"
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS) else value


def _group_text(rows: list[SweepRow]) -> str:
    first = rows[0]
    if not first.kernel:
        return f"{first.file}: not read"
    title = f"{first.file}: " * bool(first.file) + f"{first.kernel} on {first.target}"
    of_model = _COMPILER_COLUMNS if any(row.spill_bytes is not None for row in rows) else _SCOPE_COLUMNS
    columns = {"regs": "regs", **of_model, "overhead": "overhead"}
    columns |= _VENDOR_COLUMNS if any(row.vendor_regs is not None for row in rows) else {}
    given = SweepRow("", peak_bytes=first.input_peak_bytes, overhead=first.input_overhead)
    cells: list[list[Cell]] = [["(input)", *(getattr(given, name) for name in columns), None, None]]
    for above, row in zip([None, *rows], rows):
        status = f"{OVER}: {row.note}" if row.status == OVER else row.status
        figures = (getattr(row, name) for name in columns)
        cells.append([f"{row.pipeline} {row.setting}".rstrip(), *figures, _bought(above, row), status])
    headings = ["pipeline", *(f">{heading}" for heading in columns.values()), ">change", "status"]
    return f"{title}\n{Table(headings, cells).text()}"


def _bought(above: SweepRow | None, row: SweepRow) -> str:
    """What a row's further registers, or its next setting, do to the overhead, if it and the one above fit."""
    if above is None or above.pipeline != row.pipeline or not above.status == row.status == OK:
        return ""
    if above.setting != row.setting and above.regs != row.regs:
        return ""
    return change((row.overhead or 0) - (above.overhead or 0))


@attrs.frozen
class _Plan:
    passes: tuple[PassLike, ...]
    options: dict[str, Any]  # Those that its passes take.


@attrs.frozen
class _Task:
    """All that a worker needs, so that it reads no file."""

    position: int
    row: SweepRow
    module: Parcel[Module]  # The row's kernel comes first. If it has a host, from which passes learn, the rest follow.
    plan: _Plan
    vendor: bool


def _run(task: _Task) -> SweepRow:
    pipeline = pipeline_of(task.plan.passes)  # First, since the module of a pass may register the kernel's functions.
    module, row = task.module.open(), task.row
    if (row.regs or 0) < (reserved := module.kernels[0].target.reserved):
        return attrs.evolve(row, status=OVER, note=f"{reserved} registers are reserved")
    result = Measured(optimize(module, pipeline, regs=row.regs, **task.plan.options).kernels[0])
    demand = Demand(result, task.vendor)
    return attrs.evolve(
        row,
        status=OVER if demand.excess else OK,
        budget_bytes=demand.budget_bytes,
        peak_bytes=demand.peak_bytes,
        regs_needed=demand.regs_needed,
        overhead=result.overhead,
        statements=result.size,
        note=f"{amount(demand.excess, demand.target)} too many" if demand.excess else "",
        allocator_regs=demand.allocator_regs,
        spill_bytes=demand.estimate.spills if demand.estimate else None,
        warps=demand.occupancy[0] if demand.occupancy else None,
        vendor_regs=demand.vendor.registers if demand.vendor else None,
        vendor_spill_bytes=demand.vendor.spills if demand.vendor else None,
    )


def _usual_regs(target: Target) -> Sequence[int]:
    return {"ptxas": (32, 48, 64, 96, 128, 168, 255), "igc": (128, 256)}.get(target.compiler, DEFAULT_REGS)


def _plans(
    pipelines: str | Iterable[Pipeline], options: dict[str, Any], vary: Mapping[str, Iterable[Any]]
) -> dict[tuple[str, str], _Plan]:
    """Each pipeline at each setting of the varied options that it takes."""
    choices = {key: list(values) for key, values in vary.items()}
    for key, values in choices.items():
        if key in options or not values:
            raise UsageError(f"the option {key} {'is both fixed and varied' if values else 'has no values to try'}")
    named, plans = _named(pipelines), {}
    known_options(named.values(), options | choices)
    for label, passes in named.items():
        varied = options_for(passes, choices)
        for combination in product(*varied.values()):
            chosen = dict(zip(varied, combination))
            setting = " ".join(f"{key}={value}" for key, value in chosen.items())
            plans[label, setting] = _Plan(passes, options_for(passes, options) | chosen)
    return plans


def _named(pipelines: str | Iterable[Pipeline]) -> dict[str, tuple[PassLike, ...]]:
    """Each pipeline by its name. jitir's own passes go by name too, since they do not pickle."""
    named: dict[str, tuple[PassLike, ...]] = {}
    for pipeline in [pipelines] if isinstance(pipelines, str) else pipelines:
        items = listed(pipeline)
        names = [item if isinstance(item, str) else as_pass(item).name for item in items]
        passes = tuple(name if PASSES.get(name) is item else item for name, item in zip(names, items))
        label = ",".join(names) or "none"
        if named.get(label, passes) != passes:  # Two functions can have one name.
            label += f" ({len(named) + 1})"
        named[label] = passes
    return named


def sweep(
    inputs: Source | Iterable[Source],
    regs: Iterable[int] | None = None,
    pipelines: str | Iterable[Pipeline] = "default",
    *,
    vary: Mapping[str, Iterable[Any]] | None = None,
    vendor: bool = False,
    executor: Executor | None = None,
    progress: bool = False,
    imports: Iterable[str] = (),
    kernel: int | None = None,
    after: str | None = None,
    target: Target | str | None = None,
    reserved: int | None = None,
    **options: Any,
) -> Sweep:
    """Optimise each input, a path, kernel or module, with each pipeline at each number of registers.

    `vary` gives options of the passes several values, and every combination is run. With it, `regs` defaults to
    each kernel's own. A failure becomes a row and the rest goes on.
    Workers import the modules in `imports` first. `kernel` and `after` pick from a file, as in `read`.
    With `vendor`, the target's compiler is asked about each result. Other keywords are options of the passes.
    """
    sources = [inputs] if isinstance(inputs, str | os.PathLike | Kernel | Module) else list(inputs)
    budgets = sorted(set(regs or ()))
    plans, imports = _plans(pipelines, options, vary or {}), tuple(imports)
    if (not budgets and regs is not None) or not plans:
        raise UsageError("a sweep needs at least one budget and one pipeline")
    for extreme in (min(budgets, default=None), max(budgets, default=None)):
        DEFAULT_TARGET.overridden(target, extreme, reserved=0)  # The caller's error, and not one file's.
    for name in imports:
        import_module(name)
    room = max(reserved, 1) if budgets and reserved is not None else None  # The file's count must not limit `reserved`.
    rows: list[SweepRow | None] = []
    tasks: list[_Task] = []

    def add_tasks(file: str, each: Kernel, module: Module) -> None:
        others = [other for other in module.kernels if other is not each and module.host]
        given, parcel = Measured(each), Parcel(Module([each, *others], module.host), imports)
        common = SweepRow(file, each.name, each.target.name, input_peak_bytes=Demand(given).peak_bytes)
        counts = budgets or ([each.target.regs] if vary else _usual_regs(each.target))
        for ((name, setting), plan), count in product(plans.items(), counts):
            row = attrs.evolve(common, pipeline=name, setting=setting, regs=count, input_overhead=given.overhead)
            tasks.append(_Task(len(rows), row, parcel, plan, vendor))
            rows.append(None)

    try:
        for source in sources:
            file = "" if isinstance(source, Kernel | Module) else os.fspath(source)
            try:
                program = (
                    source if isinstance(source, Kernel | Module) else read_module(file, kernel, after, target=target)
                )
                module = as_module(program).with_target(target, room, reserved)
                for each in module.kernels:
                    add_tasks(file, each, module)
            except JitirError as error:
                rows.append(SweepRow(file, note=str(error)))
        with (
            nullcontext(executor) if executor else open_executor() as runner,
            progress_bar(len(tasks), "run", progress) as bar,
        ):
            for task, future in as_finished(runner, _run, tasks):
                try:
                    rows[task.position] = future.result()
                except Exception as error:  # A user's pass may raise anything, and a worker may die.
                    cause = str(error) if isinstance(error, JitirError) else f"{type(error).__name__}: {error}"
                    rows[task.position] = attrs.evolve(task.row, note=cause)
                bar.update()
    except KeyboardInterrupt:
        raise SweepInterrupted(Sweep([row for row in rows if row])) from None
    return Sweep([row for row in rows if row])
