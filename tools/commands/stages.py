"""jitir stages."""

from __future__ import annotations

import argparse

from jitir.files import numbered_stages
from jitir.tools.options import add_input_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="LOG", help="the output of a run under ONEDNN_VERBOSE=debuginfo=200")
    add_input_options(parser)


def run(args: argparse.Namespace) -> int:
    for number, kernel in numbered_stages(args.file, args.kernel):
        target = kernel[0].target(args.target).overridden(args.target, args.regs, args.reserved)
        print(f"kernel {number}: {target.name}, {target.regs} registers")
        width = max(len(stage.name) for stage in kernel)
        for stage in kernel:
            size = f"{stage.size} lines" if stage.whole else "cut off"
            print(f"  {stage.name:{width}}  at line {stage.line}, {size}")
    return 0
