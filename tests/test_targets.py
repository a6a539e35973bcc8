"""`optimize` in front of an optimising compiler, and the count by which its benchmark judges that."""

import runpy

import numpy as np
import pytest
from helpers import ROOT
from hypothesis import given, strategies as st
from lane_kernels import aligned
from runners import require

import jitir as j
from jitir.ir.stmt import For
from jitir.ir.walk import statements
from jitir.passes import Context, optimize
from jitir.testing import assert_equivalent, kernels
from jitir.tools.bench.listings import Code


def example(name, **options):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))[name](**options)


def loops(kernel):
    return sum(isinstance(stmt, For) for stmt in statements(kernel))


@given(kernels(), st.sampled_from(["cpu", "sm_90", "pvc"]))
def test_it_keeps_the_events_the_budget_and_the_overhead(before, target):
    before = before.with_target(target)
    after = optimize(before)
    assert_equivalent(before, after)
    assert j.overhead(after) <= j.overhead(before)
    assert j.peak_bytes(after) <= max(j.peak_bytes(before), before.target.budget)


@pytest.mark.parametrize(
    ("target", "partition", "is_split"),
    [("cpu", None, True), ("cpu", False, False), ("sm_90", None, False), ("dg2", None, False), ("sm_90", True, True)],
)
def test_a_window_is_partitioned_on_the_cpu_and_on_request(target, partition, is_split):
    before, context = example("pool"), Context()
    after = optimize(before, target=target, partition=partition, context=context)
    assert (loops(after) > loops(before)) == is_split
    assert any(remark.action == "partition" and remark.done for remark in context.remarks) == is_split


@pytest.mark.parametrize(("channels", "block"), [(8, 32), (1, 128), (4, 16), (3, 24)])
def test_a_tile_is_partitioned_on_the_cpu_and_read_row_by_row(channels, block):
    require("c")
    before = example("padded_conv", channels=channels, block=block)
    after, rng = optimize(before, target="cpu"), np.random.default_rng(0)
    assert loops(after) > loops(before)
    assert (f"l0 += {block})" in j.emit(after)) == (channels > 1)
    src, weights = rng.random((2, 3, 3 * block + 1), np.float32), aligned(rng.random((2, 3, 3, channels), np.float32))
    expected, found = np.zeros((2, channels, *src.shape[1:]), np.float32)
    j.run(before, src, weights, expected)
    j.compile(after)(src, weights, found)
    np.testing.assert_array_equal(found, expected)


def test_a_tile_keeps_its_rows_after_its_offsets_are_folded_and_hoisted():
    source = j.emit(optimize(example("padded_conv", channels=4, block=32)))
    assert "l0 += 32)" in source and "const s32 lanes" not in source


def test_strict_takes_a_tiled_kernel_that_ptxas_fits_and_refuses_one_that_it_spills():
    optimize(example("half_gemm"), target="sm_90", strict=True)
    with pytest.raises(j.BudgetError, match="spill"):
        optimize(example("half_gemm"), target="sm_90", regs=128, strict=True)


def test_lanes_stay_spread_and_loads_wide():
    before = example("half_gemm", tile=32, align=16).with_target("sm_90")
    after = optimize(before)
    old, new = (j.emit(kernel, "cuda", exact=False) for kernel in (before, after))
    assert after.body is not before.body
    for word in ("Each 32 GPU threads", "ldmatrix", "mma.sync", "ld.global"):
        assert new.count(word) == old.count(word) > 0


def sass(*lines):
    return "\n".join(line if line.startswith(".L") else f"  /*0000*/  {line} ;" for line in lines)


def test_a_loop_counts_by_its_work_however_it_is_unrolled():
    def loop(copies):
        return Code(sass("MOV", ".L_x_0:", *["LDG", "FFMA"] * copies, "@P0 BRA `(.L_x_0)", "EXIT", "NOP"), "ptxas")

    assert loop(1).executed([8]) == (2 + 8 * 3, 8)
    assert loop(4).executed([8], work=8) == (2 + 2 * 9, 8)


def test_nested_loops_of_intels_assembly_multiply():
    add, back = "        add (16|M0) r1.0<1>:f r1.0<1;1,0>:f r2.0<1;1,0>:f", "(W&f0.0) jmpi {}  // $9"
    listing = "\n".join(["outer:", "inner:", add, back.format("inner"), back.format("outer")])
    assert Code(listing.replace("inner:", f"{add}\ninner:"), "igc").executed([5, 3]) == (5 * (2 + 3 * 2), 5 * 4)
