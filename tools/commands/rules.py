"""jitir rules."""

from __future__ import annotations

import argparse

from jitir.errors import UsageError
from jitir.passes.apply_rules import as_rules
from jitir.prover.proof import Verdict, require_z3
from jitir.rules.library import RULES
from jitir.tools.commands import DIFFERENT, UNDECIDED
from jitir.tools.options import add_number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "passes", nargs="?", metavar="MODULE:NAME", help="a RuleSet, a Rule or a list of rules (default: simplify's)"
    )
    parser.add_argument("--prove", action="store_true", help="prove each rule for all values and constants")
    add_number(parser, "--seconds", float, 30, "the time for one type", 1e6)


def run(args: argparse.Namespace) -> int:
    rules = RULES if args.passes is None else as_rules(args.passes)
    if not rules:
        raise UsageError(f"{args.passes} holds no rules")
    if not args.prove:
        print(*(f"{rule.name}: {rule}" for rule in rules), sep="\n")
        return 0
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
