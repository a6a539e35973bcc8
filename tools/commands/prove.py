"""jitir prove."""

from __future__ import annotations

import argparse
import sys
from typing import TextIO

from jitir.ir.kernel import Kernel, Module
from jitir.tools.commands import DIFFERENT, UNDECIDED
from jitir.tools.commands.check import loses_host
from jitir.tools.options import add_pair_arguments, load_pair


def add_proof_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seconds", type=float, default=60, metavar="N", help="the time for a proof (default: 60)")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_proof_options(parser)
    add_pair_arguments(parser)


def run(args: argparse.Namespace) -> int:
    first, second = load_pair(args)
    if not loses_host(first, second) and not (first.host and second.host):
        first, second = Module(first.kernels), Module(second.kernels)
    return report_proof(first, second, args, sys.stdout)


def report_proof(before: Kernel | Module, after: Kernel | Module, args: argparse.Namespace, stream: TextIO) -> int:
    from jitir.prover.proof import Verdict, prove

    proof = prove(before, after, seconds=args.seconds)
    print(proof, file=stream)
    return {Verdict.PROVED: 0, Verdict.REFUTED: DIFFERENT, Verdict.UNKNOWN: UNDECIDED}[proof.verdict]
