"""Random kernels of the kind that people write with the builder, so that nearly all can be spread over GPU lanes.

Each thread has its own part of the output and of SLM, which its lanes read and write in any pattern.
"""

import random

import numpy as np

import jitir as j
from jitir.interp.operators import dtype_of, from_stored, stored_dtype, to_stored
from jitir.ir import math
from jitir.ir.lanes import bitcast, reduce_lanes, repeat_lanes, scan_lanes

TYPES = [j.f32, j.f32, j.s32, j.s32, j.f16, j.bf16, j.u8, j.s8, j.s16, j.u32, j.s64, j.f64, j.hf8, j.bf8]
SIZES = [2, 3, 4, 8, 12, 16, 20, 32, 32, 48, 64, 64, 96, 128, 256]
PART, GROUPS = 512, 2


class Maker:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.threads = self.pick([1, 1, 2, 3, (2, 2)])
        self.build = build = j.Builder("random", self.threads)
        count = int(np.prod(self.threads))
        self.n = build.scalar("n", range=(0, 64), align=self.pick([1, 4, 8]))
        self.types = [self.pick(TYPES), self.pick(TYPES[:4])]
        self.sizes = [self.pick(SIZES), self.pick(SIZES)]
        self.me = j.thread_id(0) + 2 * j.thread_id(1)
        self.inputs, self.writable, self.variables, self.counters = [], [], [], []
        for at, type_ in enumerate(self.types):
            align = self.pick([1, 16, 16])
            self.inputs.append(build.buffer(f"in{at}", type_, [PART], align=align))
            out = build.buffer(f"out{at}", type_, [GROUPS * count * PART], align=align)
            self.writable.append(out.view("part", (j.group_id(0) * count + self.me) * PART, [PART]))
        build.grid(GROUPS)
        if self.chance(0.5):
            shared = build.shared("shared", self.types[0], [count * PART])
            shared[self.me * PART + build.lanes(PART)] = self.inputs[0][build.lanes(PART)]
            build.barrier()
            self.writable.append(shared.view("mine", (self.me + 1) % count * PART, [PART]))
        for lanes in self.sizes:
            self.variables.append(build.registers("r", self.pick(self.types).x(lanes), [2], init=1))

    def chance(self, probability):
        return self.random.random() < probability

    def scalar(self):
        return self.pick([self.n, self.me, j.group_id(0), j.Imm(self.pick([0, 1, 8])), *self.counters])

    def place(self, lanes):
        """An index, and a mask under which it lies inside a part."""
        at, width = self.build.lanes(lanes) if lanes > 1 else j.Imm(0), self.pick([2, 4, 8, 16])
        kind = self.pick(["dense", "dense", "tile", "strided", "random", "data"])
        if kind == "dense":
            return at + self.scalar(), self.pick([None, at < self.n, at >= self.n, self.mask(lanes, 0)])
        if kind == "tile":
            index = at // width * self.n + at % width
            return index, (index < PART) & self.pick([at % width < self.n, at >= 0])
        if kind == "strided":
            return (at * self.pick([0, 2, 3]) + self.scalar()) % PART, None
        if kind == "random":
            return j.vector(self.random.randrange(40) for _ in range(lanes)), self.pick([None, self.mask(lanes, 0)])
        return self.value(j.s32, lanes, 1) & 63, None

    def mask(self, lanes, depth):
        kind = self.pick(["compare", "constant", "unpack", "scalar", "and"])
        if kind == "constant" and lanes > 1:
            return j.vector(self.chance(0.7) for _ in range(lanes))
        if kind == "unpack" and 1 < lanes <= 32:
            return j.Cast(j.bool_.x(lanes), j.convert(self.scalar() * 0x3A5C9E17, j.u32))
        if kind == "scalar":
            return j.broadcast(self.scalar() < 2, lanes)
        if kind == "and" and depth:
            return self.mask(lanes, depth - 1) & ~self.mask(lanes, depth - 1)
        type_ = self.pick(self.types)
        return self.value(type_, lanes, depth - 1) < self.value(type_, lanes, depth - 1)

    def value(self, type_, lanes, depth):
        return j.broadcast(j.convert(self._value(type_, lanes, depth), type_), lanes)

    def _leaf(self, type_, lanes):
        kind = self.pick(["load", "load", "variable", "variable", "ramp", "constants"])
        fitting = [each for each in self.variables if each.type.lanes == lanes]
        if kind == "variable" and fitting:
            return self.pick(fitting)[self.scalar() % 2]
        if kind == "ramp":
            return self.build.lanes(lanes) - self.scalar()
        if kind == "constants":
            return j.vector(self.random.randint(-9, 9) * (0.25 if type_.is_float else 1) for _ in range(lanes))
        start = self.build.lanes(lanes) + self.pick([0, 8, self.n])
        index, mask = self.place(lanes) if self.chance(0.3) else (start, None)
        return self.pick(self.inputs + self.writable).load(index, mask)

    def _value(self, type_, lanes, depth):
        def sub(count=lanes, of=type_):
            return self.value(of, count, depth - 1)

        kinds = "leaf add mul max select shuffle reduce reduce scan repeat let bits pack fma contract"
        kind, op = self.pick(kinds.split()) if depth > 0 else "leaf", self.pick(["add", "add", "min", "max"])
        width = self.pick([each for each in (1, 2, 3, 4, 8, 32) if lanes % each == 0])
        if kind in ("add", "mul", "max"):
            return {"add": j.Expr.__add__, "mul": j.Expr.__mul__, "max": j.maximum}[kind](
                sub(), sub(self.pick([1, lanes]))
            )
        if kind == "select":
            return j.select(self.mask(lanes, depth - 1), sub(), sub())
        if kind == "shuffle":
            parts = [sub(self.pick([1, *self.sizes])) for _ in range(self.pick([1, 1, 2]))]
            total, start, step = sum(part.type.lanes for part in parts), self.random.randrange(9), self.pick([1, 2, -1])
            is_even = lanes > 32 or self.chance(0.6)
            return j.Shuffle(
                parts, [(start + at * step if is_even else self.random.randrange(99)) % total for at in range(lanes)]
            )
        if kind == "reduce":
            width = self.pick([each for each in (1, 2, 3, 4, 8, 20, 32, 64) if each * lanes <= 256])
            return reduce_lanes(sub(lanes * width), op, width)
        if kind == "scan" and lanes <= 64:
            return scan_lanes(sub(), op, self.pick([lanes, width]))
        if kind == "repeat":
            return repeat_lanes(sub(lanes // width), width)
        if kind == "let":
            return self.build.let("v", sub())
        if kind == "bits":
            return bitcast(bitcast(j.convert(sub(of=j.s16), j.f32), j.u32) ^ 0x400000, j.f32)
        if kind == "pack":
            return j.Cast(j.u32, self.mask(self.pick([2, 12, 16, 32]), depth - 1)) % 101
        if kind == "fma":
            return math.fma(sub(of=j.f32), sub(of=j.f32), sub(1, j.f32))
        if kind == "contract" and lanes <= 128:
            (acc, factor), k = self.pick([(j.f32, j.f16), (j.f32, j.bf16), (j.s32, j.s8)]), self.pick([1, 3, 4])
            m, n = lanes // width, width
            if max(m, n) * k <= 256:
                return j.contract(sub(of=acc), sub(m * k, factor), sub(k * n, factor), m, n, k)
        return self._leaf(type_, lanes)

    def statement(self, depth):
        build, lanes = self.build, self.pick([1, *self.sizes, *self.sizes])
        kind = self.pick(
            ["store", "store", "store", "assign", "assign", "part", "atomic", "raw"]
            + ["for", "if", "while"] * (depth > 0)
        )
        tensor, variable = self.pick(self.writable), self.pick(self.variables)
        type_ = variable.type
        if kind == "store" or (kind == "atomic" and not tensor.type.is_int):
            index, mask = self.place(lanes)
            tensor.store(index, self.value(tensor.type, lanes, 2), mask)
        elif kind == "atomic":
            index, mask = self.place(lanes)
            self.pick([tensor.atomic_add, tensor.atomic_max])(index, self.value(tensor.type, lanes, 1), mask)
        elif kind == "assign":
            mask = self.pick([None, self.mask(type_.lanes, 1)])
            variable.store(self.scalar() % 2, self.value(type_.elem, type_.lanes, 2), mask)
        elif kind == "part":
            size, count = type_.elem.size, self.random.randint(1, min(type_.lanes, 8))
            to, source = (self.random.randrange(2 * type_.lanes - count + 1) * size for _ in range(2))
            moved, mask = j.Load(type_.x(count), variable.buffer, source), self.pick([None, self.mask(count, 0)])
            build.add(j.Store(variable.buffer, to, moved, mask=mask, fill=self.chance(0.5)))
            if fitting := [each for each in self.writable if each.type is type_.elem]:
                message = j.lanes_message(self.pick(["load", "store"]), moved.type, self.chance(0.5))
                offsets, data = build.lanes(count) * size, j.Ptr(variable.buffer, source)
                build.add(j.Send(message, fitting[0].buffer, offsets, data, mask))
        elif kind == "raw":
            size, count = tensor.type.size, min(lanes, 128)
            moved = j.Load(tensor.type.x(count), tensor.buffer, self.scalar() * size, self.pick([0, size, 2 * size]))
            build.add(j.Store(tensor.buffer, self.scalar() * size, moved, mask=self.pick([None, self.mask(count, 0)])))
        elif kind == "for":
            with build.loop(self.pick([2, self.me + 1])) as counter:
                self.counters.append(counter)
                self.block(depth - 1, 2)
                self.counters.pop()
        elif kind == "if":
            with build.guard(j.broadcast(self.mask(1, 1), lanes)):
                self.block(depth - 1, 1)
            with build.otherwise():
                self.block(depth - 1, 1)
        else:
            trips = build.registers("trips", j.s32, init=0)
            with build.loop_while(lambda: trips.value < (j.convert(tensor[0], j.s32) & 1) + 1):
                trips.value += 1
                self.block(depth - 1, 1)

    def block(self, depth, count):
        for _ in range(count):
            self.statement(depth)

    def kernel(self):
        self.block(2, 3)
        for at, (variable, out) in enumerate(zip(self.variables, self.writable)):
            lanes = variable.type.lanes
            out[PART - lanes + self.build.lanes(lanes)] = j.convert(variable[at], out.type)
        return self.build.finish()


def lane_kernel(seed):
    return Maker(seed).kernel()


def aligned(values, offset=0):
    """A copy that starts `offset` elements after a multiple of 64 bytes."""
    memory = np.zeros(values.nbytes + 128, np.uint8)
    start = -memory.ctypes.data % 64 + offset * values.itemsize
    copy = memory[start : start + values.nbytes].view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy


def results(run, kernel, seed):
    """The bits of the arrays after a run, with all NaNs made equal."""
    rng, (n, *params) = np.random.default_rng(seed), kernel.params
    arrays = []
    for param in params:
        type_, size = param.symbol.elem, param.shape[0].bits
        values = rng.standard_normal(size) * 4 if type_.is_float else rng.integers(-99, 99, size)
        stored = to_stored(values.astype(dtype_of(type_)), type_).astype(stored_dtype(type_))
        arrays.append(aligned(stored, param.align == 1))
    run(int(rng.integers(0, 64 // n.align + 1)) * n.align, *arrays)
    values = [from_stored(array, param.symbol.elem) for array, param in zip(arrays, params)]
    return [np.where(each != each, 77, each).astype(each.dtype).view(f"u{each.itemsize}") for each in values]
