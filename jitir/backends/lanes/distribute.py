"""Rewrites a kernel so that each of its threads becomes `width` GPU threads, which share out its vectors.

    x.f32x64 = data.f32x64(0) * scale           lane.s32 = thread_id(0) && 31
    total.f32 = @reduce[add, 64](x)       =>    x.f32x2 = data.f32x2(0) * scale
                                                total.f32 = x[0] + x[1], and then 5 shuffles and adds

Every lane computes the scalars, and the first does their stores. It declines, with `Undistributable`, where code is
written for a whole thread, or where a byte of a register buffer would have no one owning lane.
"""

from __future__ import annotations

from math import prod
from typing import Any

import attrs
import numpy as np

from jitir.backends.addresses import DEEPEST, Table, Vectors
from jitir.backends.lanes.layouts import LaneLayout, LayoutChooser
from jitir.backends.lanes.matrix import MMA, MatrixUnit, load_matrices, matrix_rows
from jitir.backends.lanes.moves import Lanes, converted, distinct, picked
from jitir.backends.lanes.normalize import Undistributable, is_reduction, normalized
from jitir.backends.lanes.ordering import with_accesses_ordered
from jitir.backends.lanes.primitives import block_load, wide_move
from jitir.backends.lanes.values import Values, is_product, matrix_shape
from jitir.backends.layout import WIDEST, Layout, data_of, place_of
from jitir.backends.support import held_as
from jitir.errors import JitirError
from jitir.ir.expr import LOADS, TRUE, Buffer, Expr, Load, Ptr, Shuffle, Space, Var, buffer_of, cast
from jitir.ir.kernel import Kernel
from jitir.ir.make import broadcast, thread_id
from jitir.ir.message import lanes_message
from jitir.ir.order import postorder
from jitir.ir.stmt import Alloc, For, Let, Send, Seq, Stmt, Store
from jitir.ir.types import s32, s64
from jitir.ir.walk import let_value, statements

_DEEPEST_REPEATED = 24  # A let of indices is computed anew at each use, in the layout of that use.


def _data(send: Send) -> Load:
    data = data_of(send)
    assert data is not None
    return data


class _Distributor:
    def __init__(self, kernel: Kernel, dialect: str, width: int, unit: MatrixUnit | None, exact: bool) -> None:
        self.kernel, items = normalized(kernel)
        self.dialect, self.width, self.unit, self.alignments = dialect, width, unit, Layout(self.kernel)
        self.vectors, self.layouts = Vectors(self.alignments.ranges), LayoutChooser(width)
        self.lanes = Lanes(Var("lane"), width)
        self.values = Values(self.lanes, self.layouts, self.vectors, None if exact else unit)
        self.values.items = items
        self._depths: dict[Expr, int] = {}

    def run(self) -> Kernel:
        for buffer, item in self.values.items.items():
            self.layouts.add(buffer, item.lanes)
        for stmt in statements(self.kernel):
            self._survey(stmt)
        self.layouts.choose()
        (x, y, z), own, first = self.kernel.threads, self.lanes.own, list[Stmt]()
        assert isinstance(own, Var)
        thread = thread_id(0) >> self.width.bit_length() - 1
        for axis, value in enumerate([thread % x if y * z > 1 else thread, thread // x % y, thread // (x * y)]):
            if thread_id(axis) in self.alignments.nodes:
                var = self.values.homes[thread_id(axis)] = Var(f"thread{axis}")
                first.append(Let(var, value))
        body = Seq([Let(own, thread_id(0) & self.width - 1), *first, self._block(self.kernel.body)])
        return attrs.evolve(self.kernel, body=body, threads=(prod(self.kernel.threads) * self.width, 1, 1))

    def _survey(self, stmt: Stmt) -> None:
        """Tell the chooser which vectors hold data, and how they meet."""
        layouts, depths = self.layouts, self._depths
        for node in postorder(stmt.exprs, depths):
            depths[node] = 1 + max((depths[child] for child in node.children), default=0)
            if depths[node] > DEEPEST:
                raise Undistributable(f"an expression is more than {DEEPEST} deep", stmt.loc)
            self._survey_node(node)
        if isinstance(stmt, Let) and stmt.var.type.lanes > 1:
            is_index = not stmt.var.type.is_float and not stmt.value.summary & LOADS and stmt.value not in layouts
            if is_index and depths[stmt.value] <= _DEEPEST_REPEATED:
                self.vectors.definitions[stmt.var], depths[stmt.var] = let_value(stmt), depths[stmt.value] + 1
            else:
                layouts.add(stmt.var, stmt.var.type.lanes)
                layouts.join(stmt.var, stmt.value)
        elif isinstance(stmt, Store):
            layouts.join(stmt.buffer, stmt.value, stmt.mask)
        elif isinstance(stmt, Send):
            data = _data(stmt)
            layouts.join(data.buffer, stmt.address, stmt.mask)
            layouts.runs.append((data.buffer, self._widest_run(stmt, np.arange(data.type.lanes)[None])))

    def _survey_node(self, node: Any) -> None:
        layouts, elements = self.layouts, node.type.lanes
        crosses = is_reduction(node) or is_product(node)
        if elements == 1 or not (crosses or any(child in layouts for child in node.children)):
            return
        layouts.add(node, elements)
        if is_reduction(node):
            (operand,), width = node.args, node.options[1]
            layouts.reductions.append((operand, node, [element // width for element in range(operand.type.lanes)]))
        elif isinstance(node, Shuffle):
            if len(node.parts) == 1 and node.a.type.lanes < elements:
                layouts.repetitions.append((node, node.a, node.indices))
        else:
            layouts.join(node, *node.children[: 1 if crosses else None])
        if self.unit and (shape := matrix_shape(node, self.unit)):
            layouts.required += zip((node, *node.args[1:]), self.unit.layouts(shape))

    def _is_wide(self, send: Send, runs: Table) -> bool:
        """Whether one aligned access can move each of these runs of elements."""
        size, vectors = _data(send).type.elem.size, self.vectors
        total = min(size * runs.shape[1], WIDEST)
        if self.alignments.multiple(send.memory) % total or not vectors.steps_by(send.address, runs, size):
            return False
        return vectors.starts_on(send.address, runs, total) and vectors.is_even(send.mask, runs)

    def _widest_run(self, send: Send, rows: Table) -> int:
        """How many elements at a time one access can move, along these rows of them."""
        run = WIDEST // _data(send).type.elem.size if send.message.op == "store" or send.message.fills else 1
        while run > 1 and (rows.shape[1] % run or not self._is_wide(send, rows.reshape(-1, run))):
            run //= 2
        return run

    def _block(self, body: Seq) -> Seq:
        values, stmts = self.values, list[Stmt]()
        for stmt in body.stmts:
            values.known, values.before = {}, []
            before = values.before
            try:
                new = self._statement(stmt)
            except JitirError as error:
                error.loc = error.loc or stmt.loc
                raise
            stmts += [attrs.evolve(each, **stmt.origin) for each in (*before, *new)]
        return Seq(stmts)

    def _statement(self, stmt: Stmt) -> list[Stmt]:
        values = self.values
        if isinstance(stmt, Let) and stmt.var.type.lanes > 1:
            return [] if stmt.var in self.vectors.definitions else self._let(stmt)
        if isinstance(stmt, Alloc) and stmt.buffer in values.items:
            buffer, item = stmt.buffer, values.items[stmt.buffer]
            size = -(-buffer.size // item.size) * item.x(self.layouts.of(buffer).slots).size
            home = values.homes[buffer] = Buffer(buffer.name, size, elem=item.elem)
            return [Alloc(home)]
        if isinstance(stmt, Store) and stmt.buffer in values.items:
            place, table = values.place(place_of(stmt)), self.layouts.of(stmt.buffer).table
            value = broadcast(converted(values.at(stmt.value, table), stmt.type.elem), len(table))
            mask = None if stmt.mask is None else values.at(stmt.mask, table)
            return [Store(place.buffer, place.offset, value, mask=mask, fill=stmt.fill)]
        if isinstance(stmt, Send):
            return self._send(stmt)
        new = stmt.with_exprs([values.scalar(expr) for expr in stmt.exprs])
        return [new.with_blocks([self._block(inner) for inner in stmt.blocks])]

    def _let(self, let: Let) -> list[Stmt]:
        value = self.values.at(let_value(let), self.layouts.of(let.var).table)
        if held_as(value.type) is value.type.elem:
            var = self.values.homes[let.var] = Var(let.var.name, value.type)
            return [Let(var, value)]
        buffer = Buffer(let.var.name, value.type.size, elem=value.type.elem)  # A variable would widen it to f32.
        self.values.homes[let.var] = Load(value.type, buffer)
        return [Alloc(buffer), Store(buffer, 0, value)]

    def _offsets(self, send: Send, table: Table) -> Expr:
        """Where it can, as the first slot's offset plus the others' distances, which become immediates."""
        if (distances := self.vectors.distances(send.address, table)) is None:
            return broadcast(self.values.at(send.address, table), len(table))
        type_ = s64 if buffer_of(send.memory).space is Space.GLOBAL else s32
        offsets = cast(type_, self.values.at(send.address, table[:1]))
        for factor in sorted(distances, key=lambda factor: factor is None):
            steps = self.lanes.integers(distances[factor])
            offsets += steps if factor is None else cast(type_, self.values.scalar(factor)) * steps
        return broadcast(offsets, len(table))

    def _mask(self, send: Send, table: Table, owners: Table) -> Expr | None:
        """Copies of an element all load it, and only its owner writes it."""
        mine = TRUE if send.message.op == "load" else self.lanes.mask(owners)
        if send.mask is None:
            return None if mine is TRUE else mine
        mask = self.values.at(send.mask, table)
        return mask if mine is TRUE else mask & mine

    def _send(self, send: Send) -> list[Stmt]:
        whole, place = _data(send), self.values.place(_data(send))
        layout = self.layouts.of(whole.buffer) if whole.type.lanes > 1 else LaneLayout.blocked(1, self.width)
        if send.message.op == "store" and whole.type.lanes > 1:
            if not self.vectors.are_apart(send.address, send.mask, whole.type.elem.size):
                return self._in_turn(send, place, layout)
        elif send.message.fills and layout.slots > 1:  # A tile that repeats a row or a column loads it once.
            kinds = self.vectors.kinds([send.address] if send.mask is None else [send.address, send.mask])
            _, order = distinct(kinds[layout.table])
            if len(rows := np.unique(order, return_index=True)[1]) < layout.slots:
                type_ = whole.type.x(len(rows))
                once = Load(type_, Buffer(whole.buffer.name, type_.size, elem=type_.elem))
                spread = Store(place.buffer, place.offset, broadcast(picked(once, order), layout.slots))
                return [Alloc(once.buffer), self._moved(send, once, layout.table[rows], layout.owners[rows]), spread]
        return [self._moved(send, place, layout.table, layout.owners)]

    def _moved(self, send: Send, place: Load, table: Table, owners: Table) -> Stmt:
        """The widest accesses that move the slots of `place`, which hold these elements."""
        memory, message, size = buffer_of(send.memory), send.message, place.type.elem.size
        data, run = Ptr(place.buffer, place.offset), self._widest_run(send, table.T)
        is_tile = message.op == "load" and memory.space is Space.SLM and size == 2 and send.mask is None
        for is_transposed, rows in matrix_rows(table) if is_tile and self.unit is MMA and run < 8 else ():
            if self._is_wide(send, rows.reshape(-1, 8)):
                return load_matrices(memory, data, self._offsets(send, rows[:, :, 0]), is_transposed)
        is_owned_whole = message.op == "load" or (np.repeat(owners[::run], run, axis=0) == owners).all()
        run = run if run * size >= 4 and is_owned_whole else 1
        if self.dialect == "opencl" and message.op == "load" and send.mask is None and run * size in (2, 4):
            blocks = table.reshape(-1, run, self.width).transpose(0, 2, 1).reshape(-1, run * self.width)
            if self._is_wide(send, blocks):
                firsts = np.repeat(blocks[:, :1], self.width, axis=1)
                return block_load(
                    memory, data, self._offsets(send, firsts), run * size, self.kernel.target.compiler == "igc"
                )
        offsets, mask = self._offsets(send, table[::run]), self._mask(send, table[::run], owners[::run])
        is_predicated = (
            self.dialect == "cuda"
            and message.fills
            and mask is not None
            and size >= 4
            and self._is_wide(send, table.reshape(-1, 1))
        )
        if run > 1 or is_predicated:
            return wide_move(message.op == "load", memory, data, offsets, mask, run * size)
        return Send(lanes_message(message.op, place.type, message.fills), memory, offsets, data, mask)

    def _in_turn(self, send: Send, place: Load, layout: LaneLayout) -> list[Stmt]:
        """Two elements may go to one place, where the later must win. So they are stored one by one."""
        order, elem = LaneLayout.blocked(layout.elements, self.width), place.type.elem
        mask = self._mask(send, order.table, order.owners)
        operands = {
            "data": self.lanes.gathered(place, layout, order.table),
            "offsets": self.values.at(send.address, order.table),
            "enabled": converted(TRUE if mask is None else mask, s32),
        }
        slot, turn, stmts, places = Var("slot"), Var("turn"), list[Stmt](), list[Load]()
        for name, value in operands.items():
            buffer = Buffer(name, value.type.x(order.slots).size, elem=value.type.elem)
            stmts += [Alloc(buffer), Store(buffer, 0, broadcast(value, order.slots))]
            places.append(Load(value.type.elem, buffer, slot * value.type.elem.size))
        data, offset, enabled = places
        is_due = enabled.ne(0) & self.lanes.own.eq(turn)
        store = Send(lanes_message("store", elem), send.memory, offset, Ptr(data.buffer, data.offset), is_due)
        return [*stmts, For(slot, 0, order.slots, 1, For(turn, 0, min(self.width, layout.elements), 1, store))]


def distributed(kernel: Kernel, dialect: str, width: int, unit: MatrixUnit | None, exact: bool) -> Kernel:
    """Contractions get the layouts of the unit, and unless they must be `exact` its instruction too."""
    return with_accesses_ordered(_Distributor(kernel, dialect, width, unit, exact).run(), width)
