"""Builds lets, stores and counters from a stream of choices."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from jitir.generate.random_exprs import FEATURES, Choose, ExprMaker
from jitir.ir.expr import Buffer, Cast, Dim, Expr, Imm, Load, Ptr, Space, Var, cast
from jitir.ir.make import broadcast, select
from jitir.ir.message import lanes_message
from jitir.ir.ops import packed_type
from jitir.ir.stmt import Alloc, Call, If, Let, Send, Stmt, Store, View
from jitir.ir.types import f32, s32, s64, u8, u16, u32, u64

TABLE_ITEMS = 4


class PlainMaker(ExprMaker):
    """The buffers of a random kernel, and statements over them that hold no random block."""

    def __init__(self, choose: Choose, features: Iterable[str] = FEATURES) -> None:
        super().__init__(choose, features)
        self.out, self.src = Buffer("out", 0, Space.GLOBAL), Buffer("src", 0, Space.GLOBAL)
        self.table = Buffer("table", 0, Space.GLOBAL, s32)
        self.slm, self.data = Buffer("slm", 1024, Space.SLM, s32), Buffer("data", 128)
        self.counters: list[Buffer] = []
        self.send_masks: list[Expr] = []
        self._named = 0

    def name(self, stem: str) -> str:
        """Now and then it repeats a name, or takes one that a pass might give to a temporary."""
        self._named += 1
        return self.pick((stem, f"t{self._named}")) if self.chance(8) else f"{stem}{self._named}"

    def optional_mask(self, lanes: int) -> Expr | None:
        """Often one that an earlier send had, or that and one more condition."""
        if "masks" not in self.features or not self.choose(3):
            return None
        earlier = [mask for mask in self.send_masks if mask.type.lanes == lanes]
        if earlier and self.choose(2):
            return self.pick(earlier) & self.mask(lanes, 0) if self.chance(3) else self.pick(earlier)
        self.send_masks.append(self.mask(lanes))
        return self.send_masks[-1]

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

    def float_store(self) -> list[Stmt]:
        return [Store(self.out, 0, self.real())]

    def stale_load(self) -> list[Stmt]:
        """A value that is used after its place in memory has changed."""
        start = self.counter() if "counters" in self.features and not self.counters and self.choose(2) else []
        buffer = self.pick((self.data, self.src, *self.counters * 3))
        var, addend, kind = Var(self.name("old"), s32), self.leaf32(), self.choose(3)
        lanes = 2 if kind == 1 else 1  # The load reads the last lane that is stored.
        let = Let(var, Load(s32, buffer, 4 * (lanes - 1)) + addend)
        change = Call("mul", [buffer]) if kind == 2 else Store(buffer, 0, broadcast(cast(s32, self.index(0)), lanes))
        self.values.append(let.var)
        return [*start, let, change, *self._use(let.var)]

    def data_work(self) -> list[Stmt]:
        kind = self.choose(5)
        if kind == 0:
            return [Call("mul", [Ptr(self.data, 0), self.leaf()], self.pick(("", "{Atomic}")))]
        if kind == 1:
            return [Store(self.data, 0, Load(s32, self.data, 4) + cast(s32, self.index()))]
        if kind == 2:
            self.readable.append(self.pick((self.data, self.src, self.out)))
            return [Store(self.readable[-1], 0, self.leaf32())]
        if kind == 3:
            shared = self.pick((self.slm, self.src))
            return [Call("barrier"), Store(self.out, 0, Load(s32, shared) + cast(s32, self.index(0)))]
        return self._table_lookup()

    def _table_lookup(self) -> list[Stmt]:
        """A load that is in bounds only under its guard, or through a view."""
        index = self.leaf32()
        if self.choose(2):
            part = Buffer(self.name("part"), 0, Space.GLOBAL, s32)
            last = Load(s32, part, (Dim(part, 0) - 1) * 4)
            return [View(part, self.table, index & 1, [2]), Store(self.out, 0, last)]
        if "branches" not in self.features:
            return [Store(self.out, 0, Load(s32, self.table, index % TABLE_ITEMS * 4))]
        return [If((index >= 0) & (index < TABLE_ITEMS), Store(self.out, 0, Load(s32, self.table, index * 4)))]

    def counter(self) -> list[Stmt]:
        """Starts a counter in a register buffer, or changes one."""
        if self.counters and self.choose(4):
            return self._counter_change()
        buffer = Buffer(self.name("count"), 8)
        starts = [self.leaf32() for _ in range(2)]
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
            return [If(self.mask(1, 0), Store(buffer, offset, self.leaf32())), *self._use(old)]
        if self.chance(5):
            return [Store(buffer, offset, 0, mask=old.eq(2)), *self._use(old)]
        step = self.leaf() if self.chance(5) else self.pick((1, 32, -1))
        return [Store(buffer, offset, cast(s32, old + step)), *self.store()]

    def wide_sum(self) -> list[Stmt]:
        """64-bit arithmetic on values that may or may not fit 32 bits."""
        wide = self.pick((s64, s64, u64))
        a, b = (cast(wide, self.leaf32() % self.pick((100, 70000, 7)) - self.choose(2)) for _ in "ab")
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
        index, usual = self.leaf32() % 2 * 4, self.pick((self.table, self.slm))
        for _ in range(4 + self.choose(5)):
            buffer = self.pick((*[usual] * 5, self.slm, self.out))
            offset, data = self.pick((index, index, index + 4, Imm(4))), Ptr(self.data, 4 * self.choose(3))
            load, kind = Load(s32, buffer, offset), self.choose(7)
            if kind < 3:
                stmts.append(Store(*((self.data, data.offset, load + 1) if kind else (buffer, offset, load * 2))))
            elif kind < 5:
                stmts.append(Store(buffer, offset, self.leaf32(), mask=self.optional_mask(1)))
            else:
                stmts.append(Send(lanes_message(self.pick(("load", "load", "store")), s32), buffer, offset, data))
        return [*stmts, Store(self.out, 16, Load(s32, self.data, 4 * self.choose(3)))]
