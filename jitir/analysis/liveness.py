"""Exact liveness of variables, and of the bytes of register buffers."""

from __future__ import annotations

from collections.abc import Iterable

import attrs

from jitir.analysis.effects import Access, operation_effects
from jitir.analysis.outline import Block, Outline, Place
from jitir.analysis.registers import Scope, pressure
from jitir.ir.expr import Buffer, Expr, Imm, Load, Space, span
from jitir.ir.stmt import Alloc, Let, Loop, Send, Store, While
from jitir.ir.types import ptr
from jitir.limits import SHALLOW


def unread_writes(outline: Outline) -> set[Place]:
    """The statements that write only register bytes which nothing goes on to read."""
    allocs = (place.stmt.buffer for place in outline.places if isinstance(place.stmt, Alloc))
    liveness = _Liveness(outline, {buffer for buffer in allocs if buffer.space is Space.REGISTER})
    liveness.at_entry(outline.root, {}, record=True)
    return liveness.unread


def live_ranges(outline: Outline, held: Iterable[Scope]) -> dict[Scope, list[range]]:
    """Exact liveness: for each scope that takes registers, the runs of statements at which it is live.

    That is where a statement touches it, or where some path goes on to read one of its bytes before
    overwriting it. A buffer is live as a whole, and not before its first use.
    """
    sized = [scope for scope in held if scope.size]
    liveness = _Liveness(outline, {scope.symbol for scope in sized})
    liveness.at_entry(outline.root, {}, record=True)
    return {scope: liveness.runs_of(scope) for scope in sized}


def live_pressure(live: dict[Scope, list[range]], outline: Outline) -> list[int]:
    """The bytes that are live at each statement."""
    pieces = (
        attrs.evolve(scope, place=outline.places[run[0]], end=run[-1]) for scope, runs in live.items() for run in runs
    )
    return pressure(pieces, len(outline.places))


_Bytes = dict[Expr, int]  # For each buffer a bit per byte, and for each variable one bit.


def _every_byte(symbol: Expr) -> int:
    return (1 << symbol.size) - 1 if isinstance(symbol, Buffer) else 1


def _bytes_at(access: Access) -> int:
    """0 if they are not known."""
    buffer, offset, size, _ = access
    if not isinstance(offset, Imm) or not 0 <= offset.bits <= buffer.size - size:
        return 0
    return ((1 << size) - 1) << offset.bits


def _merge(into: _Bytes, more: _Bytes) -> _Bytes:
    for symbol, bits in more.items():
        into[symbol] = into.get(symbol, 0) | bits
    return into


class _Liveness:
    """Walks backwards through a kernel, with the bytes that will still be read."""

    def __init__(self, outline: Outline, symbols: set[Expr]) -> None:
        self._symbols = symbols
        self._deep: dict[Expr, _Bytes] = {}  # So that statements do not each walk the whole of a deep operand.
        for node in outline.nodes():
            if node.depth % SHALLOW == 0:
                self._deep[node] = self._read_by([node])
        self._accesses = list(map(self._accessed, outline.places))
        self.unread: set[Place] = set()
        self._first_use: dict[Expr, Place] = {}
        self._open_until: dict[Expr, int] = {}
        self._runs: dict[Expr, list[range]] = {symbol: [] for symbol in symbols}

    def _accessed(self, place: Place) -> tuple[_Bytes, _Bytes, list[Access]]:
        """The bytes that a statement reads, those that it is sure to replace, and all of its writes."""
        stmt, own = place.stmt, operation_effects(place.stmt)
        operands = place.exprs
        if isinstance(stmt, Send | Store):  # Its effects say what it does through its pointers.
            parts = (part for expr in operands for part in (expr.children if expr.type is ptr else [expr]))
            operands = tuple([part for part in parts if part.type is not ptr])
        read = self._read_by(operands)
        for access in own.reads:
            _merge(read, self._region(access))
        replaced = {stmt.var: 1} if isinstance(stmt, Let) else {}
        return read, replaced | {each.buffer: _bytes_at(each) if each.certain else 0 for each in own.writes}, own.writes

    def _region(self, access: Access) -> _Bytes:
        buffer = access.buffer
        return {buffer: _bytes_at(access) or _every_byte(buffer)} if buffer in self._symbols else {}

    def _read_by(self, exprs: Iterable[Expr]) -> _Bytes:
        found: _Bytes = {}
        pending, seen = list(exprs), set()
        while pending:
            node = pending.pop()
            if node in seen:
                continue
            seen.add(node)
            if node in self._deep:
                _merge(found, self._deep[node])
            elif isinstance(node, Load):
                _merge(found, self._region(Access(node.buffer, node.offset, span(node.type, node.stride))))
                pending.append(node.offset)
            elif node in self._symbols:
                found[node] = _every_byte(node)
            else:
                pending += node.children
        return found

    def at_entry(self, block: Block, at_exit: _Bytes, record: bool) -> _Bytes:
        """What is live before a block, given what is live after it."""
        live = dict(at_exit)
        if record and block.places:
            self._hold_only(live, block.places[-1].end)
        for place in reversed(block.places):
            if place.blocks:
                live = self._before_blocks(place, live, record)
            read, overwritten, writes = self._accesses[place.at]
            if record and writes and all(self._is_unread(write, live) for write in writes):
                self.unread.add(place)
            if isinstance(place.stmt, Alloc) and live.pop(place.stmt.buffer, 0) and record:
                self._release(place.stmt.buffer, place.at + 1)
            for symbol in self._symbols & (read.keys() | overwritten.keys()):
                bits = (live.pop(symbol, 0) & ~overwritten.get(symbol, 0)) | read.get(symbol, 0)
                if bits:
                    live[symbol] = bits
                if record:
                    self._first_use[symbol] = place
                    self._open_until.setdefault(symbol, place.at)
                    if not bits:
                        self._release(symbol, place.at)
        return live

    def _is_unread(self, write: Access, live: _Bytes) -> bool:
        return write.buffer in self._symbols and not self._region(write)[write.buffer] & live.get(write.buffer, 0)

    def _before_blocks(self, place: Place, after: _Bytes, record: bool) -> _Bytes:
        is_loop, at_exit = isinstance(place.stmt, Loop), after
        if isinstance(place.stmt, While):  # Its condition is read after each trip too.
            at_exit = _merge(dict(after), self._accesses[place.at][0])
        if is_loop and record:  # The next trip's reads. They add nothing to what is live on entry.
            at_exit = _merge(self.at_entry(place.blocks[0], {}, record=False), at_exit)
        live = dict(after) if is_loop and not place.blocks[0].certain else {}
        for block in reversed(place.blocks):
            _merge(live, self.at_entry(block, at_exit, record))
        if record:
            self._hold_only(live, place.at)
        return live

    def _hold_only(self, live: _Bytes, at: int) -> None:
        for symbol in self._open_until.keys() - live.keys():
            self._release(symbol, at + 1)
        for symbol in live.keys() - self._open_until.keys():
            self._open_until[symbol] = at

    def _release(self, symbol: Expr, start: int) -> None:
        runs, stop = self._runs[symbol], self._open_until.pop(symbol) + 1
        if runs and runs[-1].start == stop:
            stop = runs.pop().stop
        runs.append(range(start, stop))

    def runs_of(self, scope: Scope) -> list[range]:
        """Before its first use a buffer holds nothing, unless a loop comes back there."""
        place = self._first_use.get(scope.symbol, scope.place)
        start = place.at
        while place.block is not scope.place.block and place.block.owner:
            place = place.block.owner
            start = place.at if isinstance(place.stmt, Loop) else start
        runs = (range(max(run.start, start), run.stop) for run in reversed(self._runs[scope.symbol]))
        return [run for run in runs if run]
