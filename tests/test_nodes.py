import gc
import pickle
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import attrs
import numpy as np
import pytest
from helpers import CONV, kernel

import jitir as j
from jitir import Imm, Var, f32, s32, s64, u8, u16, u32, u64

x, y = Var("x"), Var("y")
regs, memory = j.Buffer("regs", 64), j.Buffer("memory", 0, j.Space.GLOBAL)


def test_operators_build_one_node_per_expression():
    assert (x + 1) * y is j.Binary(j.Op.MUL, j.Binary(j.Op.ADD, x, Imm(1)), y)
    assert 2 - x is not x - 2
    assert np.int64(3) * x is 3 * x
    assert repr(((x < 4) & ~x.eq(y)) | (x // 2 >= -y)) == "(((x < 4) && -(x == y)) || ((x / 2) >= -y))"


def test_a_constructor_neither_folds_nor_casts():
    assert (Imm(1) + 2).children == (Imm(1), Imm(2))
    assert j.Cast(s32, x).a is x
    assert (Var("n", u8) + Var("w", s64)).a.type is u8


@pytest.mark.parametrize(
    ("left", "op", "right", "expected"),
    [
        ("u8", "+", "u16", "s32"),
        ("s32", "*", "u32", "u32"),
        ("u32", "-", "s64", "s64"),
        ("s64", "+", "u64", "u64"),
        ("s32", "+", "u16x8", "s32x8"),
        ("u16", "&&", "u16", "u16"),
        ("u16", "&&", "u8", "s32"),
        ("u8", "<<", "s64", "u8"),
        ("u16", "/", "s32", "u32"),
        ("s8", "%", "u32", "s32"),
        ("s64", "/", "s32", "s64"),
        ("f16", "+", "bf16", "f32"),
        ("f32", "*", "s64", "f32"),
        ("s32x16", "<", "s32", "boolx16"),
    ],
)
def test_result_types(left, op, right, expected):
    parsed = kernel(f"param a.{left}\nparam b.{right}\nuse(a {op} b)")
    assert str(parsed.body.stmts[0].args[0].type) == expected


def test_a_rewrite_to_a_constant_keeps_the_type_of_a_bitwise_operator():
    narrow = Var("narrow", u8)
    assert (narrow | 256).type is u8
    assert j.substitute(narrow | x, {x: 256}).type is s32


@pytest.mark.parametrize(
    "build",
    [
        lambda: (x < y) + 1,
        lambda: j.broadcast(x, 4) + j.broadcast(x, 8),
        lambda: Var("f", f32) % 2,
        lambda: j.Cast(s32.x(8), x),
        lambda: j.Cast(u8, x < y),
        lambda: j.Cast(u16, j.broadcast(x, 32) < 0),
        lambda: j.Cast(u32, memory),
        lambda: j.Cast(u64, regs),
        lambda: j.select(x, 1, 2),
        lambda: j.Shuffle([x], [1]),
        lambda: Imm(256, u8),
        lambda: Imm(1 << 64),
        lambda: x + "1",
        lambda: s32.x(0),
        lambda: j.Load(s32, x),
        lambda: j.Dim(memory, 1),
        lambda: j.Let(Var("wide", s64), x),
        lambda: j.Store(regs, 0, x, u64),
        lambda: j.Store(regs, 0, j.broadcast(x, 4), mask=j.broadcast(x, 8) < 0),
        lambda: j.If(x, []),
        lambda: j.For(Var("f", f32), 0, 4, 1, []),
        lambda: j.Switch(x, [(1, []), (1, [])]),
        lambda: j.Send(j.lanes_message("load", s32.x(8)), memory, x, regs),
        lambda: j.Send(j.message_named("load.owordx4"), regs, x, regs),
        lambda: j.Call("load.owordx4"),
        lambda: j.Call("f()\nbarrier"),
        lambda: j.StmtGroup("a {", []),
        lambda: j.Param(x, (3, 2)),
        lambda: bool(x < 1),
    ],
)
def test_an_ill_typed_node_cannot_be_built(build):
    with pytest.raises(j.IRTypeError):
        build()


@pytest.mark.parametrize(("node", "field"), [(x + 1, "a"), (x, "name"), (Imm(1), "value"), (j.Let(x, 1), "value")])
def test_nodes_are_frozen(node, field):
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        setattr(node, field, y)


def test_evolve_goes_through_the_table():
    assert attrs.evolve(x + 1, b=y) is x + y


def test_an_unused_node_is_freed():
    ref = weakref.ref(x + 123456)
    gc.collect()
    assert ref() is None


def test_threads_get_the_same_nodes():
    def build(_):
        return [(x + number) * y for number in range(3000)]

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            first, *others = pool.map(build, range(4))
    finally:
        sys.setswitchinterval(interval)
    assert all(other == first for other in others)


def test_a_kernel_pickles_to_another_process():
    conv = j.read(CONV)
    script = "import sys, pickle, jitir; k = pickle.load(sys.stdin.buffer); jitir.verify(k); print(k, end='')"
    done = subprocess.run([sys.executable, "-c", script], input=pickle.dumps(conv), capture_output=True, check=True)
    assert done.stdout.decode() == j.to_text(conv)


def test_same_is_equality_up_to_identity():
    assert j.same(j.read(CONV), j.read(CONV))
    assert j.same(x + y, y + x)
    assert not j.same(x + x, x + y)
    assert not j.same(x + y, x + x)
    assert not j.same(x + 1, x + Imm(1, u32))
    assert not j.same(j.group_id(0), j.group_id(1))


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: j.Var("f", j.f32) * (x == y), "a.eq"),
        (lambda: j.select(x == y, x, y), "a.eq"),
        (lambda: range(x), "build a loop"),
        (lambda: j.to_text("kernel"), "expected a Kernel or a Module, got str"),
        (lambda: j.passes.optimize(j.Builder("unfinished")), "got Builder"),
    ],
)
def test_a_python_habit_gets_advice(mistake, advice):
    with pytest.raises(j.JitirError, match=advice):
        mistake()


def test_a_vector_is_not_broadcast_and_an_array_is_no_operand():
    with pytest.raises(j.IRTypeError, match="cannot broadcast s32x8 to 4 lanes"):
        j.broadcast(j.vector(range(8)), 4)
    with pytest.raises(j.IRTypeError, match="expected an expression or a number"):
        j.Var("x") + np.zeros(4)


def test_a_pass_says_what_it_takes():
    with pytest.raises(j.UsageError, match="expected a Kernel or a Module, got Builder"):
        j.passes.merge_contexts(j.Builder("k"))
