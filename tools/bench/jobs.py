"""Times each job on jitir and on the peers that are installed, and checks what each one returns."""

from __future__ import annotations

import gc
import random
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from importlib.util import find_spec
from itertools import count
from types import ModuleType
from typing import Any

import attrs

from jitir.errors import JitirError
from jitir.tools.bench.programs import INPUTS, LARGEST, REPLACED, REPLACEMENT, Program, random_program

PEERS = ("xdsl", "tinygrad", "pymbolic")
JOBS = ("build", "rewrite", "substitute", "simplify", "cse", "licm", "parse", "print")

_USUAL_TARGET = 2
_TARGETS = {("build", "xdsl"): 4, ("build", "tinygrad"): 4, ("build", "pymbolic"): 0.5, ("substitute", "xdsl"): None}
_WARM_UP_NODES = 300
_SMALL, _MORE_IF_SMALL = 10_000, 7  # Short runs are noisier, and cheap to repeat.


@attrs.frozen
class Comparison:
    """`ratio` is the peer's time divided by jitir's, and `target` the least ratio that jitir aims for."""

    job: str
    size: int | None
    peer: str
    unit: str
    own_time: float
    peer_time: float
    target: float | None

    @property
    def ratio(self) -> float:
        return self.peer_time / self.own_time

    @property
    def met(self) -> bool | None:
        return None if self.target is None else self.ratio >= self.target


def installed_peers() -> list[str]:
    return [name for name in PEERS if find_spec(name)]


def timed(action: Callable[..., Any], *args: Any) -> tuple[float, Any]:
    gc.collect()
    start = time.process_time()
    result = action(*args)
    return time.process_time() - start, result


def compare(job: str, sizes: Sequence[int], peers: Sequence[str], repeats: int) -> Iterator[Comparison]:
    """The frameworks take turns on each program, and no program is used twice. The median counts."""
    modules = {name: import_module(f"jitir.tools.bench.frameworks.with_{name}") for name in ("jitir", *peers)}
    able = {name: module for name, module in modules.items() if hasattr(module, job)}
    if len(able) == 1:
        return
    seeds = (f"{job} {number}" for number in count())
    for module in able.values():
        _run(job, module, random_program(_WARM_UP_NODES, next(seeds)))
    gc.collect()
    gc.freeze()  # So that no framework pays to scan the modules of another.
    for size in sizes:
        programs = [
            random_program(size, next(seeds)) for _ in range(repeats * (_MORE_IF_SMALL if size < _SMALL else 1))
        ]
        rounds = [[_run(job, module, program) for module in able.values()] for program in programs]
        own, *others = map(statistics.median, zip(*rounds))
        for peer, other in zip(list(able)[1:], others):
            yield Comparison(job, size, peer, "ns/node", own, other, _TARGETS.get((job, peer), _USUAL_TARGET))
    gc.unfreeze()


def _run(job: str, framework: ModuleType, program: Program) -> float:
    """Nanoseconds per operator."""
    given = program if job == "build" else framework.build(program)
    if job == "parse":
        given = framework.print(given)
    seconds, result = timed(getattr(framework, job), given)
    _check(job, framework, program, framework.parse(result) if job == "print" else result)
    return seconds * 1e9 / len(program.operations)


def _check(job: str, framework: ModuleType, program: Program, result: Any) -> None:
    rng = random.Random(len(program.operations))
    variables = [2, *(rng.randint(0, LARGEST) for _ in range(INPUTS))]
    found = framework.values(result, variables)
    if job == "substitute":
        variables[REPLACED] = variables[REPLACEMENT]
    if [value % 2**32 for value in found] != [value % 2**32 for value in program.built(variables)]:
        raise JitirError(f"{framework.__name__.rpartition('_')[2]} gave a wrong result for the job {job}")
