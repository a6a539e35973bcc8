"""Each technique for headers, on a kernel where the result is measurably worse without it."""

import pytest
from helpers import CONV, ROOT, kernel
from hypothesis import given, strategies as st

import jitir as j
from jitir.ir.expr import buffer_of
from jitir.passes import optimize


def looped(sends, target="Xe2", after="use(data)"):
    head = f"target {target}\nparam p.ptr\nparam y.s32 in [0, 99]\nalloc data[256]\n"
    return kernel(f"{head}for (i = 0; i < 97; i += 1) {{\n{''.join(sends)}{after}\n}}")


def block_load(offset):
    return f"alloc h[64]\nh.u64(0) = u64(p) + (y * 8192 + i * 64 + {offset})\nload.owordx4(p, h, data, (nil))\n"


def load_2d(x, y):
    fields = (
        f"h.s32(2) = 255\nh.s32(3) = 99\nh.s32(4) = 255\nh.s32(5) = i * 16 + {x}\nh.s32(6) = y + {y}\nh.s32(7) = 3871"
    )
    return f"alloc h[64]\nh.u64(0) = u64(p)\n{fields}\nload_2d.u16.1x16x16(p, h, data, (nil))\n"


def planned_loop(before):
    after = optimize(before, growth=1)
    assert j.check(before, after, count=3)
    return next(stmt for stmt in after.body.stmts if isinstance(stmt, j.For)).body.stmts


def stores(stmts):
    return [stmt for stmt in stmts if isinstance(stmt, j.Store)]


@pytest.mark.parametrize("after", ["use(data)", ""])
@pytest.mark.parametrize(
    "sends", [[block_load(at * 1000) for at in range(5)], [load_2d(0, at * 16) for at in range(4)]], ids=["block", "2d"]
)
def test_no_header_is_stored_to_right_after_the_send_that_reads_it(sends, after):
    body, last = planned_loop(looped(sends, after=after)), None
    for stmt in body * 2:
        if isinstance(stmt, j.Store):
            assert stmt.buffer is not last or j.Alloc(last) in body
        elif isinstance(stmt, j.Send | j.Call):
            last = buffer_of(stmt.address) if isinstance(stmt, j.Send) else None
    assert stores(body)


def test_one_vector_add_steps_two_headers():
    (store,) = stores(planned_loop(looped([block_load(0), block_load(4096)])))
    assert store.type.lanes > 1


def test_2d_sends_store_only_the_field_that_changes():
    (store,) = stores(planned_loop(looped([load_2d(0, 0)])))
    assert (store.offset.bits, store.type) == (20, j.s32)


def test_one_instruction_steps_two_2d_headers():
    assert len(stores(planned_loop(looped([load_2d(0, 16 * at) + "use(data)\n" for at in range(4)])))) == 2


def test_sends_that_lie_apart_share_a_bundle():
    offsets = [start + offset for start in (0, 1000) for offset in (0, 256, 384)]
    assert len(stores(planned_loop(looped([block_load(offset) + "use(data)\n" for offset in offsets])))) == 3


def test_a_2d_header_starts_from_that_of_other_sends():
    sends = load_2d(0, 0).replace("load_2d", "prefetch_2d").replace("data", "(nil)") + "f()\n" + load_2d(0, 8)
    after = optimize(kernel(f"param p.ptr\nparam i.s32\nparam y.s32\nalloc data[256]\n{sends}"))
    assert [type(stmt) for stmt in after.body.stmts[-4:]] == [j.Alloc, j.Store, j.Store, j.Send]


def random_sends(pick):
    """Runs of like sends at repeating distances, in loops and guards, as the techniques for headers look for them."""

    def run(counters):
        moved = " + ".join(f"{name} * {pick([64, 16, 0, -8, 4096])}" for name in counters) or "0"
        kind, op, lines = pick(["2d", "2d", "block", "block", "slm", "lanes"]), pick(["load", "load", "prefetch"]), []
        steps, start = [pick([0, 16, 32, -8, 256, 70000]) for _ in range(pick([1, 2, 3]))], pick([0, -1, 64])
        field, data = pick([0, 5, 6, 6]), "data" if op == "load" else "(nil)"
        for at in range(pick([1, 2, 4, 5, 8, 12])):
            start += steps[at % len(steps)]
            offset, mask = f"y * 8 + {moved} + {start}", pick(["(nil)"] * 5 + ["y < 50", "false"])
            if kind == "2d":
                values = {2: 255, 3: 99, 4: 255, 5: at % 2 * steps[0], 6: "y - 1", 7: 3871} | {field: offset}
                stored = [f"h.s32({index}) = {value}" for index, value in values.items() if index]
                lines += [
                    f"h.u64(0) = u64(p) + ({values.get(0, 0)})",
                    *stored,
                    f"{op}_2d.u16.1x8x16(p, h, {data}, {mask})",
                ]
                lines.insert(-8, "alloc h[64]")
            elif kind == "lanes":
                lanes = f"bcast8(u64(p) + ({offset})) + (0, 4, 8, 12, 4096, 4100, 900000, 900004)"
                lines += ["alloc h[64]", f"h.u64x8(0) = {lanes}", f"{op}.dwordx8(p, h, {data}, (nil))"]
            elif kind == "slm":
                lines += ["alloc h[64]", f"h.s32(0) = {offset}", f"load.owordx4(slm, h, data, {mask})"]
            else:
                lines += ["alloc h[64]", f"h.u64(0) = u64(p) + ({offset})", f"{op}.owordx4(p, h, {data}, {mask})"]
            lines += ["use(data)"] * pick([0, 0, 1])
        return lines

    def block(counters, depth):
        lines = []
        for _ in range(pick([1, 2, 3])):
            kind, name = pick(["run", "run", "for", "for", "if"]) if depth else "run", f"i{depth}"
            if kind == "for":
                head = f"for ({name} = 0; {name} < {pick([3, 7, 'y % 3'])}; {name} += {pick([1, 2])}) {{"
                lines += [head, *block([*counters, name], depth - 1), "}"]
            else:
                lines += run(counters) if kind == "run" else ["if (y < 70) {", *block(counters, depth - 1), "}"]
        return lines

    target = f"target {pick(['Xe2', 'XeHPC', 'XeHPG'])} regs={pick([128, 128, 27, 30, 36])} backend=onednn simd=16"
    head = [target, "param p.ptr", "param y.s32 in [0, 99]", "alloc slm[256]", "alloc data[256]"]
    return kernel("\n".join(head + block([], 2)))


@given(st.data())
def test_the_techniques_keep_events_and_budget(data):
    before = random_sends(lambda choices: data.draw(st.sampled_from(choices)))
    after = optimize(before, growth=data.draw(st.sampled_from([1, 2])))
    assert j.check(before, after, count=3)
    assert j.peak_bytes(after) <= max(before.target.budget, j.peak_bytes(before))


@pytest.mark.parametrize(
    ("before", "most"),
    [
        (j.read(CONV), 1000),
        (j.read(ROOT / "examples" / "conv.jir", target="XeHPG"), 1948),
        (looped([block_load(at * 1000) + "use(data)\n" for at in range(6)], "XeHPG"), 1102),
        (looped([load_2d(16 * (at % 2), 8 * (at // 2)) for at in range(8)], "XeHPC"), 491),
    ],
    ids=["conv", "conv on XeHPG", "streams", "2d"],
)
def test_the_gain_is_kept(before, most):
    """Each limit is 2% above what `optimize` reaches. Lower it when the optimiser improves."""
    assert j.overhead(optimize(before)) <= most
