"""Brings a kernel into the form that can be distributed, or says why it has none.

Afterwards only sends touch memory, each has an offset for each lane, and a register buffer that holds vectors is
a row of equal items, which are read and written whole. So each of its bytes can have one owning lane.
"""

from __future__ import annotations

from typing import Any

import attrs

from jitir.analysis.ranges import Ranges
from jitir.backends.layout import addresses_of, data_of, nodes_of, place_of
from jitir.errors import EmitError
from jitir.ir.expr import (
    Apply,
    Buffer,
    Cast,
    Dim,
    Expr,
    Imm,
    Load,
    Select,
    Shuffle,
    Space,
    Var,
    cast,
)
from jitir.ir.intrinsics import intrinsic_named, is_built_in
from jitir.ir.kernel import Kernel
from jitir.ir.lanes import REDUCE, padded_runs
from jitir.ir.make import broadcast, lane, vector
from jitir.ir.message import lanes_message
from jitir.ir.stmt import Alloc, Call, Let, Send, Seq, Stmt, Store, While
from jitir.ir.types import Type, s32, s64, u64
from jitir.ir.visitor import Mutator


class Undistributable(EmitError):
    """The kernel keeps one GPU thread for each of its own."""


def is_reduction(node: Expr) -> bool:
    return isinstance(node, Apply) and node.name == REDUCE.name and is_built_in(REDUCE)


def _stored(store: Store) -> tuple[Expr, Expr | None]:
    """Its value in its own type, and a mask that needs no filling."""
    value = broadcast(cast(store.type.x(store.value.type.lanes), store.value), store.type.lanes)
    if store.fill and store.mask is not None:
        return cast(store.type, Select(store.mask, value, Imm(0, store.type.elem))), None
    return value, store.mask


class _ToSends(Mutator):
    def __init__(self) -> None:
        self._before: list[Stmt] = []

    def _send(self, op: str, place: Load, value: Expr | None = None, mask: Expr | None = None) -> Load:
        type_, data = place.type, Buffer(f"{place.buffer.name}_data", place.type.size)
        offsets = cast(s64, place.offset)
        if type_.lanes > 1:
            offsets += vector(at * place.stride for at in range(type_.lanes))
        self._before += [Alloc(data), *([] if value is None else [Store(data, 0, value)])]
        self._before.append(Send(lanes_message(op, type_), place.buffer, offsets, data, mask))
        return Load(type_, data)

    def visit_load(self, node: Load) -> Expr:
        new: Any = self.generic_visit(node)
        return new if node.buffer.space is Space.REGISTER else self._send("load", new)

    def visit_apply(self, node: Apply) -> Expr:
        new = self.generic_visit(node)
        if not is_reduction(new):
            return new
        value, _, width = padded_runs(new.children, node.options)
        return Apply(node.name, [value], (node.options[0], width))

    def visit_seq(self, body: Seq) -> Stmt:
        outer, stmts = self._before, list[Stmt]()
        for stmt in body.stmts:
            self._before = []
            new = self.mutate(stmt)
            stmts += [*(attrs.evolve(each, **stmt.origin) for each in self._before), new]
        self._before = outer
        return Seq(stmts)

    def visit_store(self, store: Store) -> Stmt:
        new = self.generic_visit(store)
        if store.buffer.space is Space.REGISTER:
            return new
        self._send("store", place_of(new), *_stored(new))
        return Seq()

    def visit_send(self, send: Send) -> Stmt:
        if send.message.type is None:
            raise Undistributable(f"{send.message.name} is not one of jitir's own sends", send.loc)
        new = self.generic_visit(send)
        if new.message.op == "prefetch":
            return Seq()
        if new.header is None:
            return new
        slots = addresses_of(new)
        if slots.type.elem is u64:
            slots = Cast(s64.x(slots.type.lanes), slots - Cast(u64, new.memory))
        return attrs.evolve(new, address=slots)

    def visit_call(self, call: Call) -> Stmt:
        intrinsic = intrinsic_named(call.name)
        if not intrinsic.is_barrier or intrinsic.code or intrinsic.run:
            raise Undistributable(f"{call.name} is written for a whole thread", call.loc)
        return Call(call.name, **call.origin)

    def visit_while(self, loop: While) -> Stmt:
        """The condition may need statements, and those must run before each trip."""
        again = Buffer("again", s32.size)
        test = Store(again, 0, Cast(s32, lane(loop.cond, 0)), **loop.origin)
        body = self.mutate(Seq([loop.body, test]))
        return Seq([Alloc(again), self.mutate(Seq([test])), attrs.evolve(loop, cond=Load(s32, again).ne(0), body=body)])


class _ToItems(Mutator):
    """`items` has the widest access of each buffer that holds vectors."""

    shares_answers = True

    def __init__(self, kernel: Kernel) -> None:
        self._ranges = Ranges.of_kernel(kernel)
        self.items: dict[Buffer, Type] = {}
        for node in nodes_of(kernel):
            if isinstance(node, Load) and node.type.lanes > self.items.get(node.buffer, s32).lanes:
                self.items[node.buffer] = node.type

    def _is_whole(self, place: Load) -> bool:
        item, starts = self.items.get(place.buffer), self._ranges.of(place.offset)
        if item is None:
            return True
        is_like = (place.type.lanes, place.type.bits, place.stride * 8) == (item.lanes, item.bits, item.bits)
        return is_like and not starts.lo % item.size and not starts.step % item.size

    def _parts(self, place: Load) -> tuple[Type, list[tuple[int, int]]]:
        """The type of an item, and for each lane of the access the item and the lane of it that it touches."""
        item, (start, last, _), size = self.items[place.buffer], self._ranges.of(place.offset), place.type.elem.size
        if start != last:
            raise Undistributable(f"{place.buffer.name} holds vectors, and a part of one is picked at run time")
        if place.type.bits != item.bits or start % size or place.stride % size:
            raise Undistributable(f"{place.buffer.name} is used both as {item} and as {place.type}")
        elements = [(start + at * place.stride) // size for at in range(place.type.lanes)]
        return place.type.x(item.lanes), [divmod(element, item.lanes) for element in elements]

    def visit_load(self, node: Load) -> Expr:
        if self._is_whole(node):
            return self.generic_visit(node)
        type_, parts = self._parts(node)
        items = list(dict(parts))
        loads = [Load(type_, node.buffer, item * type_.size) for item in items]
        return Shuffle(loads, [items.index(item) * type_.lanes + at for item, at in parts])

    def visit_store(self, store: Store) -> Stmt:
        new = self.generic_visit(store)
        if self._is_whole(place_of(store)):
            return new
        (type_, parts), (value, mask) = self._parts(place_of(store)), _stored(new)
        lets = [Let(Var("part", each.type), each) for each in (value, mask) if each is not None]
        stmts: list[Stmt] = [*lets]
        for item in dict(parts):
            sources = {at: source for source, (owner, at) in enumerate(parts) if owner == item}
            picks = [sources.get(at, 0) for at in range(type_.lanes)]
            value, *masks = (Shuffle([broadcast(let.var, store.type.lanes)], picks) for let in lets)
            mask = vector(at in sources for at in range(type_.lanes))
            stmts.append(Store(store.buffer, item * type_.size, value, mask=mask & masks[0] if masks else mask))
        return Seq(stmts)

    def visit_send(self, send: Send) -> Stmt:
        if (data := data_of(send)) is None or self._is_whole(data):
            return self.generic_visit(send)
        own = Buffer("part", data.type.size)
        if data.type.lanes > 1:
            self.items[own] = data.type
        stmts: list[Stmt] = [Alloc(own), Store(own, 0, data), attrs.evolve(send, data=own)]
        if send.message.op == "load":
            stmts.append(Store(data.buffer, data.offset, Load(data.type, own)))
        return self.mutate(Seq(stmts))

    def visit_dim(self, node: Dim) -> Expr:
        if node.buffer in self.items:
            raise Undistributable(f"it asks for the size of the registers {node.buffer.name}")
        return node


def normalized(kernel: Kernel) -> tuple[Kernel, dict[Buffer, Type]]:
    """Also the type of an item of each buffer that holds vectors."""
    kernel = _ToSends().mutate(kernel)
    rewriter = _ToItems(kernel)
    return rewriter.mutate(kernel), rewriter.items
