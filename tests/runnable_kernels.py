"""Random kernels that run on real memory, with every operator on every type, SLM, barriers and atomics."""

import numpy as np
from hypothesis import strategies as st

import jitir as j
from jitir.generate.random_exprs import FEATURES, INT_TYPES
from jitir.generate.random_kernels import KernelMaker
from jitir.ir.expr import cast
from jitir.ir.ops import COMPARES, Op

FLOAT_TYPES = (j.f32, j.f16, j.bf16, j.f64)
SLOT = 80  # Bytes for one stored value, with room to be unaligned.
SOURCE, SLOTS, THREADS, GROUPS = 512, 48, 3, 2
FLOATS = (1.0, 0.1, -0.0, 0.0, 3e9, -3e9, 1e-41, 6e-8, 65519.9, 2.0**63, 2.0**31, -2.5, np.inf, np.nan)
INT_OPS = (Op.ADD, Op.MUL, Op.SUB, Op.DIV, Op.MOD, Op.DIV_UP, Op.SHL, Op.SHR, Op.MIN, Op.MAX, Op.AND, Op.OR, Op.XOR)
NAMES = ("v", "int", "l", "kernel", "class", "self", "2x", "min_s32", "__x", "GLOBAL", "é", "f32", "barrier", "group")


def without_nan(value):
    """A NaN's sign and payload are not defined."""
    return j.select(value.ne(value), j.Imm(7.0, value.type.elem), value) if value.type.is_float else value


class RunnableMaker(KernelMaker):
    """Each thread has its own part of `out`, so there is no race."""

    def __init__(self, choose, size):
        super().__init__(choose, size, FEATURES - {"dags"})
        own = RunnableMaker
        self._flat = [own.store, own.let, own.any_let, own.counter, own.data_work, own.scattered_send, own.shared_work]
        self._nested = [own.loop, own.loop, own.group, own.branch]

    def kernel(self):
        self.threads = self.pick((1, THREADS))
        self.slots, self.is_uniform = 0, True
        self.tally = j.Buffer("tally", space=j.Space.GLOBAL)
        self.mine = (j.group_id(0) * THREADS + j.thread_id(0)) * (SLOTS * SLOT)
        inputs = [
            j.Param(j.Var("x"), (-3, 40)),
            j.Param(j.Var("y", self.pick(INT_TYPES))),
            j.Param(j.Var("z", self.pick(FLOAT_TYPES))),
            j.Param(j.Var("w", self.pick((j.s32.x(4), j.bool_, j.u8.x(8))))),
        ]
        self.values += [j.thread_id(0), j.group_id(0), *(param.symbol for param in inputs)]
        start = [j.Alloc(self.slm), j.Alloc(self.data), j.Store(self.data, 0, j.Load(j.u8.x(128), self.src))]
        self.readable += [self.data]
        body = [*start, *self.block(self.left), self.kept(j.Load(j.u8.x(64), self.data))]
        buffers = [j.Param(buffer, align=self.pick((8, 1))) for buffer in (self.out, self.src)]
        params = [*inputs, *buffers, j.Param(self.tally, align=8)]
        return j.Kernel("random", params, body, threads=(self.threads, 1, 1), grid=(GROUPS, 1, 1))

    def name(self, stem):
        return self.pick(NAMES) if self.chance(3) else stem

    def value(self, type_, depth=2):
        """Any expression of that type."""
        lanes, kind = type_.lanes, self.choose(10) if depth > 0 else self.choose(4)
        if kind == 0:
            corners = (1, 0, type_.hi, type_.lo, type_.wrap(-1), 3, 8, 33)
            return j.broadcast(j.Imm(self.pick(FLOATS if type_.is_float else corners), type_.elem), lanes)
        if kind == 1:
            stride = self.pick((None, 0, 8, 3))
            return j.Load(type_, self.pick((self.src, self.data)), self.offset(48), stride)
        if kind == 2:
            known = self._known(lambda other: other.lanes in (1, lanes) and not other.is_bool)
            return cast(type_, j.broadcast(known, lanes))
        if kind == 3:
            return cast(type_, self.lanes(lanes) if lanes > 1 else self.integer(1))
        a = self.value(type_ if self.choose(4) else self.any_type(lanes), depth - 1)
        b = self.value(self.pick((type_, type_.elem, self.any_type(lanes))), depth - 1)
        return self._remember(cast(type_, self.combined(kind, a, b, lanes)))

    def combined(self, kind, a, b, lanes):
        if kind == 4:
            other = j.broadcast(cast(a.type.x(b.type.lanes), b), lanes)
            return j.select(j.Binary(self.pick(sorted(COMPARES, key=str)), a, other), a, b)
        if kind == 5:
            return j.Shuffle((a, b), [self.choose(lanes + b.type.lanes) for _ in range(lanes)])
        if kind == 6:
            return self.pick((-a, j.mad(a, b, a), j.add3(a, b, a)))
        if a.type.is_float or b.type.is_float:
            return j.Binary(self.pick((Op.ADD, Op.MUL, Op.SUB, Op.DIV, Op.MIN, Op.MAX)), a, b)
        op = self.pick(INT_OPS)
        return j.Binary(op, a, j.select(b.eq(0), 5, b) if op in (Op.DIV, Op.MOD, Op.DIV_UP) else b)

    def any_type(self, lanes=None):
        return self.pick(INT_TYPES + FLOAT_TYPES).x(lanes or self.pick((1, 8, 4, 3)))

    def offset(self, limit):
        if not self.choose(3):
            return j.Imm(self.pick((0, 8, 4, 1)))
        step = self.pick((8, 4, 1))
        return cast(j.s32, self.leaf()) % (limit // step) * step

    def slot(self):
        self.slots += 1
        return self.mine + (self.slots % SLOTS * SLOT + self.pick((0, 0, 3)))

    def kept(self, value, mask=None):
        return j.Store(self.out, self.slot(), without_nan(value), mask=mask, fill=self.chance(3))

    def store(self):
        type_ = self.any_type()
        return [self.kept(self.value(type_), self.optional_mask(type_.lanes))]

    def _use(self, value):
        return [self.kept(j.select(value, 1, 0) if value.type.is_bool else value)]

    def any_let(self):
        value = self.value(self.any_type())
        self.values.append(j.Var(self.name("v"), value.type))
        return [j.Let(self.values[-1], value), self.kept(self.values[-1])]

    def data_work(self):
        type_ = self.any_type()
        value = j.Load(type_, self.data, self.offset(48)) if self.chance(3) else self.value(type_)
        value, mask = without_nan(value), self.optional_mask(type_.lanes)
        return [j.Store(self.data, self.offset(48), value, type_, self.pick((None, 8)), mask)]

    def scattered_send(self):
        type_ = self.pick(INT_TYPES).x(self.pick((8, 1)))
        op, mask = self.pick(("load", "store", "load", "prefetch")), self.optional_mask(type_.lanes)
        spread = cast(j.s32.x(type_.lanes), self.lanes(type_.lanes)) % 8 * self.pick((8, 1))
        if self.chance(3):
            spread = (cast(j.s32, self.leaf()) % 2 + j.vector(range(type_.lanes))) * type_.elem.size
        memory, offsets = (self.out, self.slot() + spread) if op == "store" else (self.src, spread)
        if mask is not None and self.choose(2):  # A disabled lane's address may be anything.
            offsets = j.select(mask, offsets, -(1 << 30))
        if op == "load" and self.chance(3):
            view = j.Buffer(self.name("view"), 0, j.Space.GLOBAL, j.u8)
            send = j.Send(j.lanes_message(op, type_), view, offsets - 8, self.data, mask)
            return [j.View(view, memory, self.offset(48) + 8, [64]), send]
        message = j.lanes_message(op, type_, fills=not self.chance(3))
        return [j.Send(message, memory, offsets, j.Ptr(self.data, self.offset(48)), mask)]

    def shared_work(self):
        return self.exchange() if self.is_uniform and self.choose(2) else self.atomic()

    def atomic(self):
        """Each pair of an operation and a type has its own cells, so that their order does not matter."""
        op, kind = self.choose(3), self.choose(len(INT_TYPES))
        type_, message = INT_TYPES[kind].x(8), ("atomic_add", "atomic_min", "atomic_max")[op]
        offsets = cast(j.s32.x(8), self.lanes(8)) % 2 * type_.elem.size + (op * len(INT_TYPES) + kind) * 16
        return [j.Send(j.lanes_message(message, type_), self.tally, offsets, self.data, self.optional_mask(8))]

    def exchange(self):
        type_, me = self.pick(INT_TYPES).x(8), j.thread_id(0)
        lanes, neighbour = j.vector(range(0, 64, 8)), (me + 1) % self.threads
        write = j.Send(j.lanes_message("store", type_), self.slm, me * 64 + lanes, self.data)
        read = j.Send(j.lanes_message("load", type_), self.slm, neighbour * 64 + lanes, self.data)
        return [write, j.Call("barrier"), read, j.Call("barrier")]

    def loop(self):
        if self.choose(2):
            return self._diverging(super().loop)
        counter = j.Var(self.name("i"), self.pick((j.s32, j.u8, j.s64)))
        with self.scope():
            self.values += [counter] * 2
            return [j.For(counter, 0, 2 + j.group_id(0), 1, self.block())]

    def branch(self):
        return self._diverging(super().branch)

    def _diverging(self, make):
        before, self.is_uniform = self.is_uniform, self.threads == 1
        made = make()
        self.is_uniform = before
        return made


def arguments(kernel, seed):
    rng = np.random.default_rng(seed)
    _, y, _, w = (symbol.type for symbol in kernel.scalars)
    scalars = [
        int(rng.integers(-3, 41)),
        (y.lo, y.hi, 1, y.wrap(-1), 77)[rng.integers(5)],
        float(rng.choice(FLOATS)),
        rng.integers(0, min(w.hi, 200) + 1, w.lanes).tolist(),
    ]
    source, tally = (rng.integers(0, 1 << 64, SOURCE // 8, np.uint64).view(np.uint8) for _ in range(2))
    return [*scalars, np.full(GROUPS * THREADS * SLOTS * SLOT, 0xAB, np.uint8), source, tally]


def outputs(run, kernel, seed):
    args = arguments(kernel, seed)
    run(*args)
    return np.concatenate(args[-3:])


@st.composite
def runnable_kernels(draw, size=20):
    rng = draw(st.randoms(use_true_random=True))  # Hypothesis's own draws favour tiny kernels, and compiling is dear.
    return RunnableMaker(rng.randrange, size).kernel()
