"""jitir fuzz."""

from __future__ import annotations

import argparse
import hashlib
import itertools
import math
import os
import random
import re
import shlex
import sys
import time
import warnings
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor
from functools import lru_cache
from pathlib import Path

import attrs

from jitir.errors import JitirError, JitirWarning, Location, UsageError
from jitir.files import read_module
from jitir.generate.random_exprs import FEATURES, known_features
from jitir.ir.kernel import Module
from jitir.passes import PASSES
from jitir.prover.proof import require_z3
from jitir.tools.commands import DIFFERENT
from jitir.tools.commands.check import add_comparison_options, read_inputs
from jitir.tools.fuzz.batches import Batch, run_batch
from jitir.tools.fuzz.campaign import SIZE
from jitir.tools.fuzz.cases import case_text, checked_options, read_case, replay_command, steps_of
from jitir.tools.fuzz.judge import SECONDS_PER_PASS, Finding, Judge, Tally
from jitir.tools.fuzz.reducer import shrunk
from jitir.tools.fuzz.texts import PARSER, judge_text, shrunk_text
from jitir.tools.options import add_import_option, add_list, add_number, pass_options
from jitir.tools.output import write_output
from jitir.tools.parallel import Parcel, add_parallel_options, as_finished, open_executor, progress_bar

SECONDS = 30.0
_PROOF_SECONDS = 1.0
_CASES_PER_BATCH, _MUTANTS_PER_BATCH = 20, 4
_BATCHES_ON_A_CLUSTER = 64


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--passes", metavar="A,B", help="names or module:function, which run in random orders (default: all)")
    add_list(parser, "--option", "KEY=VALUE", "fix an option of a pass")
    add_number(parser, "--seconds", float, None, f"stop after this long (default: {SECONDS:g}, without --cases)", 1e9)
    add_number(parser, "--cases", int, None, "stop after this many kernels")
    add("--seed", type=int, default=0, metavar="S", help="picks the kernels (default: 0)")
    add("--out", default="findings", metavar="DIR", help="where findings are saved (default: findings)")
    add_number(parser, "--size", int, SIZE, "steps per kernel, of a few statements", 10_000)
    add("--features", metavar="A,B", help=f"what kernels may have (default: {','.join(sorted(FEATURES))})")
    add("--mutate", metavar="DIR", help="mutate the .jir and .ir files under this folder, in place of new kernels")
    add("--prove", action="store_true", help=f"also give the prover {_PROOF_SECONDS:g} s on each change")
    add("--parser", action="store_true", help="test the parser on mutated text, in place of the passes")
    add("--replay", metavar="FILE", help="run one saved finding again")
    add_number(parser, "--hang", float, SECONDS_PER_PASS, "CPU seconds that one pass may take", 1e6)
    add_import_option(parser)
    add_comparison_options(parser)
    add_parallel_options(parser)


def run(args: argparse.Namespace) -> int:
    _check_arguments(args)
    if args.prove:
        require_z3()
    if args.replay is not None:
        return _replay(args)
    session = _Session(args)
    try:
        session.run()
    except BrokenExecutor:
        raise JitirError("a worker process died; run it with one job to see why") from None
    finally:
        if session.tally.cases:
            print(session.summary())
    return DIFFERENT if session.findings else 0


def _check_arguments(args: argparse.Namespace) -> None:
    if args.inputs is not None and (args.parser or (args.mutate is None and args.replay is None)):
        raise UsageError("--inputs needs a kernel of yours to give them to: add --mutate FILE or --replay FILE")
    existing = next(folder for folder in (Path(args.out), *Path(args.out).absolute().parents) if folder.exists())
    if args.replay is None and not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise UsageError("findings cannot be saved in this folder", Location(args.out, 0))


def _replay(args: argparse.Namespace) -> int:
    if args.parser:
        finding = judge_text(Path(args.replay).read_bytes().decode(errors="replace"), args.hang)
    else:
        case = read_case(args.replay, read_module(args.replay), args.passes)
        if case is None:
            raise UsageError("this is no saved case; for a plain kernel, use jitir reduce", Location(args.replay, 0))
        if not case.steps:
            raise UsageError("it names no pass to test; add --passes", Location(args.replay, 0))
        judge = Judge(seconds=args.hang, compare=args.compare, fixed=read_inputs(args.inputs, case.program))
        if cause := judge.misfit(case):
            warnings.warn(f"{args.replay}: its inputs are left out: {cause}", JitirWarning, stacklevel=1)
        finding = judge(case.with_options(pass_options(args)))
    print(finding or "no finding")
    return DIFFERENT if finding else 0


def _kernel_files(folder: str) -> list[Path]:
    given = Path(folder)
    paths = [given] if given.is_file() else sorted(path for path in given.rglob("*") if path.suffix in (".jir", ".ir"))
    if not paths:
        raise UsageError("it holds no .jir or .ir file", Location(folder, 0))
    return paths


@lru_cache(maxsize=64)
def _read(path: Path) -> Module:
    return read_module(path)


class _Session:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args, self.tally = args, Tally()
        self.findings = Counter[Finding]()  # With the number of cases that showed each.
        passes = ",".join(PASSES) if args.passes is None else args.passes
        self.steps = steps_of(passes)
        if not self.steps:
            raise UsageError("--passes names no pass to test")
        features = FEATURES if args.features is None else known_features(filter(None, args.features.split(",")))
        options = checked_options(self.steps, pass_options(args))
        self.files = [] if args.mutate is None else _kernel_files(args.mutate)
        if args.inputs is not None and len(self.files) > 1:
            raise UsageError("--inputs are those of one kernel, so --mutate must name one file")
        fixed = {} if args.inputs is None else read_inputs(args.inputs, _read(self.files[0]))
        judge = Judge(seconds=args.hang, proof_seconds=_PROOF_SECONDS * args.prove, compare=args.compare, fixed=fixed)
        self.template = Batch(passes, args.seed, args.size, features, options, judge, args.parser)
        random.Random(args.seed).shuffle(self.files)
        self.seconds = args.seconds or (math.inf if args.cases else SECONDS)
        self.started = time.monotonic()
        self.shrinking = 0.0  # Seconds.

    def run(self) -> None:
        args = self.args
        ahead = _BATCHES_ON_A_CLUSTER if args.scheduler else 2 * args.jobs
        with open_executor(args.jobs, args.scheduler) as executor, progress_bar(args.cases, "kernel") as bar:
            self.started = time.monotonic()
            for batch, future in as_finished(executor, run_batch, self._batches(), ahead):
                tally, found = future.result()
                self.tally.add(tally)
                bar.update(tally.cases)
                for number, finding in found:
                    self.findings[finding] += 1
                    if self.findings[finding] == 1:
                        bar.write(self._saved(batch, number, finding))
                        sys.stdout.flush()

    def _batches(self) -> Iterator[Batch]:
        length, originals = _MUTANTS_PER_BATCH if self.files else _CASES_PER_BATCH, self._originals()
        for start in range(0, self.args.cases or sys.maxsize, length):
            left = self.seconds - (time.monotonic() - self.started)
            if left <= 0:
                return
            numbers = range(start, min(start + length, self.args.cases or sys.maxsize))
            original = Parcel(next(originals), self.args.imports)
            yield attrs.evolve(self.template, numbers=numbers, original=original, deadline=time.time() + left)

    def _originals(self) -> Iterator[Module | None]:
        if not self.files:
            yield from itertools.repeat(None)
        while self.files:
            for path in self.files.copy():
                try:
                    yield _read(path)
                except JitirError as error:
                    print(f"jitir: skipped: {error}", file=sys.stderr)
                    self.files.remove(path)
        raise UsageError("none of its kernels can be read", Location(self.args.mutate, 0))

    def _saved(self, batch: Batch, number: int, finding: Finding) -> str:
        """Shrinks a finding and saves it. Returns the report."""
        start = time.monotonic()
        if batch.parser:
            text = shrunk_text(batch.text(number), finding, batch.judge.seconds)
            path = self._path(finding, text, ".txt")
            command, size = f"jitir fuzz --parser --replay {shlex.quote(path)}", f"{text.count(chr(10))} lines"
        else:
            case, finding = shrunk(batch.campaign.case(number), finding, batch.judge)
            path = self._path(finding, case_text(case, []), ".jir")
            command = replay_command(path, case, self.args, finding.kind == "hang")
            size = f"{case.size} statements"
            text = case_text(case, [str(finding), f"To replay: {command}"])
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        write_output(path, text)
        self.shrinking += time.monotonic() - start
        return f"{finding}\n  case {number}, shrunk to {size}; to replay it:\n  {command}\n"

    def _path(self, finding: Finding, text: str, suffix: str) -> str:
        """Named after its content, so that it replaces no other finding."""
        stem = re.sub(r"\W+", "-", f"{finding.kind} {finding.culprit}")
        return str(Path(self.args.out) / f"{stem}-{hashlib.sha256(text.encode()).hexdigest()[:8]}{suffix}")

    def summary(self) -> str:
        tally, seconds = self.tally, time.monotonic() - self.started
        names = [PARSER] if self.args.parser else list(dict.fromkeys(step.spelling for step in self.steps))
        width = max(len("pass"), *map(len, names))
        lines = [f"{'pass':{width}}    given {'accepted' if self.args.parser else 'changed':>8}"]
        for name in names:
            given, changed = tally.given[name], tally.changed[name]
            idle = "  nothing was tested" if not changed else ""
            lines.append(f"{name:{width}} {given:8} {changed:8} {changed / max(given, 1):4.0%}{idle}")
        steps = {step.spelling: step for step in self.steps if not self.args.parser}
        untested = [f"{name} {line}" for name, step in steps.items() for line in tally.untested(step)]
        lines += untested
        if tally.uncompared:
            lines.append(f"{tally.uncompared} changes could not be compared: the input fails on every sample")
        if tally.verdicts:
            lines.append("changes " + ", ".join(f"{word}: {count}" for word, count in sorted(tally.verdicts.items())))
        what = "texts" if self.args.parser else f"kernels of {tally.statements / tally.cases:.0f} statements on average"
        rate, count = tally.cases / max(seconds - self.shrinking, 1e-6), len(self.findings)
        lines.append(f"{tally.cases} {what} in {seconds:.1f} s, {rate:.0f} per second, seed {self.args.seed}")
        hits = self.findings.total()
        lines.append(f"{count} distinct finding{'s' * (count > 1)}, in {hits} of them" if count else "no finding")
        if untested:
            lines[-1] += f"; {len(untested)} of the rules and branches never ran, so nothing is known of them"
        return "\n".join(lines)
