"""jitir explain."""

from __future__ import annotations

import argparse
import json

from jitir.files import STYLES, to_text
from jitir.ir.kernel import Module
from jitir.tools.options import (
    add_input_options,
    add_list,
    add_pass_options,
    check_kernel_destination,
    for_style,
    load_module,
    only_kernel,
    pass_options,
)
from jitir.tools.output import write_output
from jitir.tools.report import explain
from jitir.tools.report.pipelines import known_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a kernel in either style, or a oneDNN log")
    add_list(parser, "--pin", "NAME", "give this value its register before any other, and show what that costs")
    add_list(parser, "--forbid", "NAME", "give this value no register, and show what that costs")
    add_list(parser, "--why", "NAME", "show only what concerns this value")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.add_argument("-o", dest="output", metavar="OUT", help="also write the optimised kernel here")
    parser.add_argument("--emit", choices=STYLES, default="jitir", help="the style of that kernel (default: jitir)")
    parser.add_argument("--vendor", action="store_true", help="also show what NVRTC or ocloc reports, on their targets")
    add_pass_options(parser)
    add_input_options(parser)


def run(args: argparse.Namespace) -> int:
    check_kernel_destination(args)
    module = load_module(args.file, args)
    kernel = only_kernel(for_style(module, args.emit), args.file)
    options = known_options([args.passes], pass_options(args))
    report = explain(
        kernel, args.passes, pins=args.pin, forbids=args.forbid, host=module.host, vendor=args.vendor, **options
    )
    summary = report.summary()  # Before any output, since the compiler may be missing.
    answers = {name: report.why(name) for names in args.why for name in names.split(",")}
    if args.output is not None:
        result = Module([report.kernel], report.host if args.emit == "jitir" else None)
        write_output(args.output, to_text(result, args.emit))
    if args.output == "-":
        return 0
    if args.json:
        print(json.dumps(report.to_dict() | ({"why": answers} if answers else {}), indent=2))
    elif answers:
        print(summary, *map("\n".join, answers.values()), sep="\n\n")
    else:
        print(report)
    return 0
