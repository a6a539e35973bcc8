"""Builds valid kernels from a stream of choices, with the shapes that a code generator's have."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from jitir.analysis.registers import peak_bytes
from jitir.ir.expr import LOADS, Buffer, Cast, Expr, Imm, Load, Ptr, Space, Var, cast
from jitir.ir.kernel import Kernel, Param
from jitir.ir.make import broadcast
from jitir.ir.message import lanes_message, message_named
from jitir.ir.ops import packed_type
from jitir.ir.stmt import Alloc, Call, For, If, Let, Send, Stmt, StmtGroup, Store, Switch
from jitir.ir.target import Xe2, XeHPC, XeHPG
from jitir.ir.types import s32, s64, u8, u16, u32, u64
from jitir.testing.random_exprs import Choose, ExprMaker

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
_MAX_DEPTH = 3
_DATA_BYTES = 128


class KernelMaker(ExprMaker):
    def __init__(self, choose: Choose, size: int) -> None:
        super().__init__(choose)
        self.left = size
        self.count = 0
        self.out, self.src = Buffer("out", 0, Space.GLOBAL), Buffer("src", 0, Space.GLOBAL)
        self.slm, self.data = Buffer("slm", 1024, Space.SLM), Buffer("data", _DATA_BYTES)
        self.counters: list[Buffer] = []
        self.headers: list[Buffer] = []
        self.addresses: list[Expr] = []

    def name(self, stem: str) -> str:
        self.count += 1
        return stem if self.chance(8) else f"{stem}{self.count}"

    def kernel(self) -> Kernel:
        params = []
        for number in range(1 + self.choose(3)):
            type_, bounds = self.pick(_INPUTS)
            align = 2 if self.chance(6) else 1
            params.append(Param(Var(f"x{number}", type_), bounds, align))
        self.values += [param.symbol for param in params]
        body = [Alloc(self.slm), Alloc(self.data), *self.block(0, self.left), Call("use", [self.data])]
        kernel = Kernel("random", [*params, self.out, self.src], body, self.pick((Xe2, XeHPG, XeHPC)))
        spare = self.pick((100, 0, 1, 2, 4, -1))
        return kernel.with_target(regs=16 + max(-(-peak_bytes(kernel) // kernel.target.grf_bytes) + spare, 0))

    @contextmanager
    def scope(self) -> Iterator[None]:
        lists: tuple[list[Any], ...] = (self.values, self.readable, self.counters, self.headers, self.addresses)
        marks = [len(items) for items in lists]
        yield
        for items, mark in zip(lists, marks):
            del items[mark:]

    def block(self, depth: int, most: int = 5) -> list[Stmt]:
        simple: list[Callable[[], list[Stmt]]] = [
            self.store,
            self.let,
            self.block_sends,
            self.scattered_send,
            self.sends_2d,
            self.counter,
            self.moving_header,
            self.block_sends,
            self.data_work,
        ]
        nested = [self.loop, self.loop, self.group, self.loop, self.branch] if depth < _MAX_DEPTH else []
        stmts: list[Stmt] = []
        with self.scope():
            for _ in range(1 + self.choose(most)):
                if self.left <= 0:
                    break
                self.left -= 1
                kind = self.choose(len(simple) + len(nested))
                stmts += simple[kind]() if kind < len(simple) else nested[kind - len(simple)](depth + 1)
        return stmts

    def let(self) -> list[Stmt]:
        lanes = self.pick((1, 1, 8))
        value = self.pick(
            (
                self.integer,
                self.index,
                lambda: self.lanes(8),
                lambda: self.mask(lanes),
                lambda: Cast(packed_type(lanes), self.mask(lanes)),
                self.real,
                self.leaf,
            )
        )()
        type_ = s64 if value.is_const and value.type is s32 and self.choose(2) else value.type
        let = Let(Var(self.name("v"), type_), value)
        self.values.append(let.var)
        return [let]

    def optional_mask(self, lanes: int) -> Expr | None:
        return self.mask(lanes) if self.choose(3) else None

    def store(self) -> list[Stmt]:
        lanes = self.pick((1, 1, 8))
        value = self.real() if lanes == 1 and self.chance(6) else self.integer() if lanes == 1 else self.lanes(lanes)
        mask = self.mask(lanes) if self.chance(3) else None
        offset = cast(s32, self.index(0)) if self.choose(2) else Imm(0)
        return [Store(self.out, offset, value, mask=mask, fill=self.chance(4))]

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
            return [Call("barrier")]
        message = lanes_message(self.pick(("load", "store", "atomic_add")), s32.x(8), fills=not self.chance(3))
        return [Send(message, self.src, cast(s32.x(8), self.lanes(8)), self.data, self.optional_mask(8))]

    def address(self) -> Expr:
        """A global address, often a constant away from an earlier one."""
        if self.addresses and self.choose(3):
            return self.pick(self.addresses) + self.pick((64, 0, 1024, -256))
        base = Cast(u64, self.src)
        offset = self.index()
        self.addresses.append(base + offset + self.index(0) if self.choose(2) else offset + base)
        return cast(u64, self.addresses[-1])

    def send(self, name: str, header: Expr, mask: Expr | None, memory: Buffer | None = None) -> Send:
        op = self.pick(("load", "prefetch", "store"))
        data = None if op == "prefetch" else Ptr(self.data, 0)
        return Send(message_named(op + name), self.src if memory is None else memory, header, data, mask, (None,) * 3)

    def block_sends(self) -> list[Stmt]:
        stmts: list[Stmt] = []
        mask, local = self.optional_mask(self.pick((1, 1, 8))), self.chance(4)
        offset = self.index() if local else None
        for number in range(1 + self.choose(3)):
            header = Buffer(self.name("h"), 32)
            value = cast(u64, self.address()) if offset is None else cast(u32, offset + 64 * number)
            send = self.send(".owordx4", header, mask, self.slm if local else None)
            stmts += [Alloc(header), Store(header, 0, value), send]
            mask = mask & self.mask(mask.type.lanes, 0) if mask is not None and self.chance(3) else mask
        return stmts

    def scattered_send(self) -> list[Stmt]:
        if self.chance(4):
            return [self.send(".dwordx8", self.lanes(8), self.optional_mask(8))]
        parts, header = 1 + self.choose(2), Buffer(self.name("h"), 128)
        base, ramp = broadcast(self.address(), 8), self.ramp(8)
        stores = [Store(header, 64 * part, cast(u64.x(8), base + (ramp + 32 * part))) for part in range(parts)]
        return [
            Alloc(header),
            *stores,
            self.send(f".dwordx{8 * parts}", header, self.optional_mask(8 * parts)),
        ]

    def sends_2d(self) -> list[Stmt]:
        stmts: list[Stmt] = []
        address, x, y, mask = self.address(), self.index(0), self.index(0), self.optional_mask(1)
        op = self.pick(("load", "prefetch", "store"))
        for number in range(1 + self.choose(4)):
            header = Buffer(self.name("h"), 64)
            fields: tuple[Expr | int, ...] = (
                1023,
                56,
                1023,
                cast(s32, x + 32 * (number % 2)),
                cast(s32, y + 8 * (number // 2)),
                3871,
            )
            stmts += [Alloc(header), Store(header, 0, cast(u64, address))]
            stmts += [Store(header, 8 + 4 * at, field) for at, field in enumerate(fields)]
            data = None if op == "prefetch" else Ptr(self.data, 0)
            stmts.append(Send(message_named(f"{op}_2d.bf16.1x8x32"), self.src, header, data, mask, (None,) * 3))
        return stmts

    def counter(self) -> list[Stmt]:
        """Starts a counter in a register buffer, or changes one."""
        if not self.counters or self.chance(4):
            buffer = Buffer(self.name("count"), 8)
            stmts: list[Stmt] = [Alloc(buffer), *(Store(buffer, at, cast(s32, self.leaf())) for at in (0, 4))]
            self.counters.append(buffer)
            self.readable += [buffer] * 2
            self.values.append(Load(s32, buffer))
            return stmts
        buffer, offset = self.pick(self.counters), 4 * self.chance(4)
        old = Load(s32, buffer, offset)
        if self.chance(8):
            return [Store(buffer, offset, 0, mask=old.eq(2))]
        return [
            Store(
                buffer,
                offset,
                cast(s32, old + self.pick((1, 32, -1)) if self.choose(5) < 4 else old + self.leaf()),
            )
        ]

    def moving_header(self) -> list[Stmt]:
        """A header that is updated in place, as in a pipelined loop."""
        stmts: list[Stmt] = []
        if not self.headers or self.chance(4):
            self.headers.append(Buffer(self.name("h"), 32))
            stmts += [Alloc(self.headers[-1]), Store(self.headers[-1], 0, cast(u64, self.address()))]
        header = self.pick(self.headers)
        update = Store(header, 0, Load(u64, header) + self.pick((512, -1024, 17408)))
        return [*stmts, self.send(".owordx8", header, self.optional_mask(1)), update]

    def loop(self, depth: int) -> list[Stmt]:
        kind = self.choose(8)
        counter = Var(self.name("i"), self.pick((s32, s64, u16)) if self.chance(6) else s32)
        init: Expr | int = self.pick((0, 0, 1, -2)) if counter.type.signed else 0
        bound: Expr | int = self.pick((3, 2, 4, 7, 1, 0))
        if kind in (5, 6):
            bound = cast(s32, self.leaf()) % 4
        elif kind == 7:
            init = cast(s32, self.leaf()) % 2
        with self.scope():
            self.values += [counter] * 3
            return [For(counter, init, bound, self.pick((1, 1, 2, 3)), self.block(depth))]

    def group(self, depth: int) -> list[Stmt]:
        return [
            StmtGroup(
                self.pick(("compute_loop", "prefetch")),
                self.loop(depth) if self.choose(2) else self.block(depth),
            )
        ]

    def branch(self, depth: int) -> list[Stmt]:
        kind = self.choose(5)
        if kind == 4:
            return [
                Switch(
                    cast(s32, self.leaf()),
                    [(0, self.block(depth, 2)), (1, self.block(depth, 2))],
                    self.block(depth, 2),
                )
            ]
        if kind == 3:
            divisor = cast(s32, self.leaf())
            with self.scope():
                self.values += [12 // divisor] * 3 * (not divisor.summary & LOADS)
                return [If(divisor.ne(0), self.block(depth))]
        return [If(self.mask(1), self.block(depth), self.block(depth, 3) if kind == 2 else ())]
