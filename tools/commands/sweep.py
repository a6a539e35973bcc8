"""jitir sweep."""

from __future__ import annotations

import argparse
import os
import re
import sys

from jitir.errors import UsageError
from jitir.limits import MAX_REGS
from jitir.tools.commands import BAD_INPUT
from jitir.tools.options import add_input_options, add_list, pass_options
from jitir.tools.output import check_destination, write_output
from jitir.tools.parallel import add_parallel_options, open_executor
from jitir.tools.report import Sweep, SweepInterrupted, plot, sweep
from jitir.tools.report.budgets import DEFAULT_REGS, ERROR
from jitir.tools.report.pipelines import known_options
from jitir.tools.report.plot import plot_format

_RANGE = re.compile(r"([0-9]{1,9})(?::([0-9]{1,9})(?::([0-9]{1,9}))?)?")
_MOST_VALUES = 10_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    default = f"{DEFAULT_REGS[0]}:{DEFAULT_REGS[-1]}:{DEFAULT_REGS.step}"
    parser.add_argument("files", nargs="+", metavar="FILE", help="kernels in either style, or oneDNN logs")
    parser.add_argument(
        "--regs",
        metavar="FIRST:LAST:STEP",
        help=f"registers per thread, with both ends; or a list such as 128,256 (default: {default}, "
        "or with --vary the file's)",
    )
    parser.add_argument("--csv", metavar="OUT", help="also write the rows as CSV")
    parser.add_argument("--plot", metavar="OUT.png", help="also draw them, as .png, .svg or .pdf")
    parser.add_argument("--vendor", action="store_true", help="also show what NVRTC or ocloc reports, on their targets")
    group = parser.add_argument_group("passes")
    group.add_argument("--passes", action="append", metavar="A,B", help="a pipeline; repeat it to compare several")
    add_list(group, "--option", "KEY=VALUE", "an option of a pass")
    add_list(group, "--vary", "KEY=VALUES", "try an option of a pass at each of 1,2,4 or of FIRST:LAST[:STEP]")
    add_parallel_options(parser)
    add_input_options(parser, regs=False)


def run(args: argparse.Namespace) -> int:
    budgets = None if args.regs is None else [count for part in args.regs.split(",") for count in _counts(part.strip())]
    vary = _varied(args.vary)
    check_destination(args.csv, args.files)
    if args.plot is not None:
        plot_format(args.plot)
        check_destination(args.plot, args.files)
        if args.csv is not None and os.path.realpath(args.csv) == os.path.realpath(args.plot):
            raise UsageError("--csv and --plot name one file")
    pipelines = args.passes or ["default"]
    options = known_options(pipelines, pass_options(args))
    try:
        with open_executor(args.jobs, args.scheduler) as executor:
            result = sweep(
                args.files,
                budgets,
                pipelines,
                vary=vary,
                vendor=args.vendor,
                executor=executor,
                progress=True,
                imports=args.imports,
                kernel=args.kernel,
                after=args.after,
                target=args.target,
                reserved=args.reserved,
                **options,
            )
    except SweepInterrupted as interrupt:
        _report(interrupt.finished, args)
        raise
    return _report(result, args)


def _numbers(text: str, usual_step: int) -> range | None:
    """Those of N or FIRST:LAST[:STEP], or None for other text. It is empty unless they rise."""
    if not (match := _RANGE.fullmatch(text)):
        return None
    step = int(match[3] or usual_step)
    return range(int(match[1]), int(match[2] or match[1]) + 1, step) if step else range(0)


def _counts(text: str) -> range:
    if (counts := _numbers(text, DEFAULT_REGS.step)) and 1 <= counts[0] <= counts[-1] <= MAX_REGS:
        return counts
    raise UsageError(f"--regs takes N or a rising FIRST:LAST:STEP, each from 1 to {MAX_REGS}; got {text!r}")


def _varied(texts: list[str]) -> dict[str, list[str]]:
    """The values stay text, which each pass reads in its own way."""
    varied: dict[str, list[str]] = {}
    for text in texts:
        key, _, listed = text.partition("=")
        for part in map(str.strip, listed.split(",")):
            values = [part] if (numbers := _numbers(part, 1)) is None else numbers
            if not part or not 0 < len(values) <= _MOST_VALUES:
                raise UsageError(
                    f"--vary takes KEY=A,B or a rising KEY=FIRST:LAST[:STEP] of at most {_MOST_VALUES}; got {text!r}"
                )
            varied.setdefault(key, []).extend(map(str, values))
    return varied


def _report(result: Sweep, args: argparse.Namespace) -> int:
    """A failure of any one output leaves the others. With no result at all, the files stay as they were."""
    try:
        if args.csv is not None and any(row.status != ERROR for row in result.rows):
            write_output(args.csv, result.to_csv())
    finally:
        if result.rows and args.csv != "-":
            print(result)
    failed = [row for row in result.rows if row.status == ERROR]
    errors = (row.note if row.note.startswith(row.file) else f"{row.file}: {row.note}" for row in failed)
    for error in dict.fromkeys(errors):
        print(f"jitir: error: {error}", file=sys.stderr)
    if args.plot is not None and any(row.overhead is not None for row in result.rows):
        plot(result, args.plot)
    return BAD_INPUT if failed else 0
