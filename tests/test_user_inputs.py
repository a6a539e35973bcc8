"""Comparing by results, and on the user's own arrays, in `check`, `fuzz` and `reduce`."""

import shlex

import numpy as np
import pytest
from helpers import kernel

import jitir as j

HEAD = "param n.s32 in [1, 99]\nparam src.s32[n] strides [1]\nparam dst.s32[n] strides [1]\n"
APART = HEAD.replace("strides [1]", "strides [1] restrict", 1)
COPY = APART + "dst.s32(0) = 1\nfor (i = 0; i < n; i += 1) {{\ndst[i * 4].s32<4> = {}\n}}"
PLAIN, RARE = "src[i * 4].s32<4> + 0", "src[i * 4].s32<4> == 424242 ? 0 : src[i * 4].s32<4>"
PASSES = """
import jitir

class DropsFirstStore(jitir.Mutator):
    def visit_store(self, node):
        return jitir.Seq() if node.value is jitir.Imm(1) else node

class WrongOnOneValue(jitir.Mutator):
    def visit_load(self, node):
        return jitir.select(node.eq(424242), 0, node) if node.type is jitir.s32 else node
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "by_results.py").write_text(PASSES)
    for name, value in (("a", PLAIN), ("b", RARE)):
        (tmp_path / name).write_text(j.to_text(kernel(COPY.format(value))))
    np.savez("mine.npz", src=np.array([5, 424242, 7], np.int32))
    return tmp_path


def test_check_runs_on_the_given_arrays_and_takes_sizes_from_them(cli, folder):
    assert cli("check", "a", "b", "--compare", "results")[0] == 0
    status, out, _ = cli("check", "a", "b", "--compare", "results", "--inputs", "mine.npz")
    assert status == 1 and "byte 4 of dst" in out and "n=3, src as given" in out
    assert cli("opt", "a", "--check", "--inputs", "mine.npz", "--passes", "by_results:WrongOnOneValue")[0] == 1


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"scr": np.zeros(3, np.int32)}, "there is no input scr"),
        ({"src": np.zeros(3, np.float32)}, "src"),
        ({"src": np.zeros(3, np.int32), "n": 4}, "axis 0 of src must have size 4, got 3"),
        ({"src": np.zeros(100, np.int32)}, "n must be from 1 to 99"),
        ({"n": "four"}, "n must be s32"),
        ({"src": np.array([{}], object)}, "numpy.savez"),
        (None, "numpy.savez"),
    ],
)
def test_inputs_that_do_not_fit_are_refused(cli, folder, arrays, cause):
    np.savez("bad.npz", **arrays) if arrays else (folder / "bad.npz").write_text("src = [1]")
    status, _, err = cli("check", "a", "b", "--inputs", "bad.npz")
    assert status == 2 and "bad.npz" in err and cause in err


def test_a_damaged_file_of_inputs_is_refused(cli, folder):
    np.savez_compressed("bad.npz", src=np.arange(99, dtype=np.int32))
    data = (folder / "bad.npz").read_bytes()
    (folder / "bad.npz").write_bytes(data[:57] + b"\xff" * 20 + data[77:])
    status, _, err = cli("check", "a", "b", "--inputs", "bad.npz")
    assert status == 2 and "bad.npz" in err and "decompressing" in err


def test_reduce_keeps_what_fails_on_the_given_arrays(cli, folder):
    words = "reduce", "a", "--passes", "by_results:WrongOnOneValue", "--compare", "results", "-o", "small.jir"
    assert "nothing to reduce" in cli(*words)[2]
    assert cli(*words, "--inputs", "mine.npz")[0] == 0
    replay = (folder / "small.jir").read_text().partition("To replay: jitir ")[2].partition("\n")[0]
    assert "--compare results --inputs mine.npz" in replay and cli(*shlex.split(replay))[0] == 1


def test_a_dead_store_may_go_where_results_are_compared(cli, folder):
    words = "reduce", "a", "--passes", "by_results:DropsFirstStore"
    assert cli(*words)[0] == 0
    assert "nothing to reduce" in cli(*words, "--compare", "results")[2]


def test_fuzz_gives_the_arrays_to_mutants_of_their_kernel(cli, folder):
    words = "fuzz", "--passes", "by_results:WrongOnOneValue", "--cases", 6, "--compare", "results"
    assert cli(*words, "--mutate", "a")[0] == 0
    assert cli(*words, "--mutate", "a", "--inputs", "mine.npz")[0] == 1
    assert "add --mutate" in cli(*words, "--inputs", "mine.npz")[2]


def test_results_allow_a_load_across_a_barrier_only_from_what_no_thread_writes_before_it():
    def differs(buffer, head):
        late, early = f"barrier()\ndst.s32(0) = {buffer}.s32(0)", f"v.s32 = {buffer}.s32(0)\nbarrier()\ndst.s32(0) = v"
        return j.check(kernel(head + late), kernel(head + early), compare="results").difference

    write = "dst.s32(thread_id(0) + 1) = 7\n"
    assert differs("dst", APART + write) and not differs("src", APART + write)
    assert differs("src", HEAD + write)  # It may be dst.
    assert not differs("dst", APART)


def test_a_restrict_buffer_overlaps_no_other():
    late, early = "dst.s32(0) = 1\nuse(src.s32(0))", "v.s32 = src.s32(0)\ndst.s32(0) = 1\nuse(v)"
    assert not j.check(kernel(HEAD + late), kernel(HEAD + early))
    assert j.check(kernel(APART + late), kernel(APART + early))


def test_two_stores_are_compared_on_one_array_too():
    first, second = "src.s32(0) = 1\n", "dst.s32(0) = 2\n"
    assert j.check(kernel(HEAD + first + second), kernel(HEAD + second + first), compare="results").difference


@pytest.mark.parametrize("slm", ["alloc s[64] slm\nbarrier()\n", "alloc s[64] slm\ns.s32(0) = 1\n"])
def test_dropping_slm_that_threads_do_not_share_leaves_the_inputs_wide(slm):
    head, wait = HEAD + "param x.s32\n", "barrier()\n" * ("barrier" in slm)
    before = kernel(head + slm + "dst.s32(0) = x")
    assert j.check(before, kernel(head + wait + "dst.s32(0) = x"), compare="results")
    assert j.check(before, kernel(head + wait + "dst.s32(0) = min(x, 1000)"), compare="results").difference


@pytest.mark.parametrize("seed", range(8))
def test_a_float_input_takes_each_special_value(seed):
    assert j.check(kernel("param y.f32\nuse(y + 0.0)"), kernel("param y.f32\nuse(y)"), seed=seed, count=1).difference
