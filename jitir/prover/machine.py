"""Runs one thread of a kernel on terms, along one path, and yields its events and the start of each trip of a loop."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import attrs

from jitir.interp.buffer_names import event_name, with_distinct_slm
from jitir.ir.atomics import ATOMICS, atomic_operation
from jitir.ir.expr import Apply, Dim, Expr, Imm, Load, Ptr, Space, buffer_of
from jitir.ir.headers import with_stored_headers
from jitir.ir.intrinsics import intrinsic_named
from jitir.ir.kernel import Kernel
from jitir.ir.order import postorder
from jitir.ir.shapes import dense_strides
from jitir.ir.stmt import Alloc, Call, For, If, Let, Send, Seq, StmtGroup, Store, Switch, View, While
from jitir.ir.types import Type, ptr, s32, s64, u64
from jitir.ir.walk import let_value
from jitir.prover.events import Event
from jitir.prover.memory import Memory, Pointer, elements_spanned
from jitir.prover.operators import Lanes, Require, computed, converted, larger, spread
from jitir.prover.paths import GaveUp, Path
from jitir.prover.terms import FALSE, TRUE, Term, all_of, any_of, at_least, choice, constant, equal, function, implies

_MAX_FOLLOWED_LANES = 64


class Evaluator:
    """Keeps a node's value for as long as its operands keep theirs, so that a loop recomputes only what changes."""

    def __init__(self, inputs: Mapping[Expr, Any], require: Require, tick: Callable[[], object] = lambda: None) -> None:
        """`tick` is called before each node is computed, and may raise to end a long evaluation."""
        self.values: dict[Expr, Any] = dict(inputs)
        self.require, self._tick = require, tick
        self._operands: dict[Expr, list[Any]] = {}
        self._orders: dict[Expr, list[Expr]] = {}

    def __call__(self, root: Expr) -> Any:
        values = self.values
        if root not in self._orders:
            nodes = postorder([root])
            values.update({node: (constant(node.bits),) for node in nodes if isinstance(node, Imm)})
            self._orders[root] = [node for node in nodes if node.children or node not in values]
        for node in self._orders[root]:
            operands = [values[child] for child in node.children]
            if isinstance(node, Load) or operands != self._operands.get(node):
                self._tick()
                values[node] = self._value(node, operands)
                self._operands[node] = operands
        return values[root]

    def _value(self, node: Expr, operands: list[Any]) -> Any:
        if node.type.bits == 4:
            raise GaveUp("4-bit integers are beyond the prover")
        if isinstance(node, Apply) and (meaning := node.expanded()) is not node:
            return self(meaning)
        if not node.children or node.children[0].type is not ptr:
            return computed(node, operands, self.require)
        pointer: Pointer = operands[0]
        if isinstance(node, Load):
            return pointer.load(node.type, pointer.region(node.type, operands[1][0], node.stride), self.require)
        if isinstance(node, Ptr):
            return pointer.moved(operands[1][0])
        if isinstance(node, Dim):
            return ((pointer.shape if node.kind == "size" else pointer.strides)[node.axis],)
        return ((pointer.memory.address + pointer.offset).wrapped(u64.lo, u64.hi),)


def _kind(type_: Type) -> Hashable:
    """Integers are compared by value, whatever their types. Floats are compared by their bits."""
    return "integer" if type_.is_int else type_.base, type_.lanes


@attrs.define(eq=False)
class LoopHead:
    """A machine is about to test whether a loop goes on. A `while` has no use for the counter."""

    machine: Machine
    stmt: For | While
    index: Term = FALSE
    bound: Term = FALSE
    step: Term = TRUE
    trips_run: int = 0

    @property
    def trips_left(self) -> Term | None:
        return larger(-((self.index - self.bound) // self.step), FALSE) if isinstance(self.stmt, For) else None


Stop = Event | LoopHead


class Cursor:
    """A machine, and the stop that it has come to. That is None at the end."""

    def __init__(self, machine: Machine, stops: Iterator[Stop]) -> None:
        self.machine, self._stops = machine, stops
        self.stop = next(stops, None)

    def advance(self) -> None:
        self.stop = next(self._stops, None)


class Machine:
    """Whoever draws the stops must let each event take place before drawing the next."""

    def __init__(self, kernel: Kernel, inputs: Mapping[Expr, Any], path: Path, require: Require) -> None:
        self._evaluate, self._path, self._require = Evaluator(inputs, require, path.solver.time_left), path, require
        self._values = self._evaluate.values
        # What other threads can change, under keys that the other kernel shares.
        self._shared: dict[Hashable, Memory] = {inputs[b].memory.name: inputs[b].memory for b in kernel.buffers}
        self.epoch: Hashable = None  # Names the latest jump over trips of a loop.
        self._steps = 0
        self.stops = self._block(with_stored_headers(with_distinct_slm(kernel)).body)

    @property
    def now(self) -> Hashable:
        """Names this point of the run, alike on every path that comes through it."""
        return self.epoch, self._steps

    @property
    def memories(self) -> list[Memory]:
        pointed_at = [value.memory for value in self._values.values() if isinstance(value, Pointer)]
        return list(dict.fromkeys([*self._shared.values(), *pointed_at]))

    def fork(self, path: Path, require: Require) -> tuple[Machine, dict[Memory, Memory]]:
        """A machine in the same state that cannot change this one, and its copy of each memory."""
        fork, copies = copy.copy(self), {memory: memory.copy() for memory in self.memories}
        values = {
            node: attrs.evolve(value, memory=copies[value.memory]) if isinstance(value, Pointer) else value
            for node, value in self._values.items()
            if not node.children
        }
        fork._evaluate, fork._path, fork._require = Evaluator(values, require, path.solver.time_left), path, require
        fork._values = fork._evaluate.values
        fork._shared = {key: copies[memory] for key, memory in self._shared.items()}
        return fork, copies

    def _block(self, body: Seq) -> Iterator[Stop]:
        self._path.solver.time_left()
        for stmt in body.stmts:
            self._steps += 1
            if stmt.__class__ not in _RUNNERS:
                raise GaveUp(f"a {type(stmt).__name__.lower()} is beyond the prover")
            yield from _RUNNERS[stmt.__class__](self, stmt) or ()

    def _let(self, stmt: Let) -> None:
        self._values[stmt.var] = self._evaluate(let_value(stmt))

    def _alloc(self, stmt: Alloc) -> None:
        buffer = stmt.buffer
        memory = Memory(event_name(buffer.name, buffer.space), buffer.size)
        memory.overwrite(TRUE, (Alloc, buffer.size))  # It starts with any contents, the same in both kernels.
        count = constant(buffer.size // (buffer.elem.size if buffer.elem else 1))
        self._values[buffer] = Pointer(memory, FALSE, FALSE, constant(buffer.size), (count,), (TRUE,))
        if buffer.space is Space.SLM:
            self._shared[Space.SLM, memory.name] = memory

    def _view(self, stmt: View) -> None:
        base, (offset, *extents) = self._evaluate(stmt.parent), (self._evaluate(e)[0] for e in stmt.exprs[1:])
        rank, width = stmt.buffer.rank, stmt.buffer.elem.size if stmt.buffer.elem else 1
        shape = tuple(extents[:rank])
        strides = tuple(extents[rank:]) or tuple([TRUE * stride for stride in dense_strides(shape)])
        start, length = base.offset + offset * width, elements_spanned(shape, strides) * width
        self._require(all_of(at_least(term, 0) for term in (offset, *shape, *strides)))
        self._require(all_of(at_least(-term, -s32.hi) for term in shape + strides))
        self._require(any_of([equal(length, FALSE), at_least(base.limit, start + length)]))
        shape, strides = (tuple([term.wrapped(s32.lo, s32.hi) for term in terms]) for terms in (shape, strides))
        self._values[stmt.buffer] = Pointer(base.memory, start, base.first, base.limit, shape, strides)

    def _for(self, stmt: For) -> Iterator[Stop]:
        type_ = stmt.var.type
        index, bound, step = (self._evaluate(operand)[0].wrapped(type_.lo, type_.hi) for operand in stmt.exprs)
        self._require(TRUE if self._path.decide(at_least(step, 1)) else FALSE)
        return self._loop(LoopHead(self, stmt, index, bound, step))

    def _while(self, stmt: While) -> Iterator[Stop]:
        return self._loop(LoopHead(self, stmt))

    def _loop(self, head: LoopHead) -> Iterator[Stop]:
        yield head
        while self._path.decide(self.goes_on(head)):
            yield from self._trip(head)
            yield head

    def goes_on(self, head: LoopHead) -> Term:
        return at_least(head.bound, head.index + 1) if isinstance(head.stmt, For) else self._truth(head.stmt.cond)

    def trips(self, head: LoopHead, count: int) -> Iterator[Stop]:
        """So many trips, each of which is required to take place."""
        for _ in range(count):
            self._require(self.goes_on(head))
            yield from self._trip(head)

    def _trip(self, head: LoopHead) -> Iterator[Stop]:
        stmt = head.stmt
        if isinstance(stmt, For):
            self._values[stmt.var] = (head.index.wrapped(stmt.var.type.lo, stmt.var.type.hi),)
        yield from self._block(stmt.body)
        head.index, head.trips_run, self._steps = head.index + head.step, head.trips_run + 1, self._steps + 1
        if isinstance(stmt, For):
            self._require(at_least(-head.index, -stmt.var.type.hi))

    def _truth(self, cond: Expr) -> Term:
        lanes: Lanes = self._evaluate(cond)
        self._require(all_of(equal(lanes[0], lane) for lane in lanes[1:]))
        return lanes[0]

    def _if(self, stmt: If) -> Iterator[Stop]:
        return self._block(stmt.then if self._path.decide(self._truth(stmt.cond)) else stmt.otherwise)

    def _switch(self, stmt: Switch) -> Iterator[Stop]:
        (selector,) = self._evaluate(stmt.selector)
        taken = (body for value, body in stmt.cases if self._path.decide(equal(selector, constant(value))))
        return self._block(next(taken, stmt.default))

    def _group(self, stmt: StmtGroup) -> Iterator[Stop]:
        return self._block(stmt.body)

    def _mask(self, stmt: Store | Send, lanes: int = 1) -> Lanes:
        return spread((TRUE,) if stmt.mask is None else self._evaluate(stmt.mask), lanes)

    def _store(self, stmt: Store) -> Iterable[Event]:
        pointer, type_ = self._values[stmt.buffer], stmt.type
        if type_.bits == 4:
            raise GaveUp("4-bit integers are beyond the prover")
        offsets = pointer.region(type_, self._evaluate(stmt.offset)[0], stmt.stride)
        value = spread(converted(self._evaluate(stmt.value), stmt.value.type, type_), type_.lanes)
        enabled = self._mask(stmt, type_.lanes)
        if stmt.fill:
            value, enabled = tuple([choice(on, v, FALSE) for on, v in zip(enabled, value)]), (TRUE,) * type_.lanes
        pointer.store(type_, offsets, value, self._require, enabled)
        if stmt.buffer.space is Space.REGISTER:
            return ()
        return [self._access("store", pointer.memory, type_, enabled, offsets, value)]

    def _access(self, op: str, memory: Memory, type_: Type, enabled: Lanes, offsets: Lanes, data: Lanes) -> Event:
        is_compare = op in ATOMICS and op != "atomic_add"
        head = op, memory.name, memory.size is None, type_.bits, _kind(type_), type_.signed and is_compare
        bits = [lane.wrapped(0, (1 << type_.bits) - 1) for lane in data] if type_.is_int else data
        event = Event(head, any_of(enabled), enabled, [*zip(enabled, offsets), *zip(enabled, bits)])
        event.overwrites = self._overlapping([memory]) if data else {}
        return event

    def _overlapping(self, written: Iterable[Memory]) -> dict[Any, Memory]:
        """Two pointer parameters may be one array, so a write through one may change the others in any way."""
        written = [memory for memory in written if memory.size is None]
        others = [memory for memory in self._shared.values() if memory.size is None and memory not in written]
        return {memory.name: memory for memory in others} if written else {}

    def _call(self, stmt: Call) -> Iterable[Event]:
        event = self._opaque_event(stmt, stmt.name, stmt.args)
        if intrinsic_named(stmt.name).is_barrier:
            event.overwrites = {**event.overwrites, **self._shared}
        return [event]

    def _opaque_event(self, stmt: Send | Call, name: str, args: Sequence[Expr | None]) -> Event:
        """It reads all of each buffer that it names, and may leave anything in those that it writes."""
        head: list[Hashable] = [name, stmt.suffix]
        values: list[Term] = []
        places: dict[Memory, int] = {}
        modelled = intrinsic_named(name).run is not None  # Then its meaning may depend on types and extents too.
        for position, arg in enumerate(args):
            if arg is None:
                continue
            value = self._evaluate(arg)
            if isinstance(value, Pointer):
                head.append(
                    (position, value.memory.name, buffer_of(arg).space, places.setdefault(value.memory, len(places)))
                )
                values.append(value.offset)
                if modelled and buffer_of(arg).elem:
                    values += value.shape + value.strides
            else:
                head.append((position, arg.type if modelled else _kind(arg.type)))
                values += value
        written = {places[memory]: memory for memory in (self._values[buffer].memory for buffer in stmt.writes)}
        written |= self._overlapping(written.values())
        return Event(tuple(head), values=[(TRUE, value) for value in values], reads=list(places), overwrites=written)

    def _send(self, stmt: Send) -> Iterable[Event]:
        message, mask = stmt.message, self._mask(stmt)
        if message.type:
            return self._own_send(stmt, message.type)
        event, any_lane = self._opaque_event(stmt, message.name, (stmt.memory, stmt.data, *stmt.extra)), any_of(mask)
        addresses = self._evaluate(stmt.address)
        if stmt.header is not None:
            type_ = stmt.header_type
            skip = constant(message.address_at)
            addresses = addresses.load(type_, addresses.region(type_, skip), self._required_where(any_lane))
        counts = (any_lane,) if message.is_block else mask
        event.values = [*event.values, *((counts[slot % len(counts)], at) for slot, at in enumerate(addresses))]
        event.guard, event.mask = TRUE if message.fills else any_lane, mask
        return [event]

    def _required_where(self, guard: Term) -> Require:
        return lambda truth: self._require(implies(guard, truth))

    def _own_send(self, stmt: Send, type_: Type) -> Iterable[Event]:
        op, require, enabled = stmt.message.op, self._require, self._mask(stmt, type_.lanes)
        target, address = self._evaluate(stmt.memory), self._evaluate(stmt.address)
        registers = None if stmt.data is None else self._evaluate(stmt.data)
        if stmt.header is not None:
            slots = stmt.header_type
            address = address.load(slots, address.region(slots), self._required_where(any_of(enabled)))
            address = [at - target.memory.address for at in address]
        start = FALSE if stmt.header is not None and stmt.slot_bytes == 8 else target.offset
        offsets, moved = tuple([(at + start).wrapped(s64.lo, s64.hi) for at in address]), Lanes()
        if op not in ("load", "prefetch") and registers:
            moved = registers.load(type_, registers.region(type_), require, enabled)
        event = self._access(op, target.memory, type_, enabled, offsets, moved)
        if type_.lanes > _MAX_FOLLOWED_LANES:
            yield from self._wide_send(stmt, event, target, registers)
            return
        yield event
        enabled, offsets = event.mask, tuple([at for _, at in event.values[: type_.lanes]])  # See `Event.adopt`.
        if op == "load" and registers:
            loaded = target.load(type_, offsets, require, enabled)
            registers.store(type_, registers.region(type_), loaded, require, None if stmt.message.fills else enabled)
        for at, lane, on in zip(offsets, moved, enabled):
            new: Lanes = (lane,)
            if op in ATOMICS:
                old = target.load(type_, (at,), require, (on,))
                new = computed(atomic_operation(op, type_), [old, new], require)
            target.store(type_, (at,), new, require, (on,))

    def _wide_send(self, stmt: Send, event: Event, target: Pointer, registers: Pointer | None) -> Iterable[Event]:
        """Its bytes are not followed. The same send, in the same bounds of the same contents, moves the same data,
        and fails in both kernels or in neither."""
        type_, op = stmt.message.type, stmt.message.op
        event.values, event.reads = [*event.values, (TRUE, target.first), (TRUE, target.limit)], [target.memory]
        if op not in ("load", "prefetch"):
            event.overwrites = {**event.overwrites, Send: target.memory}
        yield event
        if op == "load" and registers and type_:
            lanes = (function((event.when, Send, lane), (), 0, (1 << type_.bits) - 1) for lane in range(type_.lanes))
            loaded = tuple([choice(on, lane, FALSE) for on, lane in zip(event.mask, lanes)])
            kept = None if stmt.message.fills else event.mask
            registers.store(type_, registers.region(type_), loaded, self._require, kept)


_RUNNERS: dict[type, Callable[[Machine, Any], Iterable[Stop] | None]] = {
    Let: Machine._let,
    Alloc: Machine._alloc,
    View: Machine._view,
    For: Machine._for,
    While: Machine._while,
    If: Machine._if,
    Switch: Machine._switch,
    StmtGroup: Machine._group,
    Store: Machine._store,
    Send: Machine._send,
    Call: Machine._call,
}
