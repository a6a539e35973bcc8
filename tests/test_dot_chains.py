"""A long chain of dots is emitted as a loop."""

import numpy as np
import pytest
from helpers import kernel
from runners import BACKENDS, runner

import jitir as j
from jitir.passes import lower_contracts

PARAMS = "param A.ptr\nparam B.ptr\nparam n.s32 in [0, 9]\nthreads 2, 1, 1\n"


def contraction(elem, m, n, k, layout="flat", acc=None, a=None, b=None):
    acc = acc or f"bcast{m * n}({'1.5' if elem == 'bf16' else 'n'})"
    a, b = a or f"B[n * 2].{elem}x{m * k}", b or f"B[600].{elem}x{k * n}"
    return f"@contract[{m}, {n}, {k}, {layout}]({acc}, {a}, {b})"


def stored(value, type_="s32x4"):
    return f"A.{type_}(thread_id(0)) = {value}\n"


BODIES = {
    "row": stored(contraction("bf16", 1, 8, 40), "f32x8"),
    "column": stored(contraction("bf16", 4, 1, 36, "packed", a="B[2].bf16x144<6>"), "f32x4"),
    "computed": "v.s8x72 = B.s8x72(n)\nbarrier()\n"
    + stored(contraction("s8", 1, 4, 72, a="v", b="s8x288(B.s8x288(1) + n)")),
    "nested": stored(contraction("u8", 1, 4, 80, "packed", acc=contraction("s8", 4, 1, 72))),
    "operand": f"$1 := {contraction('s8', 1, 4, 72)}\n"
    + stored("$1 + " + contraction("s8", 1, 4, 72, a=f"s8x72(shuffle($1; {', '.join('0123' * 18)}))")),
    "updated": stored("bcast4(n)")
    + f"for (i = 0; i < 3; i += 1) {{\n{stored(contraction('u8', 1, 4, 72, acc='A.s32x4(thread_id(0))'))}}}\n",
}


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_loops_give_the_bits_of_the_contractions(backend):
    source = np.frombuffer(np.random.default_rng(0).bytes(4096), np.uint8) & 0xBF  # No NaNs.
    for name, body in BODIES.items():
        plain, (expected, got) = kernel(PARAMS + body), np.zeros((2, 16), np.uint32)
        lowered = lower_contracts(plain)
        assert j.emit(lowered, "opencl").count("for (s64 group") == body.count("@contract"), name
        j.run(plain, expected, source, 3)
        runner(lowered, backend)(got, source, 3)
        assert got.tolist() == expected.tolist(), name


def test_the_source_does_not_grow_with_k():
    short, long = (lower_contracts(kernel(PARAMS + stored(contraction("s8", 1, 4, k)))) for k in (128, 1024))
    assert j.emit(short).count("\n") == j.emit(long).count("\n")


def test_a_chain_whose_lanes_do_not_move_evenly_is_left_as_it_is():
    out, source = (j.Buffer(name, space=j.Space.GLOBAL) for name in "AB")
    terms, total = j.Load(j.s8.x(128), source), j.broadcast(0, 4)
    for first in [*range(0, 40, 4), *range(41, 81, 4)]:
        total = j.dot(total, j.Shuffle([terms], range(first, first + 16)), j.Shuffle([terms], range(16)))
    assert "for (s64 group" not in j.emit(j.Kernel("k", [out, source], [j.Store(out, 0, total)]))
