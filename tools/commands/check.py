"""jitir check."""

from __future__ import annotations

import argparse
import sys
from typing import TextIO

from jitir.errors import UsageError
from jitir.ir.kernel import Kernel, Module
from jitir.tools.options import add_input_options, load_module, only_kernel

DIFFERENT, UNDECIDED = 1, 3


def add_check_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, default=0, help="picks the sampled inputs (default: 0)")
    parser.add_argument("--samples", type=int, default=12, metavar="N", help="how many inputs to try (default: 12)")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("first", metavar="A", help="the kernel whose inputs and ranges are used")
    parser.add_argument("second", metavar="B")
    add_check_options(parser)
    add_input_options(parser)


def run(args: argparse.Namespace) -> int:
    modules = first, second = load_module(args.first, args), load_module(args.second, args)
    if first.host and second.host:
        return report_check(first, second, args, sys.stdout)
    before, after = map(only_kernel, modules, (args.first, args.second))
    return report_check(before, after, args, sys.stdout)


def report_check(before: Kernel | Module, after: Kernel | Module, args: argparse.Namespace, stream: TextIO) -> int:
    from jitir.interp.check import check

    if args.samples < 1:
        raise UsageError(f"--samples must be at least 1, got {args.samples}")
    result = check(before, after, seed=args.seed, count=args.samples)
    print(result, file=stream)
    return 0 if result else DIFFERENT if result.difference else UNDECIDED
