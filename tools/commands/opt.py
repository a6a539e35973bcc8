"""jitir opt."""

from __future__ import annotations

import argparse
import sys

import jitir
from jitir.analysis.measure import Measured
from jitir.errors import UsageError
from jitir.files import STYLES, to_text
from jitir.ir.kernel import Kernel, Module
from jitir.passes import Context, Pass, as_pipeline, legalize, optimize
from jitir.tools.commands.check import add_check_options, report_check
from jitir.tools.commands.prove import add_proof_options, report_proof
from jitir.tools.options import (
    add_input_options,
    add_pass_options,
    check_kernel_destination,
    for_style,
    load_module,
    pass_options,
)
from jitir.tools.output import write_output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a kernel in either style, or a oneDNN log")
    parser.add_argument("-o", dest="output", metavar="OUT", help="write the kernel here (default: standard output)")
    parser.add_argument("--emit", choices=STYLES, default="jitir", help="the style to print (default: jitir)")
    parser.add_argument("--strict", action="store_true", help="fail if the result is over the budget")
    parser.add_argument(
        "--print-after-all", action="store_true", help="show the kernel after each pass that changes it"
    )
    parser.add_argument("--time-passes", action="store_true", help="show the time that each pass takes")
    parser.add_argument("--check", action="store_true", help="run the kernel before and after, and fail if they differ")
    parser.add_argument("--prove", action="store_true", help="prove that the events are the same, or else fail")
    add_check_options(parser)
    add_proof_options(parser)
    add_pass_options(parser)
    add_input_options(parser)


def run(args: argparse.Namespace) -> int:
    check_kernel_destination(args)
    if (args.inputs or args.compare) and not args.check:
        raise UsageError("--inputs and --compare shape a check, so they need --check")
    pipeline = as_pipeline(args.passes)
    before = latest = for_style(load_module(args.file, args), args.emit)
    compare = "results" if any(each.equivalence == "results" for each in pipeline) else "events"
    if args.prove and compare == "results":
        raise UsageError("a proof compares events, and one of these passes keeps only results: use --check")
    needs_host = False  # A pass has used what the host passes, so a kernel alone may rightly differ.

    def after_each(each: Pass, module: Module, seconds: float) -> None:
        nonlocal latest, needs_host
        needs_host |= each.on_module and module.host is not None and module is not latest
        if args.print_after_all:
            shown = set(map(id, latest.kernels))
            for name, kernel in context.stages:
                if id(kernel) not in shown:
                    print(f"// After {name}, in {each.name}\n{to_text(kernel)}", end="", file=sys.stderr)
                    shown.add(id(kernel))
            changed = any(new is not old for new, old in zip(module.kernels, latest.kernels))
            text = to_text(module, args.emit) if changed else ""
            print(f"// After {each.name}{'' if changed else ': no change'}\n{text}", end="", file=sys.stderr)
        if args.time_passes:
            print(f"{seconds * 1e3:9.1f} ms  {each.name}", file=sys.stderr)
        latest = module

    options = pass_options(args)
    context = options.setdefault("context", Context())
    after = optimize(before, pipeline, strict=args.strict, after_each=after_each, **options)
    text = to_text(after, args.emit)
    after = legalize(after) if args.emit == "onednn" else after  # The figures and checks are of what is printed.
    if needs_host and args.prove:
        raise UsageError("a proof covers one thread of one kernel, and these passes rely on the host: use --check")
    for old, new in zip(before.kernels, after.kernels):
        print(_summary(old, new), file=sys.stderr)
        if args.check and not needs_host and (status := report_check(old, new, args, sys.stderr, compare)):
            return status
        if args.prove and (status := report_proof(old, new, args, sys.stderr)):
            return status
    if args.check and needs_host and (status := report_check(before, after, args, sys.stderr)):
        return status
    write_output(args.output, text)
    return 0


def _summary(before: Kernel, after: Kernel) -> str:
    old, target = Measured(before), after.target
    new = old if after is before else Measured(after)
    excess = max(new.with_temporaries, default=0) - target.budget
    peak = f"{old.peak} -> {new.peak} bytes, budget {target.budget}" + f", OVER by {excess}" * (excess > 0)
    peak += " with temporaries" * (excess > max(new.peak - target.budget, 0))
    if target.compiler:
        was, now = (Measured(jitir.hardware_thread(kernel).kernel).peak for kernel in (before, after))
        peak = f"{was} -> {now} bytes per hardware thread, before {target.compiler} reschedules"
    return (
        f"{after.name} on {target.name}\n"
        f"  overhead    {old.overhead:.0f} -> {new.overhead:.0f} instructions per thread, estimated\n"
        f"  peak        {peak}\n"
        f"  statements  {old.size} -> {new.size}"
    )
