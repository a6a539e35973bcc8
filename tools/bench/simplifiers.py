"""Compares `simplify` with tinygrad's and TVM's simplifiers, on random index expressions.

Each result is read back as a jitir expression, whose operators are counted. All results are checked by running them.
"""

from __future__ import annotations

import argparse
import operator
import random
import time
from collections import Counter
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

import jitir
from jitir import Binary, Expr, Imm, Op, Select, Unary, Var
from jitir.errors import JitirError
from jitir.interp.operators import constant, operation
from jitir.ir.order import postorder
from jitir.tools.parallel import progress_bar

Inputs = dict[Var, tuple[int, int]]

_RANGES = ((0, 1), (0, 3), (0, 7), (0, 15), (0, 63), (0, 100), (0, 1023), (1, 16), (1, 200), (-8, 8), (-100, 100))
_TESTS = (Op.LT, Op.LT, Op.LE, Op.GT, Op.GE, Op.EQ, Op.NE)
_OPERATORS = (Op.ADD, Op.ADD, Op.ADD, Op.SUB, Op.MUL, Op.MUL, Op.DIV, Op.DIV, Op.MOD, Op.MOD, Op.MIN, Op.MAX, None)
_MAX_OPERATORS, _LARGEST = 40, 1 << 30
_SAMPLES = 200
_SHARED = {Op.ADD: "add", Op.SUB: "sub", Op.MUL: "mul", Op.DIV: "floordiv", Op.MOD: "mod"}
_SHARED |= {Op.LT: "lt", Op.LE: "le", Op.GT: "gt", Op.GE: "ge"}


def random_expression(seed: int) -> tuple[Expr, Inputs]:
    """It has 3 to 6 levels of operators. Subterms recur, the constants have common factors, and nothing wraps."""
    rng = random.Random(seed)
    inputs = {Var(name): rng.choice(_RANGES) for name in "xyzw"}
    base, other = rng.choice((2, 2, 3, 4, 4, 5, 8, 16)), rng.choice((2, 3, 4))
    scales = [base, base, other, base * other, base * base]
    made: list[Expr] = []

    def integer(depth: int) -> Expr:
        if (earlier := [each for each in made if each.depth <= depth + 1]) and rng.random() < 0.25:
            return rng.choice(earlier[len(earlier) // 2 :])
        made.append(operation_of(depth) if depth > 0 else rng.choice(list(inputs)))
        return made[-1]

    def operand(depth: int) -> Expr:
        number = rng.choice([*scales, 0, 1, base - 1, -1, -base])
        return Imm(number) if rng.random() < 0.25 else integer(rng.randint(depth // 2, depth))

    def test(depth: int) -> Expr:
        return Binary(rng.choice(_TESTS), integer(depth - 1), operand(depth - 1))

    def operation_of(depth: int) -> Expr:
        if (op := rng.choice(_OPERATORS)) is None:
            return Select(test(rng.randint(1, depth)), integer(depth - 1), operand(depth - 1))
        is_scaled = op in (Op.MUL, Op.DIV, Op.MOD) and rng.random() < 0.9
        sides = [integer(depth - 1), Imm(rng.choice(scales)) if is_scaled else operand(depth - 1)]
        return Binary(op, *sides[:: rng.choice((1, -1)) if op in (Op.ADD, Op.SUB, Op.MIN, Op.MAX) else 1])

    ranges = jitir.Ranges(_kernel(Imm(0), inputs))
    levels, kind = rng.randint(3, 6), test if rng.random() < 0.2 else operation_of
    while True:
        made.clear()
        root = kind(levels)
        nodes = postorder([root])
        divisors = [node.b for node in nodes if isinstance(node, Binary) and node.op in (Op.DIV, Op.MOD)]
        is_tame = all(ranges.of(node).lo > -_LARGEST and ranges.of(node).hi < _LARGEST for node in nodes)
        is_tame &= all(ranges.of(divisor).lo > 0 for divisor in divisors)
        if root.depth == levels + 1 and operators(root) <= _MAX_OPERATORS and is_tame:
            return root, inputs


def operators(node: Expr) -> int:
    return sum(map(operators, node.children), int(bool(node.children)))


def _kernel(expr: Expr, inputs: Inputs) -> jitir.Kernel:
    return jitir.Kernel("bench", [jitir.Param(*item) for item in inputs.items()], [jitir.Call("use", [expr])])


def by_jitir(expr: Expr, inputs: Inputs) -> Expr:
    return jitir.passes.simplify(_kernel(expr, inputs)).body.stmts[0].exprs[0]


def _translated(root: Expr, leaves: dict[Any, Any], number: Callable[[int], Any], own: dict[Any, Any]) -> Any:
    new = dict(leaves)
    for node in postorder([root], leaves):
        op, operands = getattr(node, "op", Select), [new[child] for child in node.children]
        make = None if isinstance(node, Imm) else own.get(op) or getattr(operator, _SHARED[op])  # type: ignore[index]
        new[node] = make(*operands) if make else number(getattr(node, "bits", 0))
    return new[root]


def by_tvm(expr: Expr, inputs: Inputs) -> Expr:
    tvm = import_module("tvm")
    analyzer, prim = tvm.sym.Analyzer(), tvm.prim
    leaves = {var: tvm.tirx.Var(var.name, "int32") for var in inputs}
    for var, (lo, hi) in inputs.items():
        analyzer.bind(leaves[var], tvm.ir.Range(lo, hi + 1))
    names = {op.name.title(): op for op in (Op.ADD, Op.SUB, Op.MUL, Op.MIN, Op.MAX, Op.AND, Op.OR)}
    names |= {"FloorDiv": Op.DIV, "FloorMod": Op.MOD} | {op.name: op for op in _TESTS}
    own: dict[Any, Any] = {op: getattr(prim, name) for name, op in names.items()} | {Select: prim.Select}

    def read(node: Any) -> Expr:
        kind = type(node).__name__
        if kind == "IntImm":
            return Imm(bool(node.value) if "bool" in str(node.ty) else node.value)
        if kind == "Select":
            return Select(read(node.condition), read(node.true_value), read(node.false_value))
        if kind in names or kind == "Not":
            return ~read(node.a) if kind == "Not" else Binary(names[kind], read(node.a), read(node.b))
        return next(var for var, leaf in leaves.items() if leaf.same_as(node))

    return read(analyzer.simplify(_translated(expr, leaves, lambda number: prim.IntImm("int32", number), own)))


def by_tinygrad(expr: Expr, inputs: Inputs) -> Expr:
    from tinygrad.uop.ops import UOp

    leaves = {var: UOp.variable(var.name, *bounds) for var, bounds in inputs.items()}
    own = {Op.MIN: UOp.minimum, Op.MAX: UOp.maximum, Op.EQ: UOp.eq, Op.NE: UOp.ne, Select: UOp.where}
    names = {"FLOORDIV": Op.DIV, "FLOORMOD": Op.MOD, "CMPLT": Op.LT, "CMPNE": Op.NE, "CMPEQ": Op.EQ}
    variables = {leaf: var for var, leaf in leaves.items()}

    def read(node: Any) -> Expr:
        if node in variables or node.op.name == "CONST":
            return variables[node] if node in variables else Imm(node.arg)
        operands = [read(source) for source in node.src]
        if node.op.name in ("WHERE", "CAST"):
            return Select(*operands) if node.op.name == "WHERE" else operands[0]
        return _respelled(names.get(node.op.name) or Op[node.op.name], *operands)

    return read(_translated(expr, leaves, UOp.const, own).simplify())


def _respelled(op: Op, a: Any, b: Any) -> Expr:
    """tinygrad has no `-`, `min`, `==` or `<=`, and is not charged for the way in which it spells them."""

    def is_applied(node: Any, outer: Op, number: int) -> bool:
        return getattr(node, "op", None) is outer and node.b is Imm(number)

    if a.type.is_bool and op is Op.NE:
        opposite = {Op.LT: Op.GE, Op.GE: Op.LT, Op.NE: Op.EQ, Op.EQ: Op.NE}.get(getattr(a, "op", op.NEG))
        return a ^ b if b is not Imm(True) else Binary(opposite, a.a, a.b) if opposite else ~a
    if op is Op.XOR and b is Imm(-1) and getattr(a, "op", None) is Op.MAX:
        return jitir.minimum(*(_respelled(Op.XOR, side, b) for side in a.children))
    if op is Op.XOR and b is Imm(-1) and (isinstance(a, Imm) or is_applied(a, Op.XOR, -1)):
        return Imm(~a.bits) if isinstance(a, Imm) else a.a
    if op is Op.MUL and b is Imm(-1):
        return -a  # type: ignore[no-any-return]
    if op is Op.ADD and (isinstance(a, Unary) or isinstance(b, Unary)):
        return a - b.a if isinstance(b, Unary) else b - a.a  # type: ignore[no-any-return]
    return Binary(op, a, b)


PEERS = {"tinygrad": (by_tinygrad, 0.98), "tvm": (by_tvm, 0.95)}


def agree(first: Expr, second: Expr, inputs: Inputs) -> bool:
    """Whether they are equal on samples, many of which are at the ends of the ranges."""
    rng = np.random.default_rng(0)
    values: dict[Expr, Any] = {
        var: rng.integers(lo - (hi - lo) // 4, hi + (hi - lo) // 4 + 1, _SAMPLES, np.int32).clip(lo, hi)
        for var, (lo, hi) in inputs.items()
    }
    with np.errstate(all="ignore"):
        for node in postorder([first, second], inputs):
            operands = [values[child] for child in node.children]
            values[node] = constant(node) if isinstance(node, Imm) else operation(node)(*operands)
    return bool(np.all(values[first] == values[second]))


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=5000, metavar="N", help="expressions (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="of the first expression")
    parser.add_argument("--misses", action="store_true", help="print each expression on which a peer does better")
    args = parser.parse_args(argv)
    tools = {"jitir": by_jitir} | {name: tool for name, (tool, _) in PEERS.items() if find_spec(name)}
    totals: dict[str, Counter[str]] = {name: Counter() for name in tools}
    drawn = 0
    with progress_bar(args.count, "expression") as progress:
        for seed in range(args.seed, args.seed + args.count):
            expr, inputs = random_expression(seed)
            drawn += operators(expr)
            results = {}
            for name, tool in tools.items():
                start = time.process_time()
                results[name] = result = tool(expr, inputs)
                total, own = totals[name], results["jitir"]
                total.update(micros=int((time.process_time() - start) * 1e6), left=operators(result))
                if not agree(expr, result, inputs):
                    if name == "jitir":
                        raise JitirError(f"simplify made {result!r} of {expr!r}, with {inputs}")
                    total.update(wrong=1)
                elif operators(result) < operators(expr):
                    total.update(shrunk=1, matched=operators(own) <= operators(result))
                    if args.misses and operators(own) > operators(result):
                        print(f"{seed}: {expr!r} with {inputs}\n  jitir: {own!r}\n  {name}: {result!r}")
            progress.update()
    print(f"{args.count} expressions with {drawn} operators")
    for name, total in totals.items():
        line = f"{name}: shrinks {total['shrunk']}, leaves {total['left']} operators, {total['wrong']} wrong, "
        line += f"{total['micros'] / args.count / 1000:.2f} ms each"
        if name in PEERS:
            share, target = total["matched"] / max(total["shrunk"], 1), PEERS[name][1]
            line += f"; jitir does as well on {share:.1%}, target {target:.0%} {'met' if share >= target else 'MISSED'}"
        print(line)


if __name__ == "__main__":
    main()
