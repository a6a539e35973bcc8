"""jitir bench."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import attrs

from jitir.errors import UsageError
from jitir.tools.bench import processes
from jitir.tools.bench.gpu_code import beside_triton
from jitir.tools.bench.growth import growth
from jitir.tools.bench.jobs import JOBS, PEERS, Comparison, compare, installed_peers
from jitir.tools.parallel import progress_bar
from jitir.tools.report.table import Table

_USUAL_JOBS = (*JOBS, "start", "growth")
_ALL_JOBS = (*_USUAL_JOBS, "triton")
_MAX_NODES = 10_000_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--only", nargs="+", choices=_ALL_JOBS, metavar="JOB", help="of %(choices)s")
    parser.add_argument("--examples", type=Path, default="examples", metavar="DIR", help="default: %(default)s")
    parser.add_argument(
        "--nodes", nargs="+", type=int, default=[1000, 100_000], metavar="N", help="default: %(default)s"
    )
    parser.add_argument("--peers", nargs="+", choices=PEERS, help="default: those that are installed")
    parser.add_argument("--repeats", type=int, default=3, metavar="N", help="programs per size; more of a small size")
    parser.add_argument("--referee", type=Path, metavar="FILE", help="also time the interpreter against this referee")
    parser.add_argument("--corpus", type=Path, default="../shared/corpus", metavar="DIR", help="default: %(default)s")
    parser.add_argument("--json", action="store_true", help="print the rows as JSON")


def run(args: argparse.Namespace) -> int:
    if args.repeats < 1 or not 1 <= min(args.nodes) <= max(args.nodes) <= _MAX_NODES:
        raise UsageError(f"it needs at least one repeat, and from 1 to {_MAX_NODES} nodes")
    args.only = args.only or (_ALL_JOBS if find_spec("triton") else _USUAL_JOBS)
    if args.only != ["triton"] and (missing := [peer for peer in args.peers or PEERS if peer not in installed_peers()]):
        advice = f"{', '.join(missing)} not installed; in jitir's folder, run: pip install -e '.[bench]'"
        if args.peers:
            raise UsageError(advice)
        print(f"jitir: {advice}", file=sys.stderr)
    rows = list(_comparisons(args))
    if args.json:
        print(json.dumps([attrs.asdict(row) | {"ratio": row.ratio, "met": row.met} for row in rows], indent=2))
    else:
        print(_table(rows).text(indent=""))
        print("A ratio is the peer's figure divided by jitir's.")
    return 0


def _comparisons(args: argparse.Namespace) -> Iterator[Comparison]:
    with progress_bar(len(args.only), "job") as progress:
        for job in args.only:
            if job == "start":
                yield from processes.start_up(args.repeats)
            elif job == "triton":
                yield from beside_triton(args.examples, args.repeats)
            elif job == "growth":
                yield from growth()
            else:
                yield from compare(job, args.nodes, args.peers or installed_peers(), args.repeats)
            progress.update()
    if args.referee:
        yield from processes.interpreter(args.referee, args.corpus)


def _table(rows: list[Comparison]) -> Table:
    def cells(row: Comparison) -> list[str | float | None]:
        target = None if row.target is None else f"{row.target:.2g} {'met' if row.met else 'MISSED'}"
        size = None if row.size is None else str(row.size)
        return [row.job, size, row.peer, row.own_time, row.peer_time, row.unit, f"{row.ratio:.2f}", target]

    return Table(["job", ">size", "peer", ">jitir", ">peer", "unit", ">ratio", "target"], list(map(cells, rows)))
