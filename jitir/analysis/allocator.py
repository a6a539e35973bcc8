"""Predicts the high-water mark of oneDNN's register allocator, by following its steps.

The mark is above the scope peak for three reasons. The thread's payload takes registers. A statement keeps each
of its intermediate results until it ends. And a new header is kept off the registers of recent headers, for which
the allocator briefly claims more ranges. It gives up that search if the file is full, so the mark is no budget.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable

from jitir.analysis.outline import Outline
from jitir.analysis.registers import Scope, header_buffers, temporaries
from jitir.ir.expr import Buffer
from jitir.ir.stmt import For
from jitir.ir.target import Target

_PAYLOAD = 2  # Registers for the thread's header, its ids and the arguments.
_INT64_EMULATION = 3  # More registers, on a machine with no 64-bit integers.
_RECENT_HEADERS = 8  # Registers.
_FRESH_RANGES = 2  # The search for a header's place ends at the second range that is not recent.
_WORD = 4
_SMALL_BUFFER = 8  # Up to so many bytes share a register with other values.

_Claim = tuple[int, int, int]  # The first register, how many, and the words if it takes only a part of one.


class _RegisterFile:
    """A bit for each word. Requests go to the lowest place that is free, and the file has no end."""

    def __init__(self, target: Target) -> None:
        self._words = target.grf_bytes // _WORD
        self._whole = 0  # A bit for each register that has any word in use.
        self._shared: dict[int, int] = {}  # For each register that small values share, a bit for each word in use.
        self._recent = deque[int](maxlen=_RECENT_HEADERS)
        self._size, self.mark = target.regs, 0
        self.claim((_PAYLOAD + _INT64_EMULATION * (not target.native_int64)) * target.grf_bytes)

    def claim(self, size: int) -> _Claim:
        words = -(-size // _WORD)
        if words >= self._words:
            return self._range(-(-words // self._words))
        step, run = 1 << (words - 1).bit_length(), (1 << words) - 1
        places = ((at, run << shift) for at in self._shared for shift in range(0, self._words, step))
        at, part = next(((at, part) for at, part in places if not self._shared[at] & part), None) or (
            self._range(1)[0],
            run,
        )
        self._shared[at] = self._shared.get(at, 0) | part
        return at, 1, part

    def _range(self, count: int) -> _Claim:
        starts, found = ~self._whole, 1
        while found < count:
            starts &= starts >> min(found, count - found)
            found = min(2 * found, count)
        at = (starts & -starts).bit_length() - 1
        self._whole |= ((1 << count) - 1) << at
        self.mark = max(self.mark, self._whole.bit_count())
        return at, count, 0

    def claim_header(self, size: int) -> _Claim:
        tried, fresh, count = list[_Claim](), 0, -(-size // (self._words * _WORD))
        while fresh < _FRESH_RANGES and (not tried or self._whole.bit_count() + count <= self._size):
            tried.append(self._range(count))
            fresh += not any(0 <= recent - tried[-1][0] < count for recent in self._recent)
        chosen = tried.pop(-1 if fresh == _FRESH_RANGES else 0)
        self.release(tried)
        self._recent.extend(range(chosen[0], chosen[0] + count))
        return chosen

    def release(self, claims: Iterable[_Claim]) -> None:
        for at, count, part in claims:
            if part:
                self._shared[at] &= ~part
                if self._shared[at]:
                    continue
                del self._shared[at]
            self._whole &= ~(((1 << count) - 1) << at)


def allocator_mark(outline: Outline, held: Iterable[Scope]) -> int:
    """The most registers that oneDNN's allocator is expected to have claimed at once."""
    file, headers = _RegisterFile(outline.kernel.target), header_buffers(outline)
    opening, closing = {scope.place: scope for scope in held if scope.size}, defaultdict(list)
    for place in outline.places:
        if scope := opening.get(place):
            symbol = scope.symbol
            if isinstance(symbol, Buffer) and symbol.size <= _SMALL_BUFFER:
                claim = file.claim(symbol.size)
            else:
                claim = file.claim_header(scope.size) if symbol in headers else file.claim(scope.size)
            closing[scope.end].append(claim)
        elif isinstance(place.stmt, For):
            closing[place.end].append(file.claim(place.stmt.var.type.size))
        claims = [file.claim(node.type.size) for node in temporaries(place)]
        closing[place.end] += claims
        file.release(closing.pop(place.at, ()))
    return file.mark
