"""The example that joins the kernel-level passes."""

import functools
import runpy

import numpy as np
import pytest
from helpers import ROOT, bf16_bits, bf16_value
from runners import BACKENDS, runner

import jitir as j
from jitir.passes import Context, optimize

EXAMPLE = runpy.run_path(str(ROOT / "examples" / "fused_gemm.py"))
SIZES = [(1, 1, 1), (11, 37, 21), (16, 64, 8)]


def arrays(m, n, k):
    rng = np.random.default_rng(m)
    a, b, residual = (rng.standard_normal(shape, np.float32) for shape in ((m, k), (k, n), (m, n)))
    return bf16_bits(a), bf16_bits(b), residual, np.full((m, n), np.nan, np.float32)


@functools.cache
def expected(size):
    j.run(EXAMPLE["plain_module"](), *(given := arrays(*size)))
    return given[-1]


@pytest.mark.parametrize("size", SIZES, ids=str)
def test_the_plain_module_agrees_with_numpy(size):
    a, b, residual, _ = arrays(*size)
    np.testing.assert_allclose(expected(size), np.maximum(bf16_value(a) @ bf16_value(b) + residual, 0), atol=1e-5)


def test_each_pass_fires():
    context = Context()
    text = j.to_text(EXAMPLE["tuned_module"](context).kernels[0])
    fired = {remark.pass_name for remark in context.remarks if remark.done}
    assert fired == {"distribute-loops", "propagate-shapes", "lower-contracts", "hoist-exprs"}
    assert "@dot" in text and "group_id(1)" in text
    assert "@contract" not in text and "size(c" not in text


@pytest.mark.parametrize("backend", ["interpreter", *BACKENDS])
@pytest.mark.parametrize("more", ["none", "lower-sends,default"])
def test_the_tuned_module_has_the_bits_of_the_plain_one(backend, more):
    run = runner(optimize(EXAMPLE["tuned_module"](), more), backend)
    for size in SIZES:
        run(*(given := arrays(*size)))
        assert given[-1].tobytes() == expected(size).tobytes()


def test_the_commands_compare_whole_modules(cli, tmp_path):
    plain, tuned = tmp_path / "plain.jir", tmp_path / "tuned.jir"
    plain.write_text(j.to_text(EXAMPLE["plain_module"]()))
    options = ["--passes", "distribute-loops,propagate-shapes,lower-contracts,default", "--option", "tiles=8,2"]
    status, _, err = cli("opt", plain, *options, "--check", "--samples", 3, "-o", tuned)
    assert (status, "same outputs on 3 sampled inputs" in err) == (0, True)
    tuned.write_text(tuned.read_text().replace("max(", "min(", 1))
    status, out, _ = cli("check", plain, tuned, "--samples", 3)
    assert (status, "of c ends as" in out) == (1, True)
    status, _, err = cli("opt", plain, *options, "--prove")
    assert status and "use --check" in err
