"""jitir fit."""

from __future__ import annotations

import argparse
import sys

from jitir.backends.dialects import DIALECTS
from jitir.backends.source import emit
from jitir.files import to_text
from jitir.fitting.search import GROWTH, MOST_TRIALS, fit
from jitir.ir.kernel import Module
from jitir.tools.commands.check import read_inputs
from jitir.tools.options import add_input_options, check_kernel_destination, load_module
from jitir.tools.output import write_output
from jitir.tools.parallel import progress_bar


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a file of kernels")
    parser.add_argument("-o", dest="output", metavar="OUT", help="write the result here (default: standard output)")
    parser.add_argument("--emit", choices=["jitir", *DIALECTS], default="jitir", help="what to print (default: jitir)")
    parser.add_argument(
        "--growth", type=float, default=100 * GROWTH, metavar="PERCENT", help="more instructions at most (default: 10)"
    )
    parser.add_argument("--inputs", metavar="FILE", help="scalars and arrays to time with on a GPU, from numpy.savez")
    parser.add_argument("--trials", action="store_true", help="show the figures of every candidate")
    add_input_options(parser)


def run(args: argparse.Namespace) -> int:
    check_kernel_destination(args)
    module, kernels = load_module(args.file, args), []
    inputs = read_inputs(args.inputs, module)
    for kernel in module.kernels:
        with progress_bar(MOST_TRIALS, "candidate") as bar:
            result = fit(kernel, growth=args.growth / 100, inputs=inputs, after_each=lambda _: bar.update())
        print(result, file=sys.stderr)
        if args.trials:
            print("  spill bytes  global loads  instructions", file=sys.stderr)
            for trial in result.trials:
                figures = trial.figures
                counts = f"{figures.spills:13} {figures.global_loads:13} {figures.instructions:13}"
                print(f"{counts}  {trial.recipe}{' (kept)' * (trial is result.chosen)}", file=sys.stderr)
        kernels.append(result.kernel)
    fitted = Module(kernels, module.host)
    write_output(args.output, to_text(fitted) if args.emit == "jitir" else emit(fitted, args.emit))
    return 0
