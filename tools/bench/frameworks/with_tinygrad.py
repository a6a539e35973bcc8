"""tinygrad's UOps. Equal nodes are one already and have no place in a loop, so it has no CSE or motion to time."""

from __future__ import annotations

import operator
from typing import Any

from tinygrad import dtypes
from tinygrad.uop.ops import Ops, PatternMatcher, UOp, UPat, graph_rewrite

from jitir.tools.bench.programs import INPUTS, LARGEST, REPLACED, REPLACEMENT, Program

_DROP_REMAINDERS = PatternMatcher([(UPat.var("a") % UPat.var(), lambda a: a)])
_OPERATORS: dict[Any, Any] = {
    Ops.ADD: operator.add,
    Ops.SUB: operator.sub,
    Ops.MUL: operator.mul,
    Ops.NEG: operator.neg,
    Ops.CAST: int,
}


def _variable(number: int) -> Any:
    return UOp.variable(f"x{number}", 0, LARGEST, dtypes.int32)


def build(program: Program) -> Any:
    return UOp.sink(*program.built([_variable(number) for number in range(1 + INPUTS)]))


def rewrite(sink: Any) -> Any:
    return graph_rewrite(sink, _DROP_REMAINDERS)


def substitute(sink: Any) -> Any:
    return sink.substitute({_variable(REPLACED): _variable(REPLACEMENT)}, walk=True)


def simplify(sink: Any) -> Any:
    return sink.simplify()


def values(sink: Any, variables: list[int]) -> list[int]:
    known = {_variable(number): value for number, value in enumerate(variables)}
    for node in sink.toposort():
        if node.op is Ops.CONST:
            known[node] = int(node.arg)
        elif node.op in _OPERATORS:
            known[node] = _OPERATORS[node.op](*(known[source] for source in node.src))
    return [known[root] for root in sink.src]
