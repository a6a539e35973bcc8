"""Builds sends and their headers from a stream of choices: single ones, and the long runs of a tiled kernel."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from jitir.generate.random_exprs import FEATURES, Choose
from jitir.generate.random_statements import PlainMaker
from jitir.ir.expr import Buffer, Cast, Expr, Header, Imm, Load, Ptr, Space, Var, cast
from jitir.ir.make import broadcast
from jitir.ir.message import lanes_message, message_named
from jitir.ir.stmt import Alloc, Call, For, Send, Stmt, Store, View
from jitir.ir.types import s32, s64, u32, u64

_OPS = ("load", "prefetch", "store")


class SendMaker(PlainMaker):
    def __init__(self, choose: Choose, features: Iterable[str] = FEATURES) -> None:
        super().__init__(choose, features)
        self.headers: list[Buffer] = []
        self.addresses: list[Expr] = []
        self.loops = 0  # Around the current statement. Inner ones are short, so that a kernel runs quickly.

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
        op = self.pick(_OPS)
        data = None if op == "prefetch" else Ptr(self.data, 0)
        name += ".nofill" * (op == "load" and self.chance(4))
        return Send(message_named(op + name), self.src if memory is None else memory, header, data, mask, (None,) * 3)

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

    def computed_header(self) -> list[Stmt]:
        header = Header(self.name("h"), [cast(u64, self.address())])
        return [Send(message_named("load.owordx4"), self.src, header, self.data, self.optional_mask(1))]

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
        op = self.pick(_OPS)
        for number in range(self.pick((1, 2, 1, 2, 4))):
            stmts += self.send_2d(op, address, x + 32 * (number % 2), y + 8 * (number // 2), mask)
        return stmts

    def send_2d(self, op: str, address: Expr, x: Expr, y: Expr, mask: Expr | None) -> list[Stmt]:
        header, data = Buffer(self.name("h"), 64), None if op == "prefetch" else Ptr(self.data, 0)
        fields: tuple[Expr | int, ...] = (1023, 56, 1023, cast(s32, x), cast(s32, y), 3871)
        stmts: list[Stmt] = [Alloc(header), Store(header, 0, cast(u64, address))]
        stmts += [Store(header, 8 + 4 * at, field) for at, field in enumerate(fields)]
        return [*stmts, Send(message_named(f"{op}_2d.bf16.1x8x32"), self.src, header, data, mask, (None,) * 3)]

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
        at = broadcast(self.leaf32() + counter * self.pick((1, 8, -1)), lanes)
        at = at + self.ramp(lanes) if lanes > 1 else at
        inside = at < broadcast(self.pick((38, 7, 16)), lanes)
        inside = inside & (at >= broadcast(0, lanes)) if self.choose(2) else inside
        return inside & self.mask(self.pick((1, lanes)), 0) if self.choose(3) else inside

    def run_of_sends(self) -> list[Stmt]:
        """Mostly a long run of sends, whose addresses go over a tile row by row."""
        if not (kind := self.choose(3)):
            return self.store()
        op = self.pick(_OPS) if kind == 1 else None  # That of 2D sends.
        counter, is_loop = Var(self.name("i"), s32), "loops" in self.features and self.choose(2)
        trip, calls, body = counter if is_loop else 0, self.pick((0, 1, 3)), list[Stmt]()
        for at, stmts in enumerate(self._tile_of_2d_sends(op, trip) if op else self._tile_of_block_sends(trip)):
            body += [*stmts, Call("mul", [Ptr(self.data, 0)])] if calls and at % calls == 0 else stmts
        return [For(counter, 0, self.pick((2, 3) if self.loops else (2, 5, 9)), 1, body)] if is_loop else body

    def _tile_of_2d_sends(self, op: str, trip: Expr | int) -> list[list[Stmt]]:
        base, x, y, mask = self.address(), self.index(0), self.index(0), self.optional_mask(1)
        bases = self._moving(base, trip, (0, 0, 0, 4096, -64))
        xs, ys = self._moving(x, trip, (0, 32, 16, -32)), self._moving(y, trip, (0, 8, -8, 1, -33))
        return [self.send_2d(op, bases(at), xs(at), ys(at), mask) for at in range(4 + self.choose(9))]

    def _tile_of_block_sends(self, trip: Expr | int) -> list[list[Stmt]]:
        address, mask = self._moving(self.address(), trip, (0, 64, 128, 4096, -128)), self.optional_mask(1)
        headers = [Buffer(self.name("h"), 32) for _ in range(4 + self.choose(9))]
        return [
            [Alloc(header), Store(header, 0, cast(u64, address(at))), self.send(".owordx4", header, mask)]
            for at, header in enumerate(headers)
        ]

    def _moving(self, start: Expr, trip: Expr | int, steps: tuple[int, ...]) -> Callable[[int], Expr]:
        """The value for each send of a tile."""
        width, (across, down, per_trip) = 1 + self.choose(4), (self.pick(steps) for _ in range(3))
        return lambda at: start + trip * per_trip + (at % width * across + at // width * down)
