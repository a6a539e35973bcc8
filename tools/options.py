"""The options that several commands share."""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable
from typing import Any

import attrs

from jitir.errors import JitirError, UsageError
from jitir.files import contents, read_module
from jitir.ir.kernel import Kernel, Module
from jitir.tools.output import check_destination

Parser = argparse.ArgumentParser | argparse._ArgumentGroup
_KEYWORDS = ("program", "passes", "target", "regs", "reserved", "strict", "context", "after_each")  # Of `optimize`.


def add_number(
    parser: Parser, flag: str, kind: Callable[[str], float], default: float | None, meaning: str, most: float = 1e18
) -> None:
    """An option that takes a number above 0."""

    def number(text: str) -> float:
        if not 0 < (value := kind(text)) <= most:
            raise JitirError(f"{flag} must be more than 0 and at most {most:g}, got {text}")
        return value

    number.__name__ = kind.__name__  # For argparse's "invalid int value".
    meaning += "" if default is None else f" (default: {default:.0f})"
    parser.add_argument(flag, type=number, default=default, metavar="N", help=meaning)


def add_list(parser: Parser, flag: str, metavar: str, meaning: str, dest: str | None = None) -> None:
    """An option that may be repeated."""
    parser.add_argument(flag, dest=dest, action="append", default=[], metavar=metavar, help=meaning)


def add_import_option(parser: Parser) -> None:
    add_list(
        parser, "--import", "MODULE", "load a module first, for the targets and intrinsics that it registers", "imports"
    )


def add_input_options(parser: argparse.ArgumentParser, regs: bool = True) -> None:
    group = parser.add_argument_group("reading")
    group.add_argument("--kernel", type=int, metavar="N", help="which kernel of a log, from 1 (default: the last)")
    group.add_argument("--after", metavar="PASS", help="which stage of a log; PASS:2 is a repeat (default: the last)")
    group.add_argument("--target", metavar="NAME", help="the machine, in place of the file's")
    if regs:
        group.add_argument("--regs", type=int, metavar="N", help="registers per thread, in place of the file's")
    group.add_argument("--reserved", type=int, metavar="N", help="registers kept out of the budget (default: 16)")
    add_import_option(group)


def add_pass_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("passes")
    group.add_argument("--passes", metavar="A,B", help="names or module:function, or none (default: default)")
    add_list(group, "--option", "KEY=VALUE", "an option of a pass; see `jitir passes`")


def pass_options(args: argparse.Namespace) -> dict[str, Any]:
    from jitir.passes import PASSES

    options = {}
    for text in args.option:
        key, equals, value = text.partition("=")
        if not equals or key in _KEYWORDS:
            known = sorted({option for each in PASSES.values() for option in each.options})
            raise UsageError(f"--option takes KEY=VALUE with a key such as {', '.join(known)}; got {text!r}")
        options[key] = value
    return options


def load_module(path: str, args: argparse.Namespace) -> Module:
    return read_module(path, args.kernel, args.after, target=args.target, regs=args.regs, reserved=args.reserved)


def add_pair_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("first", metavar="A", help="the kernel whose inputs and ranges are used")
    parser.add_argument("second", metavar="B")
    add_input_options(parser)


def load_pair(args: argparse.Namespace) -> tuple[Module, Module]:
    """Two files to compare. `--kernel` and `--after` apply to each that has several kernels or stages."""
    paths = args.first, args.second
    sizes = [contents(path) for path in paths] if (args.kernel, args.after) != (None, None) else [(1, 1)] * 2
    modules = []
    for path, (kernels, stages), (other_kernels, other_stages) in zip(paths, sizes, sizes[::-1]):
        kernel = None if kernels == 1 < other_kernels else args.kernel
        after = None if stages <= 1 < other_stages else args.after
        modules.append(read_module(path, kernel, after, target=args.target, regs=args.regs, reserved=args.reserved))
    return modules[0], modules[1]


def check_kernel_destination(args: argparse.Namespace) -> None:
    """A file may be replaced by its own result, unless that would lose its other kernels or stages, or a log."""
    check_destination(args.output)
    if args.output is not None and os.path.realpath(args.output) == os.path.realpath(args.file):
        _, stages = contents(args.file)
        is_whole = args.kernel is None and args.emit == "jitir" and stages == 0
        check_destination(args.output, [] if is_whole else [args.file])


def only_kernel(module: Module, path: str) -> Kernel:
    kernels = module.kernels
    if len(kernels) > 1:
        raise UsageError(f"{path} holds {len(kernels)} kernels; pick one with --kernel N")
    return kernels[0]


def for_style(module: Module, style: str) -> Module:
    """Kernels that are to be printed for oneDNN are optimised in its forms."""
    if style != "onednn":
        return module
    return Module(
        [kernel.with_target(attrs.evolve(kernel.target, onednn=True)) for kernel in module.kernels], module.host
    )
