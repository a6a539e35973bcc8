"""Random loop nests on small arrays, and two judges: one runs them, and one finds dependences by brute force.

For a longer run than CI's:  python tests/random_nests.py 10000
"""

import itertools
import random
import sys
from collections import Counter, defaultdict

import attrs
import numpy as np

import jitir as j
from jitir.analysis.dependences import Dependences
from jitir.ir.order import postorder
from jitir.passes import loops

SIZE, MIDDLE = 1024, 400  # Elements of an array, and where its indices start from.
TOP = 2**31 - 40


class Nest:
    """Statements that use `A` and `B`, which may be one array unless they are restrict, with SLM and barriers."""

    def __init__(self, rng):
        self.rng, self.counters, self.lets, self.names = rng, [], [], itertools.count()
        self.n, self.w, self.top = j.Var("n"), j.Var("w"), j.Var("top")
        self.a, self.b, self.out = (j.Buffer(name, 0, j.Space.GLOBAL, j.s32) for name in ("A", "B", "out"))
        self.total, self.staged = j.Buffer("total", 16), j.Buffer("staged", 16)
        self.slm = j.Buffer("slm", 64, j.Space.SLM)
        self.threads, self.restrict = rng.choice((1, 1, 1, 1, 2)), rng.random() < 0.7
        self.arrays, self.variety = [self.a, self.b], rng.choice((18, 30, 100))  # The more, the plainer.
        self.habit = [rng.choice((self.w, self.w, 8, 16, 1)), 1, rng.choice((1, 0, 64))]
        kind = rng.choice((self.perfect, self.perfect, self.perfect, self.twins, self.twins, self.loop, self.stream))
        zeros = [j.Store(buffer, 0, 0, j.s32.x(4)) for buffer in (self.total, self.staged)][: rng.choice((1, 2, 2))]
        self.has_zeros = len(zeros) == 2
        result = j.Store(self.out, j.thread_id(0) * 16, j.Load(j.s32.x(4), self.total))
        body = [
            *map(j.Alloc, (self.total, self.staged, self.slm)),
            *zeros,
            *(kind if self.threads == 1 else self.tiled)(),
        ]
        params = [j.Param(self.n, rng.choice(((0, 6), (0, 6), None))), j.Param(self.w, (1, 9)), j.Param(self.top)]
        params += [j.Param(each, restrict=self.restrict) for each in (self.a, self.b, self.out)]
        self.kernel = j.Kernel("nest", params, [*body, result], threads=(self.threads, 1, 1))

    def chance(self, odds):
        return self.rng.randrange(odds) == 0

    def bounds(self):
        pick, outer = self.rng.choice, self.counters[-1] if self.counters else self.n
        if self.chance(15):
            return self.top, self.top + pick((self.n, 5)), pick((1, 2)), j.s32
        bound = pick((self.n, self.w, self.w, self.w - 1, 3, 4, 6, 11 if not self.counters else 2))
        init = pick((0, 0, 0, 1, -1))
        if self.chance(10):
            init, bound = pick(((outer, bound), (init, outer + 1), (init, self.load(self.a) & 3)))
        type_ = pick((j.s64, j.u32, j.u8, j.s16)) if self.chance(8) and isinstance(init, int) and init >= 0 else j.s32
        return init, bound, pick((1, 1, 1, 1, 2, 3, self.w % 2 + 1)), type_

    def loop(self, bounds=None, body=None):
        *operands, type_ = bounds or self.bounds()
        var, known = j.Var(f"i{next(self.names)}", type_), (len(self.lets), len(self.arrays))
        counter = var if type_ is j.s32 else j.Cast(j.s32, var)
        self.counters.append(counter - self.top if operands[0] is self.top else counter)
        stmts = (body or self.block)()
        del self.counters[-1], self.lets[known[0] :], self.arrays[known[1] :]
        return [j.For(var, *operands, stmts)]

    def perfect(self):
        def inside():
            let = self.let(self.index()) if self.chance(4) else []
            return let + (self.perfect if len(self.counters) < 2 and self.chance(5) else self.loop)()

        return self.loop(body=inside)

    def twins(self):
        if not self.counters and self.chance(4):
            return self.loop(body=self.twins)
        bounds = self.bounds()
        return self.loop(bounds) + (self.let(self.index()) if self.chance(5) else []) + self.loop(bounds)

    def stream(self):
        return self.loop(
            body=lambda: self.send("load") + self.block() + self.accumulate(j.Load(j.s32.x(4), self.staged))
        )

    def tiled(self):
        """Two threads trade data through SLM."""
        mine, barrier = j.thread_id(0), lambda: [] if self.chance(8) else [j.Call("barrier")]

        def body():
            at = mine * 4 + (self.counters[-1] % 2 * 8 if self.chance(6) else 0)
            mask = self.counters[-1] + mine < 3 if self.chance(6) else None
            fill = [j.Store(self.slm, at, self.load(self.a, mine), mask=mask), *barrier()]
            use = self.accumulate(j.Load(j.s32, self.slm, 4 - mine * 4))
            if self.chance(2):
                use += self.send("load", mine) + self.accumulate(j.Load(j.s32.x(4), self.staged))
            write = [j.Store(self.rng.choice(self.arrays), self.offset(mine * 200), mine)] if self.chance(4) else []
            return fill + use + write + barrier()

        before = [j.Store(self.a, (MIDDLE + 1 - mine) * 4, 77)] if self.chance(4) else []
        return before + (self.loop(body=lambda: self.loop(body=body)) if self.chance(4) else self.loop(body=body))

    def let(self, value):
        self.lets.append(j.Var(f"x{next(self.names)}", value.type))
        return [j.Let(self.lets[-1], value)]

    def index(self):
        pick, value = self.rng.choice, j.Imm(self.rng.choice((0, 0, 0, 0, 1, -1, 2, -3)))
        habit = self.habit[1:] if len(self.counters) == 1 else self.habit
        for counter, usual in zip(self.counters, habit):
            counter = counter + pick((1, -1)) if self.chance(6) else counter
            counter = pick((counter / 2, counter % 3, counter * counter % 7)) if self.chance(20) else counter
            value += counter * (pick((0, 1, -1, 2, 4, self.w, -self.w)) if self.chance(6) else usual)
        return value + pick(self.lets) % 8 if self.lets and self.chance(4) else value

    def offset(self, extra=0):
        offset = (self.index() + extra + MIDDLE) * 4 + (2 if self.chance(30) else 0)
        if self.counters and self.chance(25):  # Every second trip wraps back to the same place.
            offset = offset - offset % 4 if self.chance(2) else j.Imm(MIDDLE * 4)
            return offset + (self.counters[-1] / 2 * 2 if self.chance(2) else self.counters[-1] * 2) * -(2**31)
        return j.Cast(j.s64, offset) if self.chance(10) else offset

    def load(self, array=None, extra=0):
        return j.Load(j.s32, self.rng.choice(self.arrays) if array is None else array, self.offset(extra))

    def mask(self, lanes, extra=0):
        pick, mask = self.rng.choice, None
        for _ in range(pick((1, 2, 2))):
            at = j.vector(range(lanes)) + self.index() + extra if lanes > 1 and self.chance(2) else self.index() + extra
            limit = pick((self.n, self.w * 3, 9, 20, self.top))
            unsigned = j.Cast(j.u32.x(at.type.lanes), at) < j.Cast(j.u32, j.Imm(0) + limit)
            test = pick((at >= 0, at > 1, at < limit, at <= limit, unsigned, at + self.top < self.top + 9, at.ne(2)))
            mask = test if mask is None else mask | test if self.chance(10) else mask & test
        return mask

    def send(self, op, extra=0):
        offsets = self.offset(extra) + j.vector(range(0, 16, 4)) * self.rng.choice((1, 1, 2))
        message = j.lanes_message(op, j.s32.x(4), fills=not (self.has_zeros and self.chance(4)))
        mask = None if self.chance(3) else self.mask(4, extra)
        data = self.staged if op == "load" else self.total
        return [j.Send(message, self.rng.choice(self.arrays), offsets, data, mask)]

    def accumulate(self, value):
        return [j.Store(self.total, 0, j.Load(j.s32.x(4), self.total) * 3 + value)]

    def block(self):
        return [stmt for _ in range(self.rng.choice((1, 1, 1, 1, 2, 3))) for stmt in self.statement()]

    def statement(self):
        kind, salt = self.rng.randrange(self.variety), sum(self.counters, j.Imm(1))
        if kind == 0:
            return self.let(self.load() if self.chance(2) else self.index())
        if kind in (1, 2):
            return self.accumulate(self.load())
        if kind in (3, 4):
            return self.send(self.rng.choice(("store", "store", "atomic_add")))
        if kind == 5:
            return self.send("load") + self.accumulate(j.Load(j.s32.x(4), self.staged))
        if kind == 6:
            own = j.Buffer("own", 4)
            return [
                j.Alloc(own),
                j.Store(own, 0, self.load()),
                j.Store(self.b, self.offset(), j.Load(j.s32, own) + salt),
            ]
        if kind == 7 and len(self.counters) < 3:
            return self.loop()
        if kind == 8:
            return [j.If(self.mask(1), self.accumulate(salt), self.send("store") if self.chance(2) else [])]
        if kind == 9:
            self.arrays.append(j.Buffer("part", 0, j.Space.GLOBAL, j.s32))
            start = self.counters[-1] & 3 if self.chance(2) else self.counters[-1] + 1
            return [j.View(self.arrays[-1], self.rng.choice(self.arrays[:2]), start, [SIZE - 32])]
        if kind == 10:
            left = j.Buffer("left", 4)
            body = [j.Store(left, 0, j.Load(j.s32, left) - 1), j.Store(self.a, self.offset(), self.load() + salt)]
            return [j.Alloc(left), j.Store(left, 0, 2), j.While(j.Load(j.s32, left) > self.load(self.a) % 2, body)]
        if kind == 12:  # Every second trip wraps back to the same place.
            last = self.counters[-1]
            return [j.Store(self.a, last * -(2**31) + MIDDLE * 4, salt, mask=(last % 2).eq(0))]
        if kind == 11:
            return [j.Call("report", [salt])]
        value = self.load() * 3 + salt + (self.rng.choice(self.lets) if self.lets else 0)
        value = j.broadcast(value, 2) if self.chance(10) else value
        mask = self.mask(value.type.lanes) if self.chance(3) else None
        return [j.Store(self.rng.choice(self.arrays), self.offset(), value, mask=mask)]

    def inputs(self):
        pick = self.rng.choice
        scalars = {"n": pick((0, 1, 2, 3, 5, 6, 6)), "w": pick((1, 2, 3, 4, 7, 9)), "top": pick((TOP, TOP + 30, -5, 6))}
        return scalars, None if self.restrict else pick((None, 0, 1, 2, 5))


class DeepNest(Nest):
    """Five short loops around one statement, so that the analysis gives the inner ones distances of both signs."""

    def perfect(self):
        if len(self.counters) == 5:
            return [j.Store(self.a, self.offset(), self.load(self.a) + 1)]
        outer = self.counters[-1] if self.counters else 1
        return self.loop((0, self.rng.choice((2, 2, 3, outer + 1, self.w % 2 + 1)), 1, j.s32), self.perfect)

    def index(self):
        terms = (counter * self.rng.choice((0, 0, 1, -1, 2, 5, self.w)) for counter in self.counters)
        return sum(terms, j.Imm(self.rng.choice((0, 1))))

    twins = stream = perfect


def run(kernel, scalars, shift):
    """The arrays and the events. With a shift, B starts that many elements into A."""
    memory = np.random.default_rng(0).integers(0, 1000, 2 * SIZE + 8).astype(np.int32)
    start = SIZE if shift is None else shift
    events = j.run(kernel, A=memory[:SIZE], B=memory[start:][:SIZE], out=memory[-8:], **scalars)
    return memory.tolist(), [event[:2] for event in events]


def outcomes(nest, count=2):
    """Inputs on which the nest has no error, each with its result."""
    found = []
    for inputs in (nest.inputs() for _ in range(count)):
        try:
            found.append((inputs, run(nest.kernel, *inputs)))
        except j.RunError:
            continue
    return found


def random_options(each, rng):
    choices = {
        "tile": (1, 2, 3, 4),
        "first": (0, 1, 2),
        "last": (0, 1, 3),
        "factor": (2, 3, 4),
        "stages": (1, 2, 2, 3, 4),
    }
    choices |= {"buffers": ("registers",) * 3 + ("slm",), "prefetch": (0, 0, 0, 1, 2)}
    return {key: rng.choice(values) for key, values in choices.items() if key in each.options}


def try_pass(each, nest, expected, tally):
    """Asks for it on every loop, or on one if it reorders nothing. What it accepts must give the same results."""
    found = [stmt for stmt in j.statements(nest.kernel) if isinstance(stmt, j.For)]
    for loop in found if each.equivalence == "results" else [nest.rng.choice(found)]:
        options = random_options(each, nest.rng)
        if "buffers" in options:
            options["buffers"] = nest.rng.choice(("registers", "slm")) if nest.threads > 1 else "registers"
        try:
            after = each(nest.kernel, loop=loop.var, **options)
        except loops.TransformError as error:
            tally[each.name, "conflict" if error.dependence else "unsuitable"] += 1
            continue
        j.verify(after)
        tally[each.name, "accepted"] += bool(expected) and after is not nest.kernel
        for inputs, outcome in expected:
            try:
                is_same = run(after, *inputs) == outcome
            except j.RunError as error:
                raise AssertionError(
                    f"{error}\n{each.name} {loop.var} {options} {inputs}\n{nest.kernel}\n{after}"
                ) from None
            assert is_same, f"{each.name} {loop.var} {options} {inputs}\n{nest.kernel}\n{after}"


def accesses(stmt):
    """(is a write, buffer, the first byte of each lane, mask), read off the statement without jitir's effects."""
    lanes = lambda offset, type_: offset + j.vector(range(0, 4 * type_.lanes, 4))  # noqa: E731
    found = [(False, e.buffer, lanes(e.offset, e.type), None) for e in postorder(stmt.exprs) if isinstance(e, j.Load)]
    if isinstance(stmt, j.Store):
        found.append((True, stmt.buffer, lanes(stmt.offset, stmt.type), stmt.mask))
    if isinstance(stmt, j.Send):
        op = stmt.message.op
        found.append((op == "load", stmt.data, lanes(j.Imm(0), stmt.message.type), stmt.mask))
        sides = {"load": [False], "store": [True]}.get(op, [False, True])
        found += [(is_write, stmt.memory, stmt.address, stmt.mask) for is_write in sides]
    return found


def traced(kernel):
    """A kernel that reports each trip, alloc and access, and the list of the things that it reports by number."""
    things = []

    def note(thing, *values):
        things.append(thing)
        return j.Call("note", [len(things) - 1, *values])

    def notes(stmt):
        for is_write, buffer, offsets, mask in accesses(stmt):
            base = j.Cast(j.s64, j.Cast(j.u64, buffer)) if buffer.space is j.Space.GLOBAL else 0
            enabled = j.broadcast(j.Imm(1) if mask is None else j.select(mask, 1, 0), offsets.type.lanes)
            yield note(("access", stmt, is_write, buffer), offsets + base, enabled)

    def block(body):
        for stmt in body.stmts:
            yield from notes(stmt)
            if isinstance(stmt, j.For | j.While):
                again = list(notes(stmt)) if isinstance(stmt, j.While) else []
                yield note(("enter", stmt))
                yield attrs.evolve(stmt, body=[note(("trip", stmt)), *block(stmt.body), *again])
            else:
                yield stmt.with_blocks([j.Seq(block(inner)) for inner in stmt.blocks])
            if isinstance(stmt, j.Alloc):
                yield note(("alloc", stmt.buffer))

    return kernel.with_body(j.Seq(block(kernel.body))), things


def true_dependences(kernel, inputs):
    """Each (source, sink, kind, distances) that one run has. Statements are given by their `id`."""
    around = {}

    def walk(body, outer):
        for stmt in body.stmts:
            around[id(stmt)] = outer
            for inner in stmt.blocks:
                walk(inner, [*outer, id(stmt)] if isinstance(stmt, j.For | j.While) else outer)

    walk(kernel.body, [])
    program, things = traced(kernel)
    trips, allocs, history, found = {}, Counter(), defaultdict(set), set()
    for _, ((number,), *values) in (event for event in run(program, *inputs)[1] if event[0].startswith("note")):
        what, subject, *details = things[number]
        if what == "alloc":
            allocs[subject] += 1
        elif what != "access":
            trips[id(subject)] = 0 if what == "enter" else trips[id(subject)] + 1
        else:
            is_write, buffer = details
            now = id(subject), is_write, tuple((loop, trips[loop]) for loop in around[id(subject)])
            memory = "global" if buffer.space is j.Space.GLOBAL else (buffer, allocs[buffer])
            cells = {(memory, at + byte) for at, enabled in zip(*values) if enabled for byte in range(4)}
            for source, wrote, then in set().union(*(history[cell] for cell in cells)):
                distances = tuple(new - old for (a, old), (b, new) in zip(then, now[2]) if a == b)
                if (wrote or is_write) and (source != now[0] or any(distances)):
                    found.add(
                        (source, now[0], "output" if wrote and is_write else "flow" if wrote else "anti", distances)
                    )
            for cell in cells:
                history[cell].add(now)
    return found


def try_analysis(nest, expected, tally):
    if nest.threads > 1 or not expected:
        return
    reported = defaultdict(list)
    for each in Dependences(nest.kernel):
        reported[id(each.source), id(each.sink), each.kind].append(each.distances)
    for inputs, _ in expected[:2]:
        for *key, distances in true_dependences(nest.kernel, inputs):
            tally["dependences", "confirmed"] += 1
            is_known = any(
                all(r.holds(d) for r, d in zip(ranges, distances, strict=True)) for ranges in reported[tuple(key)]
            )
            pair = [stmt for at in key[:2] for stmt in j.statements(nest.kernel) if id(stmt) == at]
            assert is_known, f"missed {key[2]} at {distances} with {inputs}\n{pair}\n{nest.kernel}"


def main(count, first=0):
    tally = Counter()
    for seed in range(first, first + count):
        nest = Nest(random.Random(seed))
        expected = outcomes(nest)
        tally["nests", "ran" if expected else "had errors"] += 1
        try:
            try_analysis(nest, expected, tally)
            for each in loops.PASSES:
                try_pass(each, nest, expected, tally)
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    for (subject, outcome), number in sorted(tally.items()):
        print(f"{subject:18} {outcome:11} {number}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
