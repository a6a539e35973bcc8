"""jitir rules."""

from __future__ import annotations

import argparse

from jitir.errors import UsageError
from jitir.passes.apply_rules import as_rules
from jitir.prover.proof import Verdict, require_z3
from jitir.rules.library import RULES
from jitir.tools.commands.check import DIFFERENT, UNDECIDED
from jitir.tools.options import load_user_code

_MAX_SECONDS = 1_000_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "passes", nargs="?", metavar="MODULE:NAME", help="a RuleSet, a Rule or a list of rules (default: simplify's)"
    )
    parser.add_argument("--prove", action="store_true", help="prove each rule for all values and constants")
    parser.add_argument("--seconds", type=float, default=30, metavar="N", help="the time for one type (default: 30)")
    parser.set_defaults(imports=[])


def run(args: argparse.Namespace) -> int:
    load_user_code(args)
    rules = RULES if args.passes is None else as_rules(args.passes)
    if not rules:
        raise UsageError(f"{args.passes} holds no rules")
    if not args.prove:
        print(*(f"{rule.name}: {rule}" for rule in rules), sep="\n")
        return 0
    if not 0 < args.seconds <= _MAX_SECONDS:
        raise UsageError(f"--seconds must be more than 0 and at most {_MAX_SECONDS}, got {args.seconds:g}")
    require_z3()
    from jitir.prover.rules import prove_rule

    worst = []
    for rule in rules:
        print(f"{rule.name}: {rule}", flush=True)
        proof = prove_rule(rule, args.seconds)
        print(*(f"  {line}" for line in str(proof).splitlines()), sep="\n")
        worst.append(Verdict.PROVED if proof else Verdict.REFUTED if proof.counterexample else Verdict.UNKNOWN)
    print(", ".join(f"{worst.count(verdict)} {verdict.value}" for verdict in Verdict))
    return DIFFERENT if Verdict.REFUTED in worst else UNDECIDED if Verdict.UNKNOWN in worst else 0
