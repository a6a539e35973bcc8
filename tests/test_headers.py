"""Each technique for headers, on a kernel where the result is measurably worse without it."""

import pytest
from helpers import CONV, ROOT, kernel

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
    assert len(stores(planned_loop(looped([load_2d(0, 16 * at) + "use(data)\n" for at in range(4)])))) == 4


@pytest.mark.parametrize(
    ("before", "most"),
    [
        (j.read(CONV), 1000),
        (j.read(ROOT / "examples" / "conv.jir", target="XeHPG"), 1953),
        (looped([block_load(at * 1000) + "use(data)\n" for at in range(6)], "XeHPG"), 1102),
        (looped([load_2d(16 * (at % 2), 8 * (at // 2)) for at in range(8)], "XeHPC"), 604),
    ],
    ids=["conv", "conv on XeHPG", "streams", "2d"],
)
def test_the_gain_is_kept(before, most):
    """Each limit is 2% above what `optimize` reaches. Lower it when the optimiser improves."""
    assert j.overhead(optimize(before)) <= most
