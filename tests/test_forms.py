"""Forms that mean the same to jitir, but that oneDNN's text or back end could get wrong."""

from helpers import OPTIMISING, kernel

import jitir as j
from jitir.ir.walk import statements

SHARED = "for (k = 0; k < 50; k += 1) {\nuse(a * 77, a * 77)\n}"


def test_an_empty_loop_does_not_get_constant_bounds():
    """oneDNN runs such a loop once."""
    before = kernel(f"param a.s32\nn.s32 = 0\nfor (i = 0; i < n; i += 1) {{\nuse(i)\n}}\n{SHARED}")
    for each in OPTIMISING:
        loops = [stmt for stmt in statements(each(before)) if isinstance(stmt, j.For) and stmt.var.name == "i"]
        assert not any(loop.bound.is_const and not j.Ranges().trips(loop).hi for loop in loops), each.name


def test_a_vector_that_may_fail_stays_a_variable_where_its_lanes_are_picked():
    arms = "if (a > 2) {\nuse(v[1])\n} else {\nuse(v[2])\n}"
    for lets in (
        "v.s32x4 = bcast4(100) / (bcast4(a) + (1, 2, 3, 4))",
        "q.s32 = 9 / a\nv.s32x4 = bcast4(q) * (1, 2, 3, 4)",
    ):
        before = kernel(f"param a.s32 in [-9, 400]\n{lets}\n{SHARED}\n{arms}")
        for each in OPTIMISING:
            assert j.check(before, j.parse(j.to_text(each(before), "onednn"))), each.name


def test_a_store_of_data_keeps_its_fill_and_the_sign_of_its_value():
    stores = "d.f32x4(0) = d.f32x4(1), mask = bcast4(a) < bcast4(999) [FILL]\nd.u32(9) = u32(a) * 3 - u32(a) - 900"
    before = kernel(f"param a.s32 in [0, 400]\nalloc d[64]\nfill(d)\n{stores}\nuse(d)\n{SHARED}")
    for each in OPTIMISING:
        filled, unsigned = (stmt for stmt in statements(each(before)) if isinstance(stmt, j.Store))
        assert filled.fill and unsigned.value.type is j.u32, each.name
