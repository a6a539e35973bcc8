"""jitir check."""

from __future__ import annotations

import argparse
import sys
import zipfile
import zlib
from typing import Any, TextIO

from jitir.errors import Location, UsageError
from jitir.ir.expr import Buffer
from jitir.ir.kernel import Kernel, Module, as_module
from jitir.tools.commands import DIFFERENT, UNDECIDED
from jitir.tools.options import add_number, add_pair_arguments, load_pair, only_kernel


def add_comparison_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--compare", choices=("events", "results"), help="what must agree (default: events, or what a pass declares)")
    add("--inputs", metavar="FILE", help="arrays and scalars by name, from numpy.savez; the others are sampled")


def add_check_options(parser: argparse.ArgumentParser) -> None:
    add_comparison_options(parser)
    parser.add_argument("--seed", type=int, default=0, help="picks the sampled inputs (default: 0)")
    add_number(parser, "--samples", int, 12, "how many inputs to try")
    add_number(parser, "--steps", int, 1_000_000, "cut a run short after so many")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_check_options(parser)
    add_pair_arguments(parser)


def run(args: argparse.Namespace) -> int:
    first, second = load_pair(args)
    if first.host and second.host:
        return report_check(first, second, args, sys.stdout)
    before, after = only_kernel(first, args.first), only_kernel(second, args.second)
    if loses_host(first, second):
        print("different: only one of the files has a host")
        return DIFFERENT
    return report_check(before, after, args, sys.stdout)


def loses_host(first: Module, second: Module) -> bool:
    """oneDNN's text cannot hold a host, so a kernel in it is compared with the other file's kernel alone."""
    return bool(first.host) != bool(second.host) and not (second if first.host else first).kernels[0].target.onednn


def read_inputs(path: str | None, program: Kernel | Module) -> dict[str, Any]:
    """The arrays and scalars in an .npz file. Raises `UsageError` unless the program can take them all."""
    import numpy as np

    from jitir.interp.check import check
    from jitir.interp.samples import named_inputs

    if path is None:
        return {}
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as stored:
            arrays = {name: np.asarray(stored[name]) for name in stored}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UsageError(f"inputs are numbers that numpy.savez wrote: {error}", Location(path, 0)) from None
    module = as_module(program)
    takers = [module.host] if module.host else module.kernels
    names = {name: symbol for kernel in takers for name, symbol in named_inputs(kernel, whole_grid=True).items()}
    if unknown := sorted(arrays.keys() - names.keys()):
        raise UsageError(f"there is no input {unknown[0]}; the choices are {', '.join(names)}", Location(path, 0))
    fixed = {name: array if isinstance(names[name], Buffer) else array.tolist() for name, array in arrays.items()}
    try:
        for each in [module] if module.host else module.kernels:
            check(each, each, fixed=fixed, count=1, max_steps=1)
    except UsageError as error:
        raise UsageError(error.cause, Location(path, 0)) from None
    return fixed


def report_check(
    before: Kernel | Module, after: Kernel | Module, args: argparse.Namespace, stream: TextIO, compare: str = "events"
) -> int:
    from jitir.interp.check import check

    compare, fixed = args.compare or compare, read_inputs(args.inputs, before)
    result = check(
        before, after, seed=args.seed, count=args.samples, max_steps=args.steps, fixed=fixed, compare=compare
    )
    print(result, file=stream)
    return 0 if result else DIFFERENT if result.difference else UNDECIDED
