"""jitir check."""

from __future__ import annotations

import argparse
import sys
from typing import TextIO

from jitir.errors import UsageError
from jitir.ir.kernel import Kernel, Module
from jitir.tools.options import add_input_options, load_pair, only_kernel

DIFFERENT, UNDECIDED = 1, 3


def add_check_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, default=0, help="picks the sampled inputs (default: 0)")
    parser.add_argument("--samples", type=int, default=12, metavar="N", help="how many inputs to try (default: 12)")
    parser.add_argument("--steps", type=int, default=1_000_000, metavar="N", help="cut a run short after so many")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("first", metavar="A", help="the kernel whose inputs and ranges are used")
    parser.add_argument("second", metavar="B")
    parser.add_argument(
        "--compare", choices=("events", "results"), default="events", help="what must agree (default: events)"
    )
    add_check_options(parser)
    add_input_options(parser)


def run(args: argparse.Namespace) -> int:
    first, second = load_pair(args)
    if first.host and second.host:
        return report_check(first, second, args, sys.stdout)
    before, after = only_kernel(first, args.first), only_kernel(second, args.second)
    if loses_host(first, second):
        print("different: only one of the files has a host")
        return DIFFERENT
    return report_check(before, after, args, sys.stdout, args.compare)


def loses_host(first: Module, second: Module) -> bool:
    """oneDNN's text cannot hold a host, so a kernel in it is compared with the other file's kernel alone."""
    return bool(first.host) != bool(second.host) and not (second if first.host else first).kernels[0].target.onednn


def report_check(
    before: Kernel | Module, after: Kernel | Module, args: argparse.Namespace, stream: TextIO, compare: str = "events"
) -> int:
    from jitir.interp.check import check

    for name in ("samples", "steps"):
        if getattr(args, name) < 1:
            raise UsageError(f"--{name} must be at least 1, got {getattr(args, name)}")
    result = check(before, after, seed=args.seed, count=args.samples, max_steps=args.steps, compare=compare)
    print(result, file=stream)
    return 0 if result else DIFFERENT if result.difference else UNDECIDED
