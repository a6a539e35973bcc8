"""The options that several commands share."""

from __future__ import annotations

import argparse
import os
import sys
from typing import Any

import attrs

from jitir.errors import UsageError
from jitir.files import contents, read_module
from jitir.ir.kernel import Kernel, Module
from jitir.plugins import user_code
from jitir.tools.output import check_destination


def add_input_options(parser: argparse.ArgumentParser, regs: bool = True) -> None:
    group = parser.add_argument_group("reading")
    group.add_argument("--kernel", type=int, metavar="N", help="which kernel of a log, from 1 (default: the last)")
    group.add_argument("--after", metavar="PASS", help="which stage of a log; PASS:2 is a repeat (default: the last)")
    group.add_argument("--target", metavar="NAME", help="the machine, in place of the file's")
    if regs:
        group.add_argument("--regs", type=int, metavar="N", help="registers per thread, in place of the file's")
    group.add_argument("--reserved", type=int, metavar="N", help="registers kept out of the budget (default: 16)")
    group.add_argument(
        "--import",
        dest="imports",
        action="append",
        default=[],
        metavar="MODULE",
        help="load a module first, for the targets and intrinsics that it registers",
    )


def add_pass_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("passes")
    group.add_argument("--passes", metavar="A,B", help="names or module:function, or none (default: default)")
    group.add_argument(
        "--option",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="an option of a pass; see `jitir passes`",
    )


def pass_options(args: argparse.Namespace) -> dict[str, Any]:
    from jitir.passes import PASSES

    options = {}
    for text in args.option:
        key, equals, value = text.partition("=")
        if not equals or key in (
            "program",
            "passes",
            "target",
            "regs",
            "reserved",
            "strict",
            "context",
            "after_each",
        ):
            known = sorted({option for each in PASSES.values() for option in each.options})
            raise UsageError(f"--option takes KEY=VALUE with a key such as {', '.join(known)}; got {text!r}")
        options[key] = value
    return options


def load_user_code(args: argparse.Namespace) -> None:
    """Modules that the user names are also looked for in the current folder, as `python -m` does."""
    names_code = ":" in f"{getattr(args, 'passes', '')}{getattr(args, 'option', '')}"
    if (args.imports or names_code) and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    for name in args.imports:
        user_code(name, f"cannot import {name}")


def load_module(path: str, args: argparse.Namespace) -> Module:
    load_user_code(args)
    return read_module(path, args.kernel, args.after, target=args.target, regs=args.regs, reserved=args.reserved)


def load_pair(args: argparse.Namespace) -> tuple[Module, Module]:
    """Two files to compare. `--kernel` and `--after` apply to each that has several kernels or stages."""
    load_user_code(args)
    paths = args.first, args.second
    sizes = [contents(path) for path in paths] if (args.kernel, args.after) != (None, None) else [(1, 1)] * 2
    modules = []
    for path, (kernels, stages), (other_kernels, other_stages) in zip(paths, sizes, sizes[::-1]):
        kernel = None if kernels == 1 < other_kernels else args.kernel
        after = None if stages <= 1 < other_stages else args.after
        modules.append(read_module(path, kernel, after, target=args.target, regs=args.regs, reserved=args.reserved))
    return modules[0], modules[1]


def check_kernel_destination(args: argparse.Namespace) -> None:
    """A file may be replaced by its own result, unless that would lose a part of it. That of oneDNN's text
    would lose its other stages, or the rest of its log."""
    check_destination(args.output)
    if args.output is not None and os.path.realpath(args.output) == os.path.realpath(args.file):
        load_user_code(args)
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
