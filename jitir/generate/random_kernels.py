"""Builds valid kernels from a stream of choices, with the shapes that a code generator's have.

`KernelMaker` adds blocks, loops and branches to its bases, which make expressions, plain statements and sends.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from jitir.analysis.registers import peak_bytes
from jitir.generate.random_exprs import FEATURES, Choose
from jitir.generate.random_sends import SendMaker
from jitir.generate.random_statements import TABLE_ITEMS
from jitir.ir.expr import LOADS, Buffer, Expr, Imm, Load, Var, cast
from jitir.ir.kernel import Kernel, Param
from jitir.ir.make import broadcast, group_id, select, thread_id
from jitir.ir.stmt import Alloc, Call, For, If, Let, Seq, Stmt, StmtGroup, Store, Switch, While
from jitir.ir.target import OPTIONAL_FORMS, Target, Xe2, XeHPC, XeHPG
from jitir.ir.types import s8, s32, s64, u8, u16, u32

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
_SPARE_REGISTERS = (100, 0, -1, 1, -1, 0, -1, 100, -1, 4, -1)  # Beside those that the kernel needs as it is.


def random_target(choose: Choose, kernel: Kernel) -> Target:
    """A machine whose budget is roomy for the kernel, or tight, or just too small."""
    target = (Xe2, XeHPG, XeHPC, Xe2, XeHPG, XeHPC, _PLAIN)[choose(7)]
    needed = -(-peak_bytes(kernel.with_target(target)) // target.grf_bytes)
    return target.overridden(regs=target.reserved + max(needed + _SPARE_REGISTERS[choose(len(_SPARE_REGISTERS))], 0))


class KernelMaker(SendMaker):
    """`size` limits the steps, each of which makes a few statements. `extra` are more ways to make a step."""

    def __init__(
        self, choose: Choose, size: int, features: Iterable[str] = FEATURES, extra: Sequence[StatementMaker] = ()
    ) -> None:
        super().__init__(choose, features)
        self.left, self.depth = size, 0
        self._flat = [make for feature, make in _FLAT if feature is None or feature in self.features] + [*extra] * 4
        self._nested = [make for feature, make in _NESTED if feature in self.features]

    def kernel(self) -> Kernel:
        params = []
        for number in range(1 + self.choose(3)):
            type_, bounds = self.pick(_INPUTS)
            align = 2 if self.chance(6) else 1
            params.append(Param(Var(f"x{number}", type_), bounds, align))
        self.values += [param.symbol for param in params]
        params += [Param(self.out), Param(self.src), Param(self.table, shape=[TABLE_ITEMS], strides=[1])]
        on_grid = "grid" in self.features and self.chance(4)
        with self.scope(*[group_id(0), thread_id(0)] * on_grid):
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
    def scope(self, *values: Expr) -> Iterator[None]:
        """The values, and what is made inside, are forgotten afterwards. Repeat one to have it used more often."""
        lists: list[list[Any]] = [self.values, self.readable, self.counters, self.headers]
        lists += [self.addresses, self.send_masks]
        marks = [len(items) for items in lists]
        self.values += values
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

    def loop(self, guarded: bool = False) -> list[Stmt]:
        kind = self.choose(8)
        counter = Var(self.name("i"), self.pick((s8, s64, u16)) if self.chance(6) else s32)
        init: Expr | int = self.pick((0, 0, 1, -2)) if counter.type.signed else 0
        bound: Expr | int = self.pick((2, 3, 1, 0) if self.loops else (3, 2, 4, 7, 1, 0))
        if kind in (5, 6):
            bound = self.leaf32() % 4
        elif kind == 7:
            init = self.leaf32() % 2
        elif kind == 4 and bound == 3:  # It ends at the top of its type.
            init, bound = (Imm(counter.type.hi - back, counter.type) for back in (6, 2))
        guard = self._condition() if "branches" in self.features and (guarded or self.chance(4)) else None
        with self.scope(*[counter] * 3):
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
        left, start = Load(s32, buffer), self.leaf32() % 4
        cond = left > 0 if self.chance(2) else (left > 0) & self.mask(1, 0)
        with self.scope(left, left):
            self.loops += 1
            body = [*self.block(), Store(buffer, 0, left - 1)]
            self.loops -= 1
        return [Alloc(buffer), Store(buffer, 0, start), While(cond, body)]

    def scaled_loop(self) -> list[Stmt]:
        """Its counter is only ever multiplied."""
        counter, by = Var(self.name("i"), s32), self.pick((4, 3, 64))
        uses = [Call("use", [counter * by]), Call("use", [self.leaf32() + counter * (by * self.choose(3))])]
        return [For(counter, self.pick((0, -2, 1)), self.pick((3, 5)), self.pick((1, 2)), uses)]

    def guarded_loop(self) -> list[Stmt]:
        return self.loop(guarded=True) if "loops" in self.features and self.depth < _MAX_DEPTH else self.store()

    def masked_group(self) -> list[Stmt]:
        """A labelled loop of sends whose masks share a part that does not change in it."""
        if not self.features >= {"groups", "loops", "masks"}:
            return self.store()
        shared, counter = self.mask(8), Var(self.name("i"), s32)
        with self.scope(counter, counter):
            masks = [shared & self.mask(8, 0) if self.choose(2) else shared for _ in range(1 + self.choose(3))]
            sends = [self.send(".dwordx8", self.lanes(8, 0), mask) for mask in masks]
        return [StmtGroup("compute_loop", For(counter, 0, self.pick((3, 2, 4)), 1, sends))]

    def _condition(self) -> Expr:
        """A scalar, or else a vector whose lanes agree, as oneDNN writes a guard."""
        if self.chance(4):
            return broadcast(cast(s32, self.index(0)), 8) < broadcast(self.leaf32(), 8)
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

    def group(self) -> list[Stmt]:
        label = self.pick(("compute_loop", "prefetch"))
        return [StmtGroup(label, self.loop() if "loops" in self.features and self.choose(3) else self.block())]

    def branch(self) -> list[Stmt]:
        kind = self.kind("branch", 6)
        if kind == 5:
            return [Switch(self.leaf32(), [(0, self.block(2)), (1, self.block(2))], self.block(2))]
        if kind == 4:
            divisor = self.leaf32() % 2
            with self.scope(*[12 // divisor] * 4 * (not divisor.summary & LOADS)):
                return [If(divisor.ne(0), self.block())]
        if kind == 3 and "masks" in self.features and self.chance(3):
            return self._mask_across_guard()
        if kind == 3:
            return [self._branch_on_value()]
        return [If(self._condition(), self.block(), self.block(3) if kind else ())]

    def _mask_across_guard(self) -> list[Stmt]:
        """Masks that are alike under a guard, and are used outside it too."""
        guard, a, b = ((self.leaf32() >> bit) % 2 > 0 for bit in range(3))
        lets = [Let(Var(self.name("m"), mask.type), mask) for mask in (a | b, guard & a)]
        either, both = (let.var for let in lets)
        self.values += [either, both]
        return [*lets, If(guard, [*self._use(both | b), *self.block(2)]), *self._use(-either)]

    def _branch_on_value(self) -> Stmt:
        """Both arms use what the condition bounds."""
        value = self.leaf32()
        with self.scope(*[value, select(value < self.pick((2, 3, 4)), value, 9)] * 2):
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
