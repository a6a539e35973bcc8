"""propagate-shapes."""

import numpy as np
import pytest

import jitir as j
from jitir.passes import Context, propagate_shapes

DIMS = [f"{kind}({name}, {axis})" for name in "abc" for kind in ("size", "stride") for axis in range(2)]


def module(host, a="a.s32[?, ?]", b="b.s32[?, ?]"):
    """The kernel logs every size and stride, and the first element of each buffer."""
    stores = "\n".join(f"log.s32({at}) = {read}" for at, read in enumerate([*DIMS, "a.s32(0)", "b.s32(0)", "c.s32(0)"]))
    return j.parse_all(f"""jitir 1
        kernel k {{
          param {a}
          param scale.s32
          param {b}
          param c.s32[?, ?]
          param log.s32[?]
          {stores}
        }}
        host main {{
          param data.s32[999]
          param x.s32[?, ?]
          param log.s32[64]
          param n.s32 in [1, 9]
          param m.s32 in [1, 9]
          param k.s32 in [1, 9]
          {host}
        }}""")


def views(*shapes, log=0):
    """Views at different offsets, and a launch. A shape of None passes x."""
    lines = [f"view v{at}.s32 = data[{100 * at + 1}] sizes {shape}" for at, shape in enumerate(shapes) if shape]
    a, b, c = (f"v{at}" if shape else "x" for at, shape in enumerate(shapes))
    launch = f"launch k grid (1, 1, 1) args ({a}, 7, {b}, {c}, part)"
    return "\n".join([*lines, f"view part.s32 = log[{log}] sizes (16)", launch, ""])


def output(program, n):
    log = np.zeros(64, np.int32)
    j.run(program, np.arange(999, dtype=np.int32) + 2, np.ones((4, 10), np.int32)[:, :6:2], log, n, 3, 5)
    return log.tolist()


def owners(before):
    """Whose size 0, size 1, stride 0 and stride 1 each buffer reads after the pass."""
    context = Context()
    after = propagate_shapes(before, context)
    assert after.host is before.host
    assert after.kernels[0].params == before.kernels[0].params
    assert propagate_shapes(after) is after
    assert [output(after, n) for n in (1, 2, 3)] == [output(before, n) for n in (1, 2, 3)]
    names = "".join(store.value.buffer.name for store in after.kernels[0].body.stmts)
    assert names[12:] == "abc"
    assert (after is before) == (names[:12] == "aaaabbbbcccc") == (not any(each.done for each in context.remarks))
    return f"{names[:4]} {names[4:8]} {names[8:12]}"


DENSE, APART = "(n, m)", "(k + 9, 1) strides (0, 7)"
LOADED = "data.s32(0) % 4 + 1"


@pytest.mark.parametrize(
    ("host", "expected"),
    [
        (views(DENSE, DENSE, DENSE), "aaaa aaaa aaaa"),
        (views(None, APART, "(size(x, 0), size(x, 1))"), "aaaa bbbb aacc"),
        (views("(n + 1, 8)", "(1 + n, 8)", APART), "aaaa aaaa cccc"),
        (views("(n, m) strides (m + 2, 1)", DENSE, DENSE), "aaaa aaba aaba"),
        (views(DENSE, "(n, k)", APART), "aaaa abba cccc"),
        (views(DENSE, DENSE, DENSE) + views(DENSE, "(m, k) strides (2, 3)", APART, log=16), "aaaa bbbb cccc"),
        (views(DENSE, "(m, n)", APART), "aaaa bbba cccc"),
        ("rows.s32 = n * 2\n" + views("(rows, m)", "(n + n, m)", "(size(v1, 0), stride(v0, 0))"), "aaaa aaaa aaaa"),
        (f"rows.s32 = {LOADED}\n" + views("(rows, m)", "(rows, m)", APART), "aaaa aaaa cccc"),
        (views(f"(n, {LOADED})", "(n, size(v0, 1))", APART), "aaaa aaaa cccc"),
    ],
    ids=["dense", "host", "sums", "padded", "columns", "two launches", "transposed", "lets", "loaded once", "dim"],
)
def test_what_is_shared(host, expected):
    assert owners(module(host)) == expected


def test_12_values_become_4():
    before = module(views(DENSE, DENSE, DENSE))
    stores = [each.kernels[0].body.stmts[:12] for each in (before, propagate_shapes(before))]
    assert [len({store.value for store in each}) for each in stores] == [12, 4]


def test_two_loads_of_one_address_are_not_equal():
    host = views(f"({LOADED}, m)", f"({LOADED}, m)", APART).replace("view v1", "data.s32(0) = 3\nview v1")
    assert owners(module(host)) == "aaaa baaa cccc"


def test_buffers_of_different_ranks_share_nothing():
    assert (
        owners(module(views("(n, m, k)", "(size(v0, 0), size(v0, 1))", APART), a="a.s32[?, ?, ?]")) == "aaaa bbbb cccc"
    )


def test_element_types_may_differ():
    host = views(DENSE, DENSE, APART).replace("v1.s32", "v1.s16")
    assert owners(module(host, b="b.s16[?, ?]")) == "aaaa aaaa cccc"


def test_a_declared_stride_counts_and_not_the_one_passed_for_an_axis_of_size_1():
    host = views("(1, m) strides (50, 1)", "(1, m) strides (50, 1)", APART)
    assert owners(module(host, a="a.s32[?, ?] strides [scale, 1]")) == "aaaa aaba cccc"


def test_declarations_may_name_each_other():
    host = views(DENSE, DENSE, APART)
    kernel = (before := module(host)).kernels[0]
    a, scale, b, *rest = kernel.params
    a, b = (j.Param(p.symbol, shape=[j.Dim(q.symbol, 0), None]) for p, q in ((a, b), (b, a)))
    circular = j.Kernel("k", [a, scale, b, *rest], kernel.body)
    assert owners(j.Module([circular], before.host)) == "aaaa aaaa cccc"
    assert len(j.untiled_shape(a.symbol, circular)) == 2


def test_a_kernel_with_no_launch_is_left_alone():
    before, context = module(""), Context()
    assert propagate_shapes(before, context) is before
    assert propagate_shapes(before.kernels[0]) is before.kernels[0]
    assert "no host launches it" in str(context.remarks[0])


def test_a_long_chain_of_lets_and_views_needs_no_recursion():
    chain = "".join(f"view w.s32 = data[0] sizes (n)\nn.s32 = size(w, 0) + {(-1) ** at}\n" for at in range(2000))
    assert owners(module("first.s32 = n\n" + chain + views("(first, m)", DENSE, APART))) == "aaaa aaaa cccc"


@pytest.mark.parametrize("b", ["b.s32[?, ?] strides [stride(a, 0), 1]", "b.s32[?, ?] strides [stride(a, 0) + 0, ?]"])
def test_a_stride_that_is_declared_as_another_declared_one_is_not_the_one_passed(b):
    host = views(*["(1, m) strides (50, 1)"] * 3)
    before = module(host, a="a.s32[?, ?] strides [scale, 1]", b=b)
    assert owners(before) == "aaaa aaaa aaca"
    assert output(propagate_shapes(before), 1)[2:12:4] == [7, 7, 50]


def test_a_size_that_is_declared_as_a_declared_stride_is_not_the_one_passed():
    host = views("(1, m) strides (50, 1)", "(7, m)", "(50, m)")
    before = module(host, a="a.s32[?, ?] strides [scale, 1]", b="b.s32[stride(a, 0), ?]")
    assert owners(before) == "aaaa baba caba"
