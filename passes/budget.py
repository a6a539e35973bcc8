"""The register budget: takes the candidates that save the most per byte, as far as they fit."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Iterable, Mapping, Sequence

import attrs

from jitir.analysis.outline import Outline
from jitir.analysis.registers import pressure, scopes
from jitir.errors import Location
from jitir.ir.expr import Expr
from jitir.passes.base import Context, Remark


@attrs.define(eq=False)
class Candidate:
    """Something that would save instructions by holding `size` bytes from statement `start` to statement `end`.

    Candidates with one name exclude each other. Pins and forbids go by that name.
    """

    action: str  # For remarks, such as "hoist".
    name: str
    saves: float
    size: int
    start: int
    end: int
    value: Expr | None = None
    loc: Location | None = None
    detail: str = ""  # For the remark if it is taken.
    required: bool = False  # It is taken whether it fits or not.
    changes: Mapping[int, int] | None = None  # Bytes that it adds or frees at single statements.

    def remark(self, context: Context, done: bool, reason: str = "") -> None:
        details = self.saves, self.size, reason or self.detail, self.loc, self.value
        context.remarks.append(Remark(context.running, self.action, self.name, done, *details))
        if done:
            context.grant(self.name)
        elif self.name not in context.forbids:
            context.crowded_out[self.name] = self.saves


class Budget:
    """The bytes that are free at each statement of an outline. `held` replaces the figures of the register model."""

    def __init__(self, outline: Outline, limit: int, context: Context, held: Sequence[int] | None = None) -> None:
        import numpy as np  # Here, so that listing the passes does not load it.

        held = pressure(scopes(outline), len(outline.places)) if held is None else held
        self._free = limit - np.array([*held, 0], np.int64)
        self._outline, self._context = outline, context
        self._is_over = limit > outline.kernel.target.budget
        self._offered: dict[str, list[Candidate]] = {}
        self._taken: dict[str, Candidate] = {}

    def choose(self, candidates: Iterable[Candidate]) -> list[Candidate]:
        """Those that are taken, in the order given. One gives way to a better one of its name, if that fits too."""
        given, offers = list(candidates), itertools.count()
        for candidate in given:
            self._offered.setdefault(candidate.name, []).append(candidate)
        queue: list[tuple[tuple[bool, bool, float, int], Candidate, Candidate | None]] = []

        def offer(name: str) -> None:
            current = self._taken.get(name)
            saves, size = (current.saves, current.size) if current else (0, 0)
            for each in self._offered[name]:
                if not current or each.saves > saves:
                    density = (each.saves - saves) / max(each.size - size, 1)
                    rank = not each.required, name not in self._context.pins, -density, next(offers)
                    heapq.heappush(queue, (rank, each, current))

        for name, offered in self._offered.items():
            if name not in self._context.forbids or offered[0].required:
                offer(name)
        while queue:
            _, candidate, rival = heapq.heappop(queue)
            if self._taken.get(candidate.name) is rival and self._take(candidate, rival):
                offer(candidate.name)
        return [candidate for candidate in given if self._taken.get(candidate.name) is candidate]

    def take(self, candidate: Candidate) -> bool:
        """Take one more, if it fits and is not forbidden."""
        return candidate.name not in self._context.forbids and self._take(candidate, None)

    def refusals(self) -> list[tuple[Candidate, str]]:
        """For each name, what its best candidate would save and hold beyond the one that was taken, and why not."""
        found = []
        for name, offered in self._offered.items():
            best, taken = max(offered, key=lambda each: each.saves), self._taken.get(name)
            if taken and taken.saves >= best.saves:
                continue
            if taken:
                more = {"saves": best.saves - taken.saves, "size": best.size - taken.size}
                best = attrs.evolve(best, action="give more registers to", **more)  # type: ignore[arg-type]
            found.append((best, "forbidden" if name in self._context.forbids else self._shortage(best)))
        return found

    def explain(self) -> None:
        """Remark on what was taken and refused."""
        for name in self._offered:
            if name in self._taken:
                self._taken[name].remark(self._context, True)
        for candidate, reason in self.refusals():
            candidate.remark(self._context, False, reason)

    def _take(self, candidate: Candidate, rival: Candidate | None) -> bool:
        self._hold(rival, -1)
        self._hold(candidate, 1)
        if candidate.required or self._free[candidate.start : candidate.end + 1].min() >= 0:
            self._taken[candidate.name] = candidate
            return True
        self._hold(candidate, -1)
        self._hold(rival, 1)
        return False

    def _hold(self, candidate: Candidate | None, sign: int) -> None:
        if candidate:
            self._free[candidate.start : candidate.end + 1] -= sign * candidate.size
            if candidate.changes:
                self._free[list(candidate.changes)] -= [sign * size for size in candidate.changes.values()]

    def _shortage(self, candidate: Candidate) -> str:
        if self._is_over:
            return f"needs {candidate.size} B, and the kernel is over its budget already"
        at = candidate.start + int(self._free[candidate.start : candidate.end + 1].argmin())
        nearby = (place.stmt.loc for place in self._outline.places[at : at + 8])
        where = next((f"line {loc.line}" for loc in nearby if loc), f"statement {at + 1}")
        return f"needs {candidate.size} B, {max(self._free[at], 0)} B free at {where}"
