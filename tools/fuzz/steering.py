"""Searches for small kernels that reach each branch of a user's pass, and makes cases out of them.

The search runs only the pass, which is far quicker than comparing behaviour. It varies most the kernels that
reach code which few others do. It goes on in stages as the cases count up, so a case depends only on its number.
"""

from __future__ import annotations

import itertools
import random
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress

from jitir.errors import JitirError
from jitir.generate.idioms import IdiomMaker, more_general, observed, small_kernel
from jitir.ir.expr import Var
from jitir.ir.kernel import Kernel
from jitir.ir.order import postorder
from jitir.ir.stmt import Seq
from jitir.ir.types import Type
from jitir.ir.verify import verify
from jitir.ir.walk import clone, free_vars, statements
from jitir.passes import Context
from jitir.tools.fuzz.cases import Step
from jitir.tools.fuzz.coverage import Span
from jitir.tools.fuzz.judge import OutOfTime, cpu_limit

_CASES_PER_STAGE, _TRIES_PER_STAGE, _STAGES = 10, 200, 200
_VARIANTS_PER_CASE, _TRIES_PER_CASE = 4, 12
_ENOUGH_HITS = 200
_MAX_NODES, _SPARE_NODES = 50, 6
_RAISES = Span("", 0, 0, 0, 0)  # An exception counts as a branch of its own.

Stage = tuple[list[tuple[Span, list[Seq]]], list[float]]  # Bodies that reach each piece of code, and summed weights.


class Scout:
    def __init__(self, step: Step, seed: int, features: Iterable[str], options: dict[str, str], seconds: float) -> None:
        self._step, self._features, self._options, self._seconds = step, features, options, seconds
        self._rng = random.Random(f"scout {seed} {step.spelling}")
        self._general: dict[Span, tuple[Seq, int]] = {}
        self._latest: dict[Span, dict[Type, Seq]] = defaultdict(dict)
        self._hits: Counter[Span] = Counter()
        self._stages: list[Stage] = []
        self._hanging: Seq | None = None

    def kernel(self, number: int, rng: random.Random) -> Kernel:
        """A few variants of one kernel, which all reach the code that it was kept for."""
        wanted = min(number // _CASES_PER_STAGE + 1, _STAGES)
        while len(self._stages) < wanted and not self._is_done():
            self._search()
        if self._hanging and len(self._stages) == wanted:
            return small_kernel([self._hanging])
        (target, body), variants = self._pick(self._stages[:wanted][-1], rng), []
        for _ in range(_TRIES_PER_CASE):
            variant = self._varied(body, rng)
            if variant and (target is None or target in self._reached(variant)):
                body = rng.choice((body, variant))
                variants.append(variant)
            if len(variants) == _VARIANTS_PER_CASE:
                break
        return small_kernel(observed(clone(each)) if rng.randrange(4) else clone(each) for each in variants or [body])

    def _is_done(self) -> bool:
        explored = {span for span, hits in self._hits.items() if hits >= _ENOUGH_HITS}
        return bool(self._stages) and bool(self._hanging or not self._step.code.never_ran(explored))

    def _search(self) -> None:
        for _ in range(_TRIES_PER_STAGE):
            _, parent = self._pick(self._stages[-1] if self._stages else ([], []), self._rng)
            if not (body := self._varied(parent if self._rng.randrange(4) else Seq(), self._rng)):
                continue
            reached, size = self._reached(body), _size(body)
            if self._hanging:
                break
            if new := reached - self._hits.keys():
                self._general |= dict.fromkeys(new, self._generalised(body, new))
            self._hits.update(reached)
            types = [var.type for var in _inputs(body)][:1]
            for span in reached:
                if size <= self._general[span][1] + _SPARE_NODES:
                    self._latest[span].update(dict.fromkeys(types, body))
        # A rewrite is often right for one type, or for the constants that first reached it.
        kept = [(span, [self._general[span][0]] * 3 + [*self._latest[span].values()]) for span in sorted(self._hits)]
        self._stages.append((kept, list(itertools.accumulate(self._hits[span] ** -2.0 for span, _ in kept))))

    def _generalised(self, body: Seq, wanted: set[Span]) -> tuple[Seq, int]:
        """The pattern behind a kernel, and its size: `(3 * 3) / 3` may reach a rewrite, but `x * 3 / 3` tests it."""

        def is_better(other: Seq) -> bool:
            gain = _size(body) - _size(other) + 2 * (len(_inputs(other)) - len(_inputs(body)))
            return gain > 0 and _is_valid(other) and wanted <= self._reached(other)

        while not self._hanging and (better := next(filter(is_better, more_general(body)), None)):
            body = better
        return body, _size(body)

    def _pick(self, stage: Stage, rng: random.Random) -> tuple[Span | None, Seq]:
        kept, weights = stage
        if not kept:
            return None, Seq()
        ((span, bodies),) = rng.choices(kept, cum_weights=weights)
        return span, rng.choice(bodies)

    def _reached(self, body: Seq) -> set[Span]:
        kernel = small_kernel([body])
        try:
            with cpu_limit(self._seconds), self._step.code.traced() as ran:
                self._step.run(kernel, Context(dict(self._options)))
        except OutOfTime:
            self._hanging = self._hanging or body
        except (Exception, SystemExit):
            ran.add(_RAISES)
        return ran

    def _varied(self, body: Seq, rng: random.Random) -> Seq | None:
        """None if the changes gave nothing valid."""
        maker = IdiomMaker(rng.randrange, self._features, self._step.code.hints)
        with suppress(JitirError):
            for _ in range(rng.choice((1, 1, 2, 3))):
                body = maker.changed(body)
            return body if _size(body) <= _MAX_NODES and _is_valid(body) else None
        return None


def _is_valid(body: Seq) -> bool:
    with suppress(JitirError):
        verify(small_kernel([body]))
        return bool(body.stmts) and all(stmt.blocks[0].stmts for stmt in statements(body) if stmt.blocks)
    return False


def _inputs(body: Seq) -> list[Var]:
    return [symbol for symbol in free_vars(body) if isinstance(symbol, Var)]


def _size(body: Seq) -> int:
    stmts = list(statements(body))
    return len(stmts) + len(postorder(expr for stmt in stmts for expr in stmt.exprs))
