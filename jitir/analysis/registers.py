"""The register model: which bytes are held where, and their peak."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable
from itertools import accumulate
from math import prod

import attrs

from jitir.analysis.outline import Block, Outline, Place
from jitir.ir.expr import Buffer, Expr, Imm, Load, Space, Symbol, buffer_of, offset_of, span
from jitir.ir.kernel import Kernel
from jitir.ir.message import Message
from jitir.ir.order import postorder
from jitir.ir.stmt import Alloc, Let, Loop, Send, Stmt, Store, While
from jitir.ir.target import Target
from jitir.limits import SHALLOW


@attrs.define(eq=False)
class Scope:
    """A let or an alloc, which holds `size` bytes from statement `place.at` to statement `end`.

    `needed` is where it could close if scopes did not have to nest.
    """

    symbol: Symbol
    size: int
    place: Place
    needed: int
    end: int


def rounded_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def value_bytes(value: Expr) -> int:
    return rounded_up(value.type.size, 4)


def held_bytes(symbol: Symbol, target: Target) -> int:
    if not isinstance(symbol, Buffer):
        return value_bytes(symbol)
    return rounded_up(symbol.size, target.grf_bytes) if symbol.space is Space.REGISTER else 0


def last_uses(outline: Outline) -> dict[Expr, Place]:
    """The last statement that mentions each node."""
    found: dict[Expr, Place] = {}
    for place in reversed(outline.places):
        pending = [*place.exprs]
        for node in pending:
            if node not in found:
                found[node] = place
                pending += node.children
    return found


def openings(outline: Outline) -> list[tuple[Place, Symbol]]:
    """Every let and alloc, with its symbol."""
    return [(place, place.stmt.binds) for place in outline.places if isinstance(place.stmt, (Let, Alloc))]


def scopes(outline: Outline, without: Container[Expr] = (), uses: dict[Expr, Place] | None = None) -> list[Scope]:
    """Every let and alloc in order, but those of `without`. With the model `scopes` they close last in, first out."""
    opening = openings(outline)
    uses, target = uses or (last_uses(outline) if opening else {}), outline.kernel.target
    found: list[Scope] = []
    for place, symbol in opening:
        if symbol not in without:
            needed = uses.get(symbol, place).within(place.block).end
            found.append(Scope(symbol, held_bytes(symbol, target), place, needed, needed))
    if target.register_model == "scopes":
        for scope, end in zip(found, nested_ends([(scope.place.at, scope.needed) for scope in found])):
            scope.end = end
    return found


def nested_ends(spans: list[tuple[int, int]]) -> list[int]:
    """Where each span ends if it stays open until those that open inside it have closed. They are in order."""
    ends: list[int] = []
    later: list[tuple[int, int]] = []
    for start, end in reversed(spans):
        while later and later[-1][0] <= end:
            end = max(end, later.pop()[1])
        later.append((start, end))
        ends.append(end)
    return ends[::-1]


def pressure(held: Iterable[Scope], statements: int) -> list[int]:
    """The bytes held at each statement."""
    changes = [0] * (statements + 1)
    for scope in held:
        changes[scope.place.at] += scope.size
        changes[scope.end + 1] -= scope.size
    return list(accumulate(changes[:-1]))


def peak_bytes(kernel: Kernel | Outline) -> int:
    outline = kernel if isinstance(kernel, Outline) else Outline(kernel)
    return max(pressure(scopes(outline), len(outline.places)), default=0)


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
_ONEDNN_PAYLOAD = re.compile(r"\w+\.(?:(byte|dword|qword|oword|hword)|[a-z]+(8|16|32|64))((?:[.x][0-9]{1,4})*)(?:\.|$)")
_WORD_BYTES = {"byte": 1, "dword": 4, "qword": 8, "oword": 16, "hword": 32}


def _every_byte(symbol: Expr) -> int:
    return (1 << symbol.size) - 1 if isinstance(symbol, Buffer) else 1


def _bytes_at(buffer: Buffer, offset: Expr, size: int) -> int:
    """0 if they are not known."""
    if not isinstance(offset, Imm) or not 0 <= offset.bits <= buffer.size - size:
        return 0
    return ((1 << size) - 1) << offset.bits


def _merge(into: _Bytes, more: _Bytes) -> _Bytes:
    for symbol, bits in more.items():
        into[symbol] = into.get(symbol, 0) | bits
    return into


def _loaded_bytes(message: Message) -> int:
    """What a load delivers, without any padding. 0 for another send, or if its name does not say."""
    if message.op != "load":
        return 0
    if message.type:
        return message.type.size
    if not (match := _ONEDNN_PAYLOAD.match(message.name)):
        return 0
    word, bits, counts = match.groups()
    return (_WORD_BYTES[word] if word else int(bits) // 8) * prod(map(int, re.findall("[0-9]+", counts)))


def _overwritten(stmt: Stmt) -> _Bytes:
    """What a statement is sure to replace. A call is opaque, so it replaces nothing."""
    if isinstance(stmt, Let):
        return {stmt.var: 1}
    if isinstance(stmt, Store):
        sure = (stmt.mask is None or stmt.fill) and span(stmt.type, stmt.stride) == stmt.type.size
        return {stmt.buffer: _bytes_at(stmt.buffer, stmt.offset, stmt.type.size) if sure else 0}
    if isinstance(stmt, Send) and stmt.data is not None and (size := _loaded_bytes(stmt.message)):
        sure, buffer = stmt.mask is None or stmt.message.fills, buffer_of(stmt.data)
        return {buffer: _bytes_at(buffer, offset_of(stmt.data), size) if sure else 0}
    return {}


class _Liveness:
    """Walks backwards through a kernel, with the bytes that will still be read."""

    def __init__(self, outline: Outline, symbols: set[Expr]) -> None:
        self._symbols = symbols
        self._deep: dict[Expr, _Bytes] = {}  # So that statements do not each walk the whole of a deep operand.
        for node in postorder(expr for place in outline.places for expr in place.exprs):
            if node.depth % SHALLOW == 0:
                self._deep[node] = self._read_by([node])
        self._accesses = [(self._reads(place), _overwritten(place.stmt)) for place in outline.places]
        self._first_use: dict[Expr, Place] = {}
        self._open_until: dict[Expr, int] = {}
        self._runs: dict[Expr, list[range]] = {symbol: [] for symbol in symbols}

    def _reads(self, place: Place) -> _Bytes:
        stmt = place.stmt
        if not isinstance(stmt, Send):
            return self._read_by(place.exprs[1:] if isinstance(stmt, Store) else place.exprs)
        message, address, data = stmt.message, stmt.address, stmt.data
        found: _Bytes = {}
        if stmt.header is not None:
            _merge(
                found, self._region(buffer_of(address), offset_of(address), message.address_at + stmt.header_type.size)
            )
            address = offset_of(address)
        if data is not None and _loaded_bytes(message):
            data = offset_of(data)
        elif data is not None and message.type:
            _merge(found, self._region(buffer_of(data), offset_of(data), message.type.size))
            data = offset_of(data)
        operands = (stmt.memory, address, data, stmt.mask, *stmt.extra)
        return _merge(found, self._read_by(operand for operand in operands if operand is not None))

    def _region(self, buffer: Buffer, offset: Expr, size: int) -> _Bytes:
        return {buffer: _bytes_at(buffer, offset, size) or _every_byte(buffer)} if buffer in self._symbols else {}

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
                _merge(found, self._region(node.buffer, node.offset, span(node.type, node.stride)))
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
            read, overwritten = self._accesses[place.at]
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
