"""Inputs that once gave a wrong result, lost data or a raw error, each with its right value."""

import math
import threading
from types import SimpleNamespace

import attrs
import numpy as np
import pytest
from helpers import kernel
from runners import BACKENDS, EVERYWHERE, require, runner

import jitir as j
from jitir.backends.runtime import cuda, opencl, passing
from jitir.interp.arguments import Signature
from jitir.passes import optimize

FILL = "param m.s32[2, 2]\nfor (i = 0; i < 4; i += 1) {\nm.s32(i / 2 * stride(m, 0) + i % 2) = 7\n}"


def test_only_the_elements_of_a_view_are_copied_back():
    matrix, signature = np.zeros((2, 4), np.int32), Signature(kernel(FILL))
    (transfer,), _ = passing.transfers(signature, signature.bind([matrix[:, :2]])[0])
    matrix[:, 2:] = 5  # Another thread writes between the two copies.
    transfer.fetch(lambda into: into.view(np.int32).fill(7))
    assert matrix.tolist() == [[7, 7, 5, 5]] * 2


@pytest.mark.parametrize("backend", BACKENDS)
def test_two_threads_fill_the_halves_of_one_array(backend):
    fill, matrix = runner(kernel(FILL), backend), np.zeros((2, 4), np.int32)
    threads = [threading.Thread(target=fill, args=[half]) for half in (matrix[:, :2], matrix[:, 2:])]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert (matrix == 7).all()


@pytest.mark.parametrize("backend", ["interpreter", "c"])
def test_an_index_does_not_wrap_on_its_way_to_bytes(backend):
    array = np.zeros(2**30 + 1, np.float32)  # Its pages are not touched.
    runner(kernel("param a.f32[?] strides [1]\nparam i.s32\na.f32(i) = 1.0"), backend)(array, 2**30)
    assert (array[0], array[-1]) == (0, 1)


@pytest.mark.parametrize("backend", ["interpreter", "c"])
def test_an_axis_may_be_longer_than_32_bits(backend):
    with j.Builder("last") as build:
        size = build.scalar("size", j.s64, range=(1, 2**40))
        build.buffer("a", j.u8, [size])[size - 1] = 9
    array = np.zeros(3_270_680_000, np.uint8)
    runner(build.finish(), backend)(array)
    assert array[-1] == 9
    with pytest.raises(j.UsageError, match="declare it as an s64 parameter"):
        j.run(kernel("param a.u8[?]\nuse(size(a, 0))"), array)


def test_a_changed_header_is_compiled_again(tmp_path):
    require("c")

    def code(site):
        site.define(f'#include "{tmp_path}/answer.h"')
        return f"*{site.pointer(0, j.s32)} = ANSWER;"

    j.register(j.Intrinsic("answer", code=code))
    for answer in (1, 2):
        (tmp_path / "answer.h").write_text(f"#define ANSWER {answer}\n")
        j.compile(kernel("param a.s32[1]\nanswer(a)"))(array := np.zeros(1, np.int32))
        assert array[0] == answer


@pytest.mark.parametrize("backend", EVERYWHERE)
@pytest.mark.parametrize("type_", ["f32", "f64"])
def test_negative_zero_is_the_smaller(backend, type_):
    a, b = (f"a.{type_}x2({at})" for at in (0, 1))
    text = f"param a.{type_}[8]\na.{type_}x2(2) = min({a}, {b})\na.{type_}x2(3) = max({a}, {b})"
    runner(kernel(text), backend)(array := np.array([0.0, -0.0, -0.0, 0.0, 1, 1, 1, 1], f"float{type_[1:]}"))
    assert np.signbit(array[4:]).tolist() == [True, True, False, False] and not array.any()


@pytest.mark.parametrize("backend", EVERYWHERE)
def test_a_loop_counts_down_as_range_does(backend):
    with j.Builder("count") as build:
        step, seen = build.scalar("step"), build.buffer("seen", j.s32, [100])
        with build.loop(88, -1, step) as i:
            seen[i] = 1
        with build.loop(99, 94, -2) as i:
            seen[i] = 1
    run = runner(build.finish(), backend)
    for by in (-8, -89, 3):
        run(by, array := np.zeros(100, np.int32))
        assert set(np.flatnonzero(array)) == {*range(88, -1, by), 99, 97, 95}


def test_python_floats_keep_their_digits_beside_an_f64():
    with j.Builder("scale") as build:
        x, out = build.scalar("x", j.f64), build.buffer("out", j.f64, [4])
        out[0] = j.select(x > 0, 0.1, 0.2) * x
        out[1] = j.select(x < 0, 0.1, 0.2)
        out[build.lanes(2) + 2] = x * j.vector([0.3, 0.7])
    j.run(build.finish(), 1.0, array := np.zeros(4))
    assert array.tolist() == [0.1, 0.2, 0.3, 0.7]


def test_floor_division_of_floats_and_a_varying_lane_are_refused_clearly():
    with pytest.raises(j.IRTypeError, match="// takes integers"):
        j.Var("x", j.f32) // 2
    with pytest.raises(j.IRTypeError, match="needs a constant"):
        j.lane(j.Var("v", j.s32.x(4)), j.Var("i"))


def test_a_mutator_may_keep_state_for_each_scope():
    class KnowsItsGuard(j.Mutator):
        guard = None

        def visit_if(self, branch):
            outer, self.guard = self.guard, branch.cond
            then, self.guard = self.mutate(branch.then), outer
            return attrs.evolve(branch, then=then)

        def visit_binary(self, node):
            return j.Imm(True) if node is self.guard else self.generic_visit(node)

    before = kernel("param x.s32\nif (x < 1) {\nuse(x < 1)\n}\nuse(x < 1)")
    assert repr(KnowsItsGuard().mutate(before).body) == "if ((x < 1)) {\n  use(true)\n}\nuse((x < 1))"


@pytest.mark.parametrize("base", [j.Visitor, j.Mutator])
def test_an_override_that_does_not_descend_is_obeyed_at_any_depth(base):
    class Stops(base):
        seen = 0

        def visit_binary(self, node):
            self.seen += 1
            return node if node.op is j.Op.MUL else self.generic_visit(node)

    value = j.Var("x")
    for level in range(40_001):
        value = value * 3 if level == 20_000 else value + 1
    walker = Stops()
    (walker.visit if base is j.Visitor else walker.mutate)(value)
    assert walker.seen == 20_001


def test_declarations_are_walked():
    before = kernel("param n.s32\nparam m.s32\nparam a.f32[n]\ngrid m, 1, 1")
    n, m = before.scalars
    after = j.substitute(before, {n: 4, m: 2})
    assert j.free_vars(before) == [n, m] and (after.params[2].shape[0].value, after.grid[0].value) == (4, 2)


def test_a_subclass_of_a_statement_is_refused_by_name():
    @attrs.frozen
    class Noted(j.Call):
        note: str = ""

    program = j.Kernel("k", [], [Noted("use", note="kept")])
    for action in (j.verify, j.passes.cse, j.Mutator().mutate):
        with pytest.raises(j.VerifyError, match="Noted"):
            action(program)


def in_loops(program):
    return repr(j.Seq([stmt for stmt in program.body.stmts if isinstance(stmt, j.For)]))


def test_a_function_stays_outside_a_loop():
    j.register(j.Function("isqrt", lambda *_: j.s32, lambda values, *_: math.isqrt(values[0][0])))
    before = kernel("param n.s32\nr.s32 = @isqrt(n)\nfor (i = 0; i < 1000; i += 1) {\nuse(r + i * 1)\n}")
    assert all("isqrt" not in in_loops(optimize(before, passes)) for passes in ("default", "licm", "cse"))


@pytest.mark.parametrize("passes", ["licm,cse", "default"])
def test_invariant_float_arithmetic_is_done_once(passes):
    before = kernel("param a.f32\nparam b.f32\nfor (i = 0; i < 1000; i += 1) {\nf(a / b)\ng(a / b)\n}")
    after = optimize(before, passes)
    assert repr(after.body).count("(a / b)") == 1 and "/" not in in_loops(after) and j.check(before, after, count=2)


def test_limits_of_a_back_end_are_named_before_a_launch():
    with pytest.raises(j.EmitError, match="up to 1024 threads"):
        j.emit(kernel("threads 2048, 1, 1"), "cuda")
    require("c")
    with pytest.raises(j.EmitError, match="pass a long vector as an array"):
        j.compile(kernel("param v.s32x1024"))
    require("nvrtc")
    with pytest.raises(j.UsageError, match="cannot compile for sm_35; it has"):
        cuda.compile_cubin("", "sm_35")


def test_the_context_of_the_opencl_queue_is_kept():
    require("opencl")
    assert opencl.open_queue().context in opencl._CONTEXTS


@pytest.mark.parametrize(
    ("line", "needs"),
    [
        ("A.f32(0) = -A.f32(1)", None),
        ("A.f32(0) = A.f32(0) / 2.0", "denormals"),
        ("alloc d[4]\natomic_add.lanes.f32x1(A, 0, d, (nil))", "denormals"),
        ("A.f32(0) = A.f32(0) / 3.0", "divisions"),
    ],
)
def test_an_inexact_device_is_refused_only_where_bits_would_differ(line, needs):
    flags, program = pytest.importorskip("pyopencl").device_fp_config, kernel(f"param A.f32[2]\n{line}")
    for config, is_refused in ((0, needs is not None), (flags.DENORM, needs == "divisions")):
        device = SimpleNamespace(name="device", single_fp_config=config)
        assert opencl.float_options(program, device, exact=False) == []
        if is_refused:
            with pytest.raises(j.EmitError, match="exact=False"):
                opencl.float_options(program, device)
        else:
            assert opencl.float_options(program, device) == []


@pytest.mark.parametrize(("workers", "message"), [(0, "has had no worker"), (1, "has gone")])
def test_a_dask_cluster_that_does_not_answer_ends_a_campaign(workers, message, cli, monkeypatch, tmp_path):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr("jitir.tools.parallel._CONNECT_SECONDS", 2)
    local = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=workers, threads_per_worker=1, **local) as cluster:
        (closer := threading.Timer(8, cluster.close)).start()
        status, out, err = cli("fuzz", "--seconds", 60, "--scheduler", cluster.scheduler_address, "--out", tmp_path)
        closer.cancel()
        closer.join()
    assert status == 2 and message in err and ("kernels of" in out) == bool(workers)


def test_a_disabled_load_fills_the_place_that_its_operands_name():
    loads = [f"load.lanes.s32(a, {4 * at}, data[{8 + 4 * at}], y < 50 && t < y)" for at in range(4)]
    loads[2:2] = [
        "alloc g[64]",
        "g.s32x2(0) = (0, 0)",
        "g.s32(t) = 4",
        "load.lanes.s32(a, 8, data[g.s32(0)], y < 50 && t < y)",
    ]
    params = "param a.s32[64]\nparam o.s32[16]\nparam t.s32 in [0, 1]\nparam y.s32 in [0, 99]\n"
    before = kernel(
        params + "\n".join(["alloc data[64]", "data.s32x16(0) = bcast16(7)", *loads, "o.s32x16(0) = data.s32x16(0)"])
    )
    after, out = optimize(before, "branch-on-masks"), np.zeros(16, np.int32)
    j.run(after, np.ones(64, np.int32), out, 0, 60)
    assert after is not before and out[:7].tolist() == [7, 0, 0, 0, 0, 0, 7]


def test_lanes_beyond_32_bits_whose_sum_fits():
    lanes = ", ".join(f"{2**32 + 4 * lane}_s64" for lane in range(4))
    address = f"bcast4(u64(src)) + bcast4(s64(x) * 64) + ({lanes})"
    before = kernel(
        f"param src.ptr\nparam x.s32 in [-9, -1]\nprefetch.dwordx4(src, @header[h]({address}), (nil), (nil))"
    )
    assert j.check(before, optimize(before, target="XeHPG"))


def test_a_guard_that_becomes_a_mask_leaves_its_tags_and_groups():
    send = "prefetch.owordx4(src, @header[h](u64(src)), (nil), (nil)) #send"
    before = kernel(f"param src.ptr\nparam t.s32\nif (t < 2) {{ #guard\nmine {{ #group\n{send}\n}}\n}}")
    assert [stmt.tags for stmt in j.statements(optimize(before, "if-convert"))] == [("group",), ("guard", "send")]


def test_branches_nested_to_the_limit_are_optimised():
    guards = "".join(f"if (src.s32(0) > {at}) {{\n" for at in range(99))
    sends = "prefetch.owordx4(src, @header[h](u64(src)), (nil), y < 50)\n" * 5
    before = kernel(f"param src.ptr\nparam y.s32\n{guards}{sends}" + "}\n" * 99)
    j.verify(after := optimize(before))
    assert j.check(before, after, count=2)


READ, OWN = "x.s32 = a.s32((thread_id(0) + 3) % 4)\n", "b.s32(thread_id(0)) = x\n"
SET, ADD = (
    "a.s32(thread_id(0)) = 3\n",
    "alloc d[4]\nd.s32(0) = 1\natomic_add.lanes.s32(a, (thread_id(0) + 3) % 4 * 4, d, (nil))\n",
)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (f"{READ}barrier()\n{SET}{OWN}", f"{READ}barrier()\n{SET}{OWN}a.s32((thread_id(0) + 3) % 4) = x"),
        (f"{READ}barrier()\n{OWN}{ADD}", f"barrier()\n{READ}{OWN}{ADD}"),
    ],
    ids=["a neighbour's old value is put back", "a load sinks to the atomics"],
)
def test_a_race_after_the_last_barrier_is_a_difference(first, second):
    head = "param a.s32[8] restrict\nparam b.s32[8] restrict\nthreads 4, 1, 1\n"
    assert j.check(kernel(head + first), kernel(head + second), compare="results").difference
