"""jitir passes."""

from __future__ import annotations

import argparse

from jitir.passes import DEFAULT_PIPELINE, PASSES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Run one with `jitir opt FILE --passes NAME --option KEY=VALUE`."


def run(args: argparse.Namespace) -> int:
    width = max(map(len, PASSES))
    for name, each in PASSES.items():
        promises = {"behaviour": each.keeps_behaviour, "budget": each.keeps_budget, "cost": each.keeps_cost}
        kept = ", ".join(promise for promise, holds in promises.items() if holds) or "nothing"
        options = f"; options: {', '.join(each.options)}" if each.options else ""
        print(f"{name:{width}}  {each.summary}\n{'':{width}}  keeps {kept}{options}")
    print(f"\nThe default pipeline is {','.join(each.name for each in DEFAULT_PIPELINE)}.")
    return 0
