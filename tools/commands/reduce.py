"""jitir reduce."""

from __future__ import annotations

import argparse
import sys
import tempfile
from pathlib import Path

import attrs

from jitir.errors import Location, UsageError
from jitir.files import STYLES, to_text
from jitir.interp.check import CHECK_STEPS, SAMPLES
from jitir.tools.commands.check import add_comparison_options, read_inputs
from jitir.tools.fuzz.cases import Case, case_text, read_case, replay_command, steps_of
from jitir.tools.fuzz.external import CommandTest
from jitir.tools.fuzz.judge import SECONDS_PER_PASS, Judge
from jitir.tools.fuzz.reducer import Reducer, shrunk
from jitir.tools.options import (
    add_input_options,
    add_number,
    add_pass_options,
    check_kernel_destination,
    load_module,
    pass_options,
)
from jitir.tools.output import write_output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help="a saved finding, a kernel in either style, or a oneDNN log")
    add("-o", dest="output", metavar="OUT", help="write the result here (default: standard output)")
    add("--test", metavar="COMMAND", help="a shell command that exits 0 while the kernel in the file {} still fails")
    add("--emit", choices=STYLES, default="jitir", help="the style that --test is given (default: jitir)")
    add_number(parser, "--seconds", float, 300, "stop after this long")
    add_number(parser, "--hang", float, SECONDS_PER_PASS, "seconds that one pass or test may take", 1e6)
    add("--seed", type=int, help="picks the sampled inputs (default: the saved one, or 0)")
    add_comparison_options(parser)
    add_pass_options(parser)
    add_input_options(parser)


def run(args: argparse.Namespace) -> int:
    check_kernel_destination(args)
    if args.emit != "jitir" and args.test is None:
        raise UsageError("--emit needs --test, since a saved case is in jitir's style")
    if args.test is not None and (args.compare or args.inputs):
        raise UsageError("--test judges the kernel by itself, so --compare and --inputs belong in its command")
    program = load_module(args.file, args)
    case = read_case(args.file, program, args.passes) or Case(program, steps_of(args.passes or "default"))
    case = attrs.evolve(case.with_options(pass_options(args)), seed=case.seed if args.seed is None else args.seed)
    smaller, text = _by_check(case, args) if args.test is None else _by_command(case, args)
    passes = f", passes {case.passes} -> {smaller.passes}" if smaller.steps else ""
    print(f"statements {case.size} -> {smaller.size}{passes}", file=sys.stderr)
    write_output(args.output, text)
    return 0


def _by_check(case: Case, args: argparse.Namespace) -> tuple[Case, str]:
    judge = Judge(SAMPLES, CHECK_STEPS, args.hang, compare=args.compare, fixed=read_inputs(args.inputs, case.program))
    finding = judge(case)
    if finding is None:
        cause = f"nothing to reduce: it does not fail with --passes {case.passes}; name the passes, or give --test"
        raise UsageError(cause, Location(args.file, 0))
    case, finding = shrunk(case, finding, judge, args.seconds)
    print(finding, file=sys.stderr)
    command = replay_command(args.output or "FILE", case, args, finding.kind == "hang")
    return case, case_text(case, [str(finding), f"To replay: {command}"])


def _by_command(case: Case, args: argparse.Namespace) -> tuple[Case, str]:
    with tempfile.TemporaryDirectory(prefix="jitir-") as folder:
        test = CommandTest(args.test, Path(folder), args.emit, args.hang)
        case = case if test.takes_passes else attrs.evolve(case, steps=())
        if complaint := test.complaint(case):
            raise UsageError(f"the test must exit 0 on the kernel as it is, but {complaint}", Location(args.file, 0))
        case = Reducer(case, test, args.seconds).run()
    return case, to_text(case.program, args.emit)
