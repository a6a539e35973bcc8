"""Compiles the statements that act on memory or are events: stores, sends and calls."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import attrs
import numpy as np

from jitir.interp.buffer_names import event_name
from jitir.interp.memory import Offsets
from jitir.interp.operators import Value, conversion, dtype_of, lanes_of, operation
from jitir.interp.slots import Slots, plain_offsets
from jitir.interp.thread import Thread
from jitir.ir.atomics import ATOMICS, atomic_operation
from jitir.ir.expr import Expr, Imm, Load, Space, buffer_of, offset_of
from jitir.ir.intrinsics import intrinsic_named
from jitir.ir.stmt import Call, Send, Stmt, Store
from jitir.ir.types import Type, ptr, type_of

# An action returns the barriers at which it pauses, if any.
Action = Callable[[Thread, list[Any]], Iterable[Stmt] | None]
Compiled = tuple[Iterable[Expr], Action]  # With the expressions that must be evaluated first.

_ALL, _NONE = None, False
_SEEDS_PER_EVENT = 1 << 8


def _enabled(mask: Value) -> Any:
    """`_ALL`, `_NONE`, or an array in which some lanes are set."""
    if not mask.ndim:
        return _ALL if mask else _NONE
    count = np.count_nonzero(mask)
    return _ALL if count == len(mask) else mask if count else _NONE


def _plain(value: Value, lanes: int) -> Any:
    """A value as Python objects that are equal exactly when its lanes are. All NaNs are equal."""
    items = lanes_of(value, lanes).tolist()
    return tuple(map(float.hex, items) if value.dtype.kind == "f" else items)


def _is_fixed(pointer: Expr) -> bool:
    """Whether the text alone says where a pointer leads. Any typed buffer with no size may be a view."""
    buffer = buffer_of(pointer)
    return isinstance(offset_of(pointer), Imm) and (buffer.elem is None or buffer.size > 0)


def _spelled(arg: Any, is_modelled: bool) -> str:
    """oneDNN's text omits the types of integers, so those count only where an intrinsic can see them."""
    if arg is None or arg.type is not ptr:
        return "(nil)" if arg is None else "_" if arg.type.is_int and not is_modelled else arg.type.base
    buffer, offset = buffer_of(arg), offset_of(arg)
    return f"{event_name(buffer.name, buffer.space)}[{offset.bits}]" if _is_fixed(arg) else "?"  # type: ignore[attr-defined]


class _Operands:
    """The part of an event that its plain arguments give, and what an unmodelled call does to them."""

    def __init__(self, stmt: Send | Call, name: str, args: Iterable[Expr | None], slots: Slots) -> None:
        args = list(args)
        while args and args[-1] is None:
            args.pop()
        self.name, self.words = name, [_spelled(arg, intrinsic_named(name).run is not None) for arg in args]
        self.stmt = stmt
        self.head = self._head(self.words)
        given = {at: arg for at, arg in enumerate(args) if arg is not None}
        self.varying = [arg for arg in given.values() if arg.type is not ptr or not _is_fixed(arg)]
        buffers = dict.fromkeys(buffer_of(arg) for arg in given.values() if arg.type is ptr)
        slots.steps([*buffers, *self.varying])
        self.values = [(slots.of[arg], arg.type.lanes) for arg in self.varying if arg.type is not ptr]
        self.pointers = [
            (at, slots.of[arg], buffer_of(arg).space) for at, arg in given.items() if self.words[at] == "?"
        ]
        self.read = [slots.of[buffer] for buffer in buffers]
        self.written = [slots.of[buffer] for buffer in dict.fromkeys(stmt.writes)]

    def _head(self, words: list[str]) -> str:
        return f"{self.name}({', '.join(words)}) {self.stmt.suffix}".rstrip()

    def _head_at_run_time(self, values: list[Any]) -> str:
        words = self.words.copy()
        for at, slot, space in self.pointers:
            words[at] = f"{event_name(values[slot].memory.name, space)}[{values[slot].offset}]"
        return self._head(words)

    def record(self, thread: Thread, values: list[Any], *details: Any, modelled: bool = False) -> None:
        if self.values:
            details += tuple([_plain(values[slot], lanes) for slot, lanes in self.values])
        if thread.context and not modelled and isinstance(self.stmt, Call):  # It may be a microkernel.
            details += (f"in the context {thread.context}",)
        contents = [values[slot].memory.fingerprint() for slot in self.read]
        head = self._head_at_run_time(values) if self.pointers else self.head
        seed = thread.record(self.stmt, (head, details, contents)) * _SEEDS_PER_EVENT
        written = self.written
        if self.pointers:  # Two of them may be views of one memory.
            written = list({values[slot].memory: slot for slot in written}.values())
        for slot in () if modelled else written:
            seed += 1  # If two buffers got the same noise, they could be mixed up unseen.
            values[slot].memory.scramble(seed)


def compile_call(stmt: Call, slots: Slots) -> Compiled:
    intrinsic, operands = intrinsic_named(stmt.name), _Operands(stmt, stmt.name, stmt.args, slots)
    # One statement object may stand in two places, which are two barriers, so each pauses on its own copy.
    meaning, pause = intrinsic.run, (attrs.evolve(stmt),) if intrinsic.is_barrier else None
    if meaning is None and pause is None:
        return operands.varying, operands.record
    slots.steps(stmt.exprs)
    args = [None if arg is None else (slots.of[arg], arg.type.lanes) for arg in stmt.args]

    def run(thread: Thread, values: list[Any]) -> Iterable[Stmt] | None:
        if thread.trace and intrinsic.is_event:
            operands.record(thread, values, modelled=True)
        if meaning:
            meaning(thread, *(a and (lanes_of(values[a[0]], a[1]) if a[1] > 1 else values[a[0]]) for a in args))
        return pause

    return stmt.exprs, run


def compile_store(stmt: Store, slots: Slots) -> Compiled:
    slots.steps(stmt.exprs)
    buffer, offset, value, *masks = (slots.of[expr] for expr in stmt.exprs)
    type_, stride, convert = stmt.type, stmt.stride, conversion(stmt.value.type, stmt.type)
    visible, zero = stmt.buffer.space is not Space.REGISTER, dtype_of(stmt.type)(0)

    plain = None if masks or visible else plain_offsets(Load(type_, stmt.buffer, stmt.offset, stride))

    def run_plain(thread: Thread, values: list[Any]) -> None:
        values[buffer].memory.write(plain, convert(values[value]) if convert else values[value])

    def run(thread: Thread, values: list[Any]) -> None:
        stored, enabled = convert(values[value]) if convert else values[value], _ALL
        if masks and stmt.fill:
            stored = np.where(values[masks[0]], stored, zero)[()]
        elif masks and (enabled := _enabled(values[masks[0]])) is _NONE:
            return
        pointer = values[buffer]
        offsets = pointer.region(type_, int(values[offset]), stride)
        pointer.store(type_, stored, offsets, enabled)
        if visible and thread.traces_accesses:
            head = f"store to {event_name(pointer.memory.name, stmt.buffer.space)}"
            _trace(thread, stmt, head, type_, offsets, stored, enabled)

    return stmt.exprs, run_plain if plain else run


def _trace(thread: Thread, stmt: Stmt, head: str, type_: Type, offsets: Offsets, data: Value, enabled: Any) -> None:
    picked = slice(None) if enabled is _ALL else enabled
    moved = () if data is None else _plain(lanes_of(data, type_.lanes)[picked], 0)
    is_atomic_compare = isinstance(stmt, Send) and stmt.message.op in ("atomic_min", "atomic_max")
    if data is not None and (type_.is_float or is_atomic_compare):
        head += f" as {type_.base}"
    elif type_.is_int and moved and not type_.signed:  # Memory holds the same bits, whatever their sign.
        moved = tuple(map(type_of(f"s{type_.bits}").wrap, moved))
    thread.record(stmt, (head, (tuple(np.asarray(offsets)[picked].tolist()), moved), [type_.bits]))


def compile_send(stmt: Send, slots: Slots) -> Compiled:
    slots.steps(stmt.exprs)
    if stmt.message.type:
        return stmt.exprs, _own_send(stmt, stmt.message.type, slots)
    message, address = stmt.message, slots.of[stmt.address]
    operands = _Operands(stmt, message.name, (stmt.memory, stmt.data, *stmt.extra), slots)
    mask = None if stmt.mask is None else slots.of[stmt.mask]
    read = _address_reader(stmt)

    def run(thread: Thread, values: list[Any]) -> None:
        enabled = _ALL if mask is None else _enabled(values[mask])
        if enabled is _NONE:
            if message.fills:
                operands.record(thread, values, (), "no lanes")
            return
        addresses = read(values[address])
        if enabled is _ALL:
            operands.record(thread, values, addresses, "all lanes")
            return
        lanes = enabled.tolist()
        if not message.is_block:
            addresses = [at for slot, at in enumerate(addresses) if lanes[slot % len(lanes)]]
        operands.record(thread, values, addresses, "lanes " + "".join("01"[on] for on in lanes))

    needed = [stmt.address, *operands.varying] + ([] if stmt.mask is None else [stmt.mask])
    return needed, run


def _address_reader(stmt: Send) -> Callable[[Any], list[int]]:
    if stmt.header is None:
        return lambda offsets: lanes_of(offsets, stmt.address.type.lanes).tolist()
    type_, skip, start = stmt.header_type, stmt.message.address_at, offset_of(stmt.header)
    if not skip and (offsets := plain_offsets(Load(type_, buffer_of(stmt.header), start))):
        dtype = dtype_of(type_)
        return lambda pointer: pointer.memory.read(dtype, offsets).tolist()
    return lambda pointer: lanes_of(pointer.load(type_, pointer.region(type_, skip)), 1).tolist()


def _own_send(stmt: Send, type_: Type, slots: Slots) -> Action:
    op, lanes = stmt.message.op, type_.lanes
    memory, address = slots.of[stmt.memory], slots.of[stmt.address]
    data, mask = (None if expr is None else slots.of[expr] for expr in (stmt.data, stmt.mask))
    slot_type = stmt.header_type
    head, space = f"{op} {'of' if op in ('load', 'prefetch') else 'to'} ", buffer_of(stmt.memory).space
    combine = operation(atomic_operation(op, type_)) if op in ATOMICS else None

    def run(thread: Thread, values: list[Any]) -> None:
        enabled = _ALL if mask is None else _enabled(values[mask])
        target, registers = values[memory], None if data is None else values[data]
        if enabled is _NONE:
            if stmt.message.fills and registers:
                registers.store(type_, dtype_of(type_)(0))
            return
        if stmt.header is None:
            offsets = np.int64(values[address]) + target.offset
        else:
            offsets = np.int64(np.uint64(values[address].load(slot_type)) - np.uint64(target.memory.address))
            offsets = offsets + target.offset * (stmt.slot_bytes == 4)
        offsets, moved = lanes_of(offsets, lanes), None
        if op == "load" and registers:
            registers.store(type_, target.load(type_, offsets, enabled), None, None if stmt.message.fills else enabled)
        elif op != "prefetch" and registers:
            moved = registers.load(type_, None, enabled)
            if combine is None:
                target.store(type_, moved, offsets, enabled)
            else:
                for lane in range(lanes) if enabled is _ALL else np.flatnonzero(enabled):
                    target.update(type_.elem, offsets[lane : lane + 1], combine, lanes_of(moved, lanes)[lane])
        if thread.traces_accesses or (thread.trace and combine):
            _trace(thread, stmt, head + event_name(target.memory.name, space), type_, offsets, moved, enabled)

    return run
