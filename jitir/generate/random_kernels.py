"""Builds valid kernels from a stream of choices, with the shapes that a code generator's have."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from jitir.analysis.registers import peak_bytes
from jitir.generate.random_exprs import FEATURES, Choose, ExprMaker
from jitir.ir.expr import LOADS, Buffer, Cast, Dim, Expr, Header, Imm, Load, Ptr, Space, Var, cast
from jitir.ir.kernel import Kernel, Param
from jitir.ir.make import broadcast, group_id, select, thread_id
from jitir.ir.message import lanes_message, message_named
from jitir.ir.ops import packed_type
from jitir.ir.stmt import Alloc, Call, For, If, Let, Send, Seq, Stmt, StmtGroup, Store, Switch, View, While
from jitir.ir.target import OPTIONAL_FORMS, Target, Xe2, XeHPC, XeHPG
from jitir.ir.types import f32, s8, s32, s64, u8, u16, u32, u64

StatementMaker = Callable[["KernelMaker"], Iterable[Stmt]]

_INPUTS = (
    (s32, (0, 7)),
    (s32, (0, 37)),
    (s32, (-3, 3)),
    (u16, (0, 31)),
    (s32, None),
    (s32, (1, 50000)),
    (s32, (s32.hi - 9, s32.hi)),
    (u32, None),
    (s64, None),
    (u8, None),
    (s32, (2, 2)),
)
_PLAIN = Target("Plain", 32, lacks=OPTIONAL_FORMS, register_model="liveness")
_MAX_DEPTH = 3
_DATA_BYTES = 128
_TABLE_ITEMS = 4
_SPARE_REGISTERS = (100, 0, -1, 1, -1, 0, -1, 100, -1, 4, -1)  # Beside those that the kernel needs as it is.


def random_target(choose: Choose, kernel: Kernel) -> Target:
    """A machine whose budget is roomy for the kernel, or tight, or just too small."""
    target = (Xe2, XeHPG, XeHPC, Xe2, XeHPG, XeHPC, _PLAIN)[choose(7)]
    needed = -(-peak_bytes(kernel.with_target(target)) // target.grf_bytes)
    return target.overridden(regs=target.reserved + max(needed + _SPARE_REGISTERS[choose(len(_SPARE_REGISTERS))], 0))


class KernelMaker(ExprMaker):
    """`size` limits the steps, each of which makes a few statements. `extra` are more ways to make a step."""

    def __init__(
        self, choose: Choose, size: int, features: Iterable[str] = FEATURES, extra: Sequence[StatementMaker] = ()
    ) -> None:
        super().__init__(choose, features)
        self.left = size
        self.depth = self.count = 0
        self.loops = 0  # Around the current statement. Inner ones are short, so that a kernel runs quickly.
        self.out, self.src = Buffer("out", 0, Space.GLOBAL), Buffer("src", 0, Space.GLOBAL)
        self.table = Buffer("table", 0, Space.GLOBAL, s32)
        self.slm, self.data = Buffer("slm", 1024, Space.SLM, s32), Buffer("data", _DATA_BYTES)
        self.counters: list[Buffer] = []
        self.headers: list[Buffer] = []
        self.addresses: list[Expr] = []
        self.send_masks: list[Expr] = []
        self._flat = [make for feature, make in _FLAT if feature is None or feature in self.features] + [*extra] * 4
        self._nested = [make for feature, make in _NESTED if feature in self.features]

    def name(self, stem: str) -> str:
        """Now and then it repeats a name, or takes one that a pass might give to a temporary."""
        self.count += 1
        return self.pick((stem, f"t{self.count}")) if self.chance(8) else f"{stem}{self.count}"

    def kernel(self) -> Kernel:
        params = []
        for number in range(1 + self.choose(3)):
            type_, bounds = self.pick(_INPUTS)
            align = 2 if self.chance(6) else 1
            params.append(Param(Var(f"x{number}", type_), bounds, align))
        self.values += [param.symbol for param in params]
        params += [Param(self.out), Param(self.src), Param(self.table, shape=[_TABLE_ITEMS], strides=[1])]
        on_grid = "grid" in self.features and self.chance(4)
        with self.scope():
            self.values += [group_id(0), thread_id(0)] * on_grid
            body = [Alloc(self.slm), Alloc(self.data), *self._body()]
        threads, grid = ((8, 1, 1), (self.pick((5, 1, 1000)), 1, 1)) if on_grid else ((1, 1, 1), ())
        kernel = Kernel("random", params, body, threads=threads, grid=grid)
        kernel = kernel.with_target(random_target(self.choose, kernel))
        return self._filled(kernel) if self.choose(2) else kernel

    def _filled(self, kernel: Kernel) -> Kernel:
        """Where less than a register is free, live data takes all of it but room for a let or two."""
        free = kernel.target.budget - peak_bytes(kernel)
        lanes = free // s32.size - self.pick((1, 0, 2))
        if lanes < 1 or free > kernel.target.grf_bytes:
            return kernel
        held = Var("held", s32.x(lanes))
        slm, data, *rest = kernel.body.stmts
        return kernel.with_body(Seq([slm, data, Let(held, Load(held.type, self.data)), *rest, Call("use", [held])]))

    def _body(self) -> list[Stmt]:
        """As in real kernels, a few indices are computed first and stay live to the end."""
        count = self.pick((0, 1, 2, 1, 2, 3))
        lets = [Let(Var(self.name("v"), value.type), value) for value in (self.index(0) for _ in range(count))]
        self.values += [let.var for let in lets]
        return [*lets, *self.block(max(self.left, 1)), Call("use", [self.data, *(let.var for let in lets)])]

    @contextmanager
    def scope(self) -> Iterator[None]:
        """What is made inside is forgotten afterwards."""
        lists: list[list[Any]] = [self.values, self.readable, self.counters, self.headers]
        lists += [self.addresses, self.send_masks]
        marks = [len(items) for items in lists]
        yield
        for items, mark in zip(lists, marks):
            del items[mark:]

    def block(self, most: int = 5) -> list[Stmt]:
        """From one step to `most`. What they define is forgotten afterwards."""
        stmts: list[Stmt] = []
        self.depth += 1
        with self.scope():
            for _ in range(1 + self.choose(most)):
                if stmts and self.left <= 0:
                    break
                self.left -= 1
                nests = self._nested and self.depth <= _MAX_DEPTH and self.left > 0 and self.choose(5) > 2
                topic, makers = ("nested", self._nested) if nests else ("flat", self._flat)
                stmts += makers[self.kind(topic, len(makers))](self)
        self.depth -= 1
        return stmts

    def let(self) -> list[Stmt]:
        """A let, often with a use straight after it."""
        lanes = self.pick((1, 1, 8))
        makers: list[Callable[[], Expr]] = [self.integer, self.index, lambda: self.lanes(8), self.leaf]
        if "masks" in self.features:
            makers += [lambda: self.mask(lanes), lambda: Cast(packed_type(lanes), self.mask(lanes))]
        if "floats" in self.features:
            makers.append(self.real)
        if "dags" in self.features and self.chance(20):
            value = self.dag()
            return [Store(self.out, 0, value)]
        value = self.pick(makers)()
        type_ = s64 if value.is_const and value.type is s32 and self.choose(2) else value.type
        let = Let(Var(self.name("v"), type_), value)
        self.values += [let.var] * 2
        return [let, *self._use(let.var)] if self.choose(3) else [let]

    def _use(self, value: Expr) -> list[Stmt]:
        if value.type.is_bool:
            return [Store(self.out, 0, select(value, self.leaf(), self.leaf()))]
        return [Store(self.out, 0, value + (self.real(0) if value.type.is_float else self.index(0)))]

    def stale_load(self) -> list[Stmt]:
        """A value that is used after its place in memory has changed."""
        start = self.counter() if "counters" in self.features and not self.counters and self.choose(2) else []
        buffer = self.pick((self.data, self.src, *self.counters * 3))
        var, addend, kind = Var(self.name("old"), s32), cast(s32, self.leaf()), self.choose(3)
        lanes = 2 if kind == 1 else 1  # The load reads the last lane that is stored.
        let = Let(var, Load(s32, buffer, 4 * (lanes - 1)) + addend)
        change = Call("mul", [buffer]) if kind == 2 else Store(buffer, 0, broadcast(cast(s32, self.index(0)), lanes))
        self.values.append(let.var)
        return [*start, let, change, *self._use(let.var)]

    def float_store(self) -> list[Stmt]:
        return [Store(self.out, 0, self.real())]

    def optional_mask(self, lanes: int) -> Expr | None:
        """Often one that an earlier send had, or that and one more condition."""
        if "masks" not in self.features or not self.choose(3):
            return None
        earlier = [mask for mask in self.send_masks if mask.type.lanes == lanes]
        if earlier and self.choose(2):
            return self.pick(earlier) & self.mask(lanes, 0) if self.chance(3) else self.pick(earlier)
        self.send_masks.append(self.mask(lanes))
        return self.send_masks[-1]

    def store(self) -> list[Stmt]:
        lanes = self.pick((1, 1, 8))
        if self.chance(12):
            return self._converted_constant(lanes)
        value = self.integer() if lanes == 1 else self.lanes(lanes)
        mask = self.optional_mask(lanes) if self.choose(2) else None
        offset = cast(s32, self.index(0)) if self.choose(2) else Imm(0)
        return [Store(self.out, offset, value, mask=mask, fill=self.chance(3))]

    def _converted_constant(self, lanes: int) -> list[Stmt]:
        """A constant that is stored or bound as another type, and also used as it is."""
        value = self.ramp(8) if lanes > 1 else Imm(5, self.pick((u8, s64)))
        type_ = self.pick((s64, u16, f32) if "floats" in self.features else (s64, u16)).x(self.pick((lanes, 8)))
        plain = Store(self.out, 0, value + self.leaf())
        if self.choose(2):
            return [Store(self.out, 0, value, type_), plain]
        var = Var(self.name("v"), type_)
        return [Let(var, value), Store(self.out, 0, var), plain]

    def data_work(self) -> list[Stmt]:
        kind = self.choose(5)
        if kind == 0:
            return [Call("mul", [Ptr(self.data, 0), self.leaf()], self.pick(("", "{Atomic}")))]
        if kind == 1:
            return [Store(self.data, 0, Load(s32, self.data, 4) + cast(s32, self.index()))]
        if kind == 2:
            self.readable.append(self.pick((self.data, self.src, self.out)))
            return [Store(self.readable[-1], 0, cast(s32, self.leaf()))]
        if kind == 3:
            shared = self.pick((self.slm, self.src))
            return [Call("barrier"), Store(self.out, 0, Load(s32, shared) + cast(s32, self.index(0)))]
        return self._table_lookup()

    def own_send(self) -> list[Stmt]:
        """One that moves data. In SLM it goes through a view, from which an offset may be negative."""
        op = self.pick(("load", "store", "atomic_add", "load", "atomic_max"))
        message = lanes_message(op, s32.x(8), fills=not self.chance(3))
        stmts: list[Stmt] = []
        memory, offsets = self.src, cast(s32.x(8), self.lanes(8))
        if self.chance(3):
            memory = Buffer(self.name("tile"), 0, Space.SLM, s32)
            stmts.append(View(memory, self.slm, 4, [64]))
            offsets = (offsets % 64 - 4) * 4
        if "headers" in self.features and self.chance(3):
            header = Buffer(self.name("h"), 64)
            base = broadcast(Cast(u64, memory) if memory is self.src else 0, 8)
            stmts += [Alloc(header), Store(header, 0, base + offsets)]
            offsets = header
        return [*stmts, Send(message, memory, offsets, self.data, self.optional_mask(8))]

    def _table_lookup(self) -> list[Stmt]:
        """A load that is in bounds only under its guard, or through a view."""
        index = cast(s32, self.leaf())
        if self.choose(2):
            part = Buffer(self.name("part"), 0, Space.GLOBAL, s32)
            last = Load(s32, part, (Dim(part, 0) - 1) * 4)
            return [View(part, self.table, index & 1, [2]), Store(self.out, 0, last)]
        if "branches" not in self.features:
            return [Store(self.out, 0, Load(s32, self.table, index % _TABLE_ITEMS * 4))]
        return [If((index >= 0) & (index < _TABLE_ITEMS), Store(self.out, 0, Load(s32, self.table, index * 4)))]

    def base_address(self) -> Expr:
        return Imm(0, u64) if self.chance(8) else Cast(u64, self.src)

    def address(self) -> Expr:
        """A global address, often a constant away from an earlier one."""
        if self.addresses and self.choose(3):
            return self.pick(self.addresses) + self.pick((64, 0, 1024, -256))
        base = self.base_address()
        offset = Cast(s64, self.index()) if self.chance(5) else self.index()
        self.addresses.append(base + offset + self.index(0) if self.choose(2) else offset + base)
        return cast(u64, self.addresses[-1])

    def send(self, name: str, header: Expr, mask: Expr | None, memory: Buffer | None = None) -> Send:
        op = self.pick(("load", "prefetch", "store"))
        data = None if op == "prefetch" else Ptr(self.data, 0)
        name += ".nofill" * (op == "load" and self.chance(4))
        return Send(message_named(op + name), self.src if memory is None else memory, header, data, mask, (None,) * 3)

    def block_sends(self) -> list[Stmt]:
        stmts: list[Stmt] = []
        lanes, local = self.pick((1, 1, 8)), self.chance(4)
        offset = self.index() if local else None
        for number in range(1 + self.choose(3)):
            header = Buffer(self.name("h"), 32)
            value = cast(u64, self.address()) if offset is None else cast(u32, offset + 64 * number)
            send = self.send(".owordx4", header, self.optional_mask(lanes), self.slm if local else None)
            stmts += [Alloc(header), Store(header, 0, value), send]
        return stmts

    def scattered_send(self) -> list[Stmt]:
        if self.chance(4):
            return [self.send(".dwordx8", self.lanes(8), self.optional_mask(8))]
        parts, header = 1 + self.choose(2), Buffer(self.name("h"), 128)
        base, ramp = broadcast(self.address(), 8), self.ramp(8)
        stores = [Store(header, 64 * part, cast(u64.x(8), base + (ramp + 32 * part))) for part in range(parts)]
        return [Alloc(header), *stores, self.send(f".dwordx{8 * parts}", header, self.optional_mask(8 * parts))]

    def sends_2d(self) -> list[Stmt]:
        stmts: list[Stmt] = []
        address, x, y, mask = self.address(), self.index(0), self.index(0), self.optional_mask(1)
        op = self.pick(("load", "prefetch", "store"))
        for number in range(self.pick((1, 2, 1, 2, 4))):
            stmts += self.send_2d(op, address, x + 32 * (number % 2), y + 8 * (number // 2), mask)
        return stmts

    def send_2d(self, op: str, address: Expr, x: Expr, y: Expr, mask: Expr | None) -> list[Stmt]:
        header, data = Buffer(self.name("h"), 64), None if op == "prefetch" else Ptr(self.data, 0)
        fields: tuple[Expr | int, ...] = (1023, 56, 1023, cast(s32, x), cast(s32, y), 3871)
        stmts: list[Stmt] = [Alloc(header), Store(header, 0, cast(u64, address))]
        stmts += [Store(header, 8 + 4 * at, field) for at, field in enumerate(fields)]
        return [*stmts, Send(message_named(f"{op}_2d.bf16.1x8x32"), self.src, header, data, mask, (None,) * 3)]

    def counter(self) -> list[Stmt]:
        """Starts a counter in a register buffer, or changes one."""
        if self.counters and self.choose(4):
            return self._counter_change()
        buffer = Buffer(self.name("count"), 8)
        starts = [cast(s32, self.leaf()) for _ in range(2)]
        first = 0 if starts[0].is_const else starts[0]  # As most real counters and sums do.
        stmts: list[Stmt] = [Alloc(buffer), Store(buffer, 0, first), Store(buffer, 4, starts[1])]
        self.counters.append(buffer)
        self.readable += [buffer] * 2
        self.values += [Load(s32, buffer)] * 2
        return stmts + self._counter_change() if self.chance(3) else stmts

    def _counter_change(self) -> list[Stmt]:
        buffer, offset = self.pick(self.counters), 4 * self.chance(4)
        old = Load(s32, buffer, offset)
        if self.chance(12):
            at: Expr | int = self.pick((0, old & 4 if offset else 2))
            return [Store(buffer, at, cast(self.pick((u16, u32)), self.leaf())), *self.store()]
        if "branches" in self.features and self.chance(6):
            return [If(self.mask(1, 0), Store(buffer, offset, cast(s32, self.leaf()))), *self._use(old)]
        if self.chance(5):
            return [Store(buffer, offset, 0, mask=old.eq(2)), *self._use(old)]
        step = self.leaf() if self.chance(5) else self.pick((1, 32, -1))
        return [Store(buffer, offset, cast(s32, old + step)), *self.store()]

    def moving_header(self) -> list[Stmt]:
        """A header that is updated in place, as in a pipelined loop."""
        stmts: list[Stmt] = []
        if not self.headers or self.chance(4):
            self.headers.append(Buffer(self.name("h"), 32))
            stmts += [Alloc(self.headers[-1]), Store(self.headers[-1], 0, cast(u64, self.address()))]
        header = self.pick(self.headers)
        kind = self.choose(10)
        moved = u32 if kind == 9 else u64  # The low half alone drops its carry.
        step = Store(header, 0, Load(moved, header) + self.pick((512, -1024, 17408)))
        update = Call("advance", [header]) if kind == 8 else step
        return [*stmts, self.send(".owordx8", header, self.optional_mask(1)), update]

    def loop(self, guarded: bool = False) -> list[Stmt]:
        kind = self.choose(8)
        counter = Var(self.name("i"), self.pick((s8, s64, u16)) if self.chance(6) else s32)
        init: Expr | int = self.pick((0, 0, 1, -2)) if counter.type.signed else 0
        bound: Expr | int = self.pick((2, 3, 1, 0) if self.loops else (3, 2, 4, 7, 1, 0))
        if kind in (5, 6):
            bound = cast(s32, self.leaf()) % 4
        elif kind == 7:
            init = cast(s32, self.leaf()) % 2
        elif kind == 4 and bound == 3:  # It ends at the top of its type.
            init, bound = (Imm(counter.type.hi - back, counter.type) for back in (6, 2))
        guard = self._condition() if "branches" in self.features and (guarded or self.chance(4)) else None
        with self.scope():
            self.values += [counter] * 3
            if kind == 6 and isinstance(bound, Expr) and init == 0 and not bound.summary & LOADS:
                self.values += [12 // bound] * 2  # It would fail only where the loop is empty.
            self.loops += 1
            body = self.block() if guard is None else self._guarded(guard)
            if self.counters and guard is None and self.chance(3):
                count = Load(s32, buffer := self.pick(self.counters))
                body += [Store(buffer, 0, count + cast(s32, counter)), *self._use(count)]
            self.loops -= 1
            return [For(counter, init, bound, self.pick((1, 1, 2, 3)), body)]

    def while_loop(self) -> list[Stmt]:
        """It counts down in a buffer that nothing else writes, so it ends."""
        buffer = Buffer(self.name("left"), 4)
        left, start = Load(s32, buffer), cast(s32, self.leaf()) % 4
        cond = left > 0 if self.chance(2) else (left > 0) & self.mask(1, 0)
        with self.scope():
            self.values += [left] * 2
            self.loops += 1
            body = [*self.block(), Store(buffer, 0, left - 1)]
            self.loops -= 1
        return [Alloc(buffer), Store(buffer, 0, start), While(cond, body)]

    def scaled_loop(self) -> list[Stmt]:
        """Its counter is only ever multiplied."""
        counter, by = Var(self.name("i"), s32), self.pick((4, 3, 64))
        uses = [Call("use", [counter * by]), Call("use", [cast(s32, self.leaf()) + counter * (by * self.choose(3))])]
        return [For(counter, self.pick((0, -2, 1)), self.pick((3, 5)), self.pick((1, 2)), uses)]

    def computed_header(self) -> list[Stmt]:
        header = Header(self.name("h"), [cast(u64, self.address())])
        return [Send(message_named("load.owordx4"), self.src, header, self.data, self.optional_mask(1))]

    def wide_sum(self) -> list[Stmt]:
        """64-bit arithmetic on values that may or may not fit 32 bits."""
        wide = self.pick((s64, s64, u64))
        a, b = (cast(wide, cast(s32, self.leaf()) % self.pick((100, 70000, 7)) - self.choose(2)) for _ in "ab")
        value = a * self.pick((3, 40000)) + b * a
        let = Let(Var(self.name("wide"), wide), self.pick((value, value / 5, value >> 3, value - 9)))
        self.values.append(let.var)
        return [let, Call("use", [let.var * 3, let.var < 50])]

    def quotient_and_remainder(self) -> list[Stmt]:
        value, divisor = cast(s32, self.index(0)) & self.pick((1023, s32.hi, -1)), self.pick((3, 7, 12))
        return [Call("use", [value / divisor]), Call("use", [value % divisor])]

    def repeated_accesses(self) -> list[Stmt]:
        """Loads and stores of a few places, so that some repeat or replace others."""
        stmts: list[Stmt] = []
        index, usual = cast(s32, self.leaf()) % 2 * 4, self.pick((self.table, self.slm))
        for _ in range(4 + self.choose(5)):
            buffer = self.pick((*[usual] * 5, self.slm, self.out))
            offset, data = self.pick((index, index, index + 4, Imm(4))), Ptr(self.data, 4 * self.choose(3))
            load, kind = Load(s32, buffer, offset), self.choose(7)
            if kind < 3:
                stmts.append(Store(*((self.data, data.offset, load + 1) if kind else (buffer, offset, load * 2))))
            elif kind < 5:
                stmts.append(Store(buffer, offset, cast(s32, self.leaf()), mask=self.optional_mask(1)))
            else:
                stmts.append(Send(lanes_message(self.pick(("load", "load", "store")), s32), buffer, offset, data))
        return [*stmts, Store(self.out, 16, Load(s32, self.data, 4 * self.choose(3)))]

    def guarded_loop(self) -> list[Stmt]:
        return self.loop(guarded=True) if "loops" in self.features and self.depth < _MAX_DEPTH else self.store()

    def masked_group(self) -> list[Stmt]:
        """A labelled loop of sends whose masks share a part that does not change in it."""
        if not self.features >= {"groups", "loops", "masks"}:
            return self.store()
        shared, counter = self.mask(8), Var(self.name("i"), s32)
        with self.scope():
            self.values += [counter] * 2
            masks = [shared & self.mask(8, 0) if self.choose(2) else shared for _ in range(1 + self.choose(3))]
            sends = [self.send(".dwordx8", self.lanes(8, 0), mask) for mask in masks]
        return [StmtGroup("compute_loop", For(counter, 0, self.pick((3, 2, 4)), 1, sends))]

    def _condition(self) -> Expr:
        """A scalar, or else a vector whose lanes agree, as oneDNN writes a guard."""
        if self.chance(4):
            return broadcast(cast(s32, self.index(0)), 8) < broadcast(cast(s32, self.leaf()), 8)
        return self.mask(1)

    def _guarded(self, invariant: Expr) -> list[Stmt]:
        """A loop body that is one guard, which mostly does not change in the loop."""
        lets: list[Stmt] = []
        if "memory" in self.features and self.chance(6):
            count = Load(s32, self.data)
            return [If(count % 4 < 2, [Store(self.data, 0, count + 1), *self.block(2)])]
        if self.chance(4):
            lets.append(Let(var := Var(self.name("v"), s32), cast(s32, self.index(0))))
            self.values += [var] * 2
        guard = If(self._condition() if self.chance(4) else invariant, self.block(3))
        return [*lets, StmtGroup("compute_loop", guard) if "groups" in self.features and self.chance(4) else guard]

    def stream(self) -> list[Stmt]:
        """A longer loop of like sends, a constant apart, whose addresses move on together."""
        counter, lanes = Var(self.name("i"), s32), self.pick((1, 1, 1, 8))
        memory, type_ = (self.slm, u32.x(lanes)) if self.chance(4) else (self.src, u64.x(lanes))
        start = self.index(0) if memory is self.slm else self.address() if self.choose(5) else self.base_address()
        address = broadcast(start + counter * self.pick((512, 64, -1024, 1 << 27)), lanes)
        address = address + self.ramp(lanes) if lanes > 1 else address
        mask = self._edge_mask(counter, self.pick((lanes, 8))) if "masks" in self.features and self.choose(2) else None
        name, gap = ".owordx4" if lanes == 1 else ".dwordx8", self.pick((64, 4096, -128, 1 << 31))
        body: list[Stmt] = []
        for number in range(2 + self.choose(3)):
            header = Buffer(self.name("h"), 64)
            body += [Alloc(header), Store(header, 0, cast(type_, address + gap * number))]
            body.append(self.send(name, header, mask, memory))
            if self.chance(4):
                body.append(Call("mul", [Ptr(self.data, 0)]))
        bound = self.pick((4, 5) if self.loops else (9, 6, 13, 17))
        return [For(counter, self.pick((0, 0, 2)), bound, self.pick((1, 1, 2)), body)]

    def _edge_mask(self, counter: Var, lanes: int) -> Expr:
        """A bounds check that moves with the counter, and a condition that does not."""
        at = broadcast(cast(s32, self.leaf()) + counter * self.pick((1, 8, -1)), lanes)
        at = at + self.ramp(lanes) if lanes > 1 else at
        inside = at < broadcast(self.pick((38, 7, 16)), lanes)
        inside = inside & (at >= broadcast(0, lanes)) if self.choose(2) else inside
        return inside & self.mask(self.pick((1, lanes)), 0) if self.choose(3) else inside

    def group(self) -> list[Stmt]:
        label = self.pick(("compute_loop", "prefetch"))
        return [StmtGroup(label, self.loop() if "loops" in self.features and self.choose(3) else self.block())]

    def branch(self) -> list[Stmt]:
        kind = self.kind("branch", 6)
        if kind == 5:
            return [Switch(cast(s32, self.leaf()), [(0, self.block(2)), (1, self.block(2))], self.block(2))]
        if kind == 4:
            divisor = cast(s32, self.leaf()) % 2
            with self.scope():
                self.values += [12 // divisor] * 4 * (not divisor.summary & LOADS)
                return [If(divisor.ne(0), self.block())]
        if kind == 3 and "masks" in self.features and self.chance(3):
            return self._mask_across_guard()
        if kind == 3:
            return [self._branch_on_value()]
        return [If(self._condition(), self.block(), self.block(3) if kind else ())]

    def _mask_across_guard(self) -> list[Stmt]:
        """Masks that are alike under a guard, and are used outside it too."""
        guard, a, b = ((cast(s32, self.leaf()) >> bit) % 2 > 0 for bit in range(3))
        lets = [Let(Var(self.name("m"), mask.type), mask) for mask in (a | b, guard & a)]
        either, both = (let.var for let in lets)
        self.values += [either, both]
        return [*lets, If(guard, [*self._use(both | b), *self.block(2)]), *self._use(-either)]

    def _branch_on_value(self) -> Stmt:
        """Both arms use what the condition bounds."""
        value = cast(s32, self.leaf())
        with self.scope():
            self.values += [value, select(value < self.pick((2, 3, 4)), value, 9)] * 2
            return If(value < self.pick((3, 1, 4)), self.block(2), self.block(2))


# Each with the feature that it needs. One that stands twice is picked twice as often.
_FLAT: list[tuple[str | None, StatementMaker]] = [
    (None, KernelMaker.store),
    (None, KernelMaker.let),
    ("headers", KernelMaker.block_sends),
    ("headers", KernelMaker.scattered_send),
    ("sends_2d", KernelMaker.sends_2d),
    ("counters", KernelMaker.counter),
    ("headers", KernelMaker.moving_header),
    ("headers", KernelMaker.block_sends),
    ("memory", KernelMaker.data_work),
    ("counters", KernelMaker.counter),
    (None, KernelMaker.store),
    (None, KernelMaker.let),
    ("memory", KernelMaker.stale_load),
    ("memory", KernelMaker.own_send),
    ("floats", KernelMaker.float_store),
    ("headers", KernelMaker.computed_header),
]
_NESTED: list[tuple[str, StatementMaker]] = [
    ("loops", KernelMaker.loop),
    ("loops", KernelMaker.loop),
    ("groups", KernelMaker.group),
    ("loops", KernelMaker.loop),
    ("branches", KernelMaker.branch),
    ("groups", KernelMaker.group),
    ("branches", KernelMaker.branch),
    ("streams", KernelMaker.stream),
    ("loops", KernelMaker.while_loop),
]
