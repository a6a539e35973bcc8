"""jitir emit."""

from __future__ import annotations

import argparse

from jitir.backends.dialects import DIALECTS
from jitir.backends.source import emit
from jitir.tools.options import add_input_options, load_module
from jitir.tools.output import check_destination, write_output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a file of kernels")
    parser.add_argument("--backend", choices=DIALECTS, default="c", help="the dialect to print (default: c)")
    parser.add_argument("-o", dest="output", metavar="OUT", help="write the source here (default: standard output)")
    parser.add_argument("--lanes", type=int, metavar="N", help="GPU threads for each thread (default: by its vectors)")
    parser.add_argument("--inexact", action="store_true", help="let contractions use the matrix unit")
    add_input_options(parser)


def run(args: argparse.Namespace) -> int:
    check_destination(args.output, [args.file])
    write_output(args.output, emit(load_module(args.file, args), args.backend, args.lanes, not args.inexact))
    return 0
