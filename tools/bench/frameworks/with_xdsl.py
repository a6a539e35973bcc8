"""xDSL, with the func, scf and arith dialects. Its passes change the module in place."""

from __future__ import annotations

import io
import operator
from collections.abc import Iterator
from typing import Any

from xdsl.context import Context
from xdsl.dialects import arith, builtin, func, scf
from xdsl.dialects.builtin import i32
from xdsl.ir import Block, Region
from xdsl.parser import Parser
from xdsl.pattern_rewriter import PatternRewriteWalker, RewritePattern
from xdsl.printer import Printer
from xdsl.transforms.canonicalize import CanonicalizePass
from xdsl.transforms.common_subexpression_elimination import CommonSubexpressionElimination
from xdsl.transforms.loop_invariant_code_motion import LoopInvariantCodeMotionPass

from jitir.tools.bench.programs import INPUTS, REPLACED, REPLACEMENT, Program

_CLASSES = {operator.add: arith.AddiOp, operator.sub: arith.SubiOp, operator.mul: arith.MuliOp}
_OPERATORS = {cls: apply for apply, cls in _CLASSES.items()}
_CONTEXT = Context()
for _dialect in (builtin.Builtin, arith.Arith, func.Func, scf.Scf):
    _CONTEXT.load_dialect(_dialect)


def build(program: Program) -> Any:
    entry, body = Block(arg_types=[i32] * (1 + INPUTS)), Block(arg_types=[i32])
    zero, one, *constants = (arith.ConstantOp.from_int_and_width(value, i32) for value in (0, 1, *program.constants))
    results = [body.args[0], *entry.args[1:], *(constant.result for constant in constants)]
    for apply, a, b in program.operations:
        op = _CLASSES[apply](results[a], results[b])
        body.add_op(op)
        results.append(op.result)
    body.add_ops([*(func.CallOp("use", [results[root]], []) for root in program.roots), scf.YieldOp()])
    entry.add_ops([zero, one, *constants, scf.ForOp(zero, entry.args[0], one, [], body), func.ReturnOp()])
    function = func.FuncOp("bench", ([i32] * (1 + INPUTS), []), Region(entry))
    return builtin.ModuleOp([func.FuncOp.external("use", [i32], []), function])


class _DropRemainders(RewritePattern):  # type: ignore[misc]
    def match_and_rewrite(self, op: Any, rewriter: Any) -> None:
        if isinstance(op, arith.RemSIOp):
            rewriter.replace_op(op, [], [op.lhs])


def rewrite(module: Any) -> Any:
    PatternRewriteWalker(_DropRemainders()).rewrite_module(module)
    return module


def substitute(module: Any) -> Any:
    inputs = module.ops.last.args
    inputs[REPLACED].replace_all_uses_with(inputs[REPLACEMENT])
    return module


def simplify(module: Any) -> Any:
    CanonicalizePass().apply(_CONTEXT, module)
    return module


def cse(module: Any) -> Any:
    CommonSubexpressionElimination().apply(_CONTEXT, module)
    return module


def licm(module: Any) -> Any:
    LoopInvariantCodeMotionPass().apply(_CONTEXT, module)
    return module


def print(module: Any) -> str:
    text = io.StringIO()
    Printer(stream=text).print_op(module)
    return text.getvalue()


def parse(text: str) -> Any:
    return Parser(_CONTEXT, text).parse_module()


def values(module: Any, variables: list[int]) -> list[int]:
    function = module.ops.last
    known = dict(zip(function.args, variables))

    def used(block: Any) -> Iterator[int]:
        for op in block.ops:
            if isinstance(op, arith.ConstantOp):
                known[op.result] = op.value.value.data
            elif type(op) in _OPERATORS:
                known[op.result] = _OPERATORS[type(op)](known[op.lhs], known[op.rhs])
            elif isinstance(op, func.CallOp):
                yield known[op.arguments[0]]
            elif isinstance(op, scf.ForOp):
                known[op.body.block.args[0]] = variables[0]
                yield from used(op.body.block)

    return list(used(function.body.block))
