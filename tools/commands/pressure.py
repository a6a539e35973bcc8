"""jitir pressure."""

from __future__ import annotations

import argparse
import json
import sys
from itertools import groupby
from typing import Any

from jitir.errors import UsageError
from jitir.tools.commands import BAD_INPUT
from jitir.tools.options import add_input_options, add_pass_options, load_module, only_kernel, pass_options
from jitir.tools.output import check_destination, write_output
from jitir.tools.report import StagePressure, pressure, pressure_by_stage, to_html
from jitir.tools.report.peak import TOP
from jitir.tools.report.pipelines import known_options
from jitir.tools.report.table import Cell, Table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a kernel in either style, or a oneDNN log")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.add_argument("--top", type=int, default=TOP, metavar="N", help=f"how many values to list (default: {TOP})")
    parser.add_argument("--html", metavar="OUT", help="also write a page with the kernel before and after the passes")
    parser.add_argument("--all-stages", action="store_true", help="for a log, show the figures after each pass")
    parser.add_argument("--vendor", action="store_true", help="also show what NVRTC or ocloc reports, on their targets")
    add_pass_options(parser)
    add_input_options(parser)


def run(args: argparse.Namespace) -> int:
    if args.top < 0:
        raise UsageError(f"--top cannot be negative, got {args.top}")
    if args.html is None and (args.passes is not None or args.option):
        raise UsageError("--passes and --option only shape --html; to measure their result, run `jitir opt -o` first")
    if args.all_stages:
        return _all_stages(args)
    check_destination(args.html, [args.file])
    module = load_module(args.file, args)
    kernel = only_kernel(module, args.file)
    report = pressure(kernel, vendor=args.vendor)
    if args.html is not None:
        options = known_options([args.passes], pass_options(args))
        stage = ", ".join([f"kernel {args.kernel}"] * bool(args.kernel) + [f"after {args.after}"] * bool(args.after))
        page = to_html(kernel, args.passes, stage=stage, host=module.host, vendor=args.vendor, **options)
        write_output(args.html, page)
    if args.html != "-":
        print(json.dumps(report.to_dict(), indent=2) if args.json else report.to_text(args.top))
    return 0


def _all_stages(args: argparse.Namespace) -> int:
    if args.html is not None or args.after is not None or args.vendor:
        raise UsageError("--html, --after and --vendor take one stage, so they cannot go with --all-stages")
    stages = pressure_by_stage(args.file, args.kernel, target=args.target, regs=args.regs, reserved=args.reserved)
    if args.json:
        print(json.dumps(list(map(_stage_dict, stages)), indent=2))
    else:
        kernels = groupby(stages, key=lambda stage: stage.kernel)
        print("\n\n".join(f"kernel {number}\n{_stage_table(list(its)).text()}" for number, its in kernels))
    errors = dict.fromkeys(stage.error for stage in stages if stage.error)
    for error in errors:
        print(f"jitir: error: {error}", file=sys.stderr)
    return BAD_INPUT if errors else 0


def _stage_dict(stage: StagePressure) -> dict[str, Any]:
    figures = stage.report.to_dict() if stage.report else {"error": stage.error}
    return {"kernel_number": stage.kernel, "stage": stage.stage, **figures}


def _stage_table(stages: list[StagePressure]) -> Table:
    rows: list[list[Cell]] = []
    for _, name, report, _ in stages:
        if report is None:
            rows.append([name, None, None, None, None, "not read"])
            continue
        note = "over budget" if report.peak_bytes > report.budget_bytes else ""
        rows.append([name, report.peak_bytes, report.live_peak_bytes, report.budget_bytes, report.overhead, note])
    return Table(["after", ">peak B", ">live peak B", ">budget B", ">overhead", ""], rows)
