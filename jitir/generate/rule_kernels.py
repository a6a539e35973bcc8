"""Draws kernels from the patterns of rules, on both sides of their conditions.

Each wildcard is given a value, by trial, so that the condition holds or only just fails. A constant is that value.
Any other wildcard becomes an input whose range starts there, and may grow until the condition is no longer known,
or else another wildcard plus a constant.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from jitir.generate.random_exprs import ExprMaker
from jitir.ir.expr import Binary, Expr, Imm, Var
from jitir.ir.kernel import Kernel, Param
from jitir.ir.make import broadcast, vector
from jitir.ir.ops import Op
from jitir.ir.order import postorder
from jitir.ir.stmt import Call, If, Stmt
from jitir.ir.types import Type
from jitir.rules.deciding import holds_for
from jitir.rules.matching import in_lanes
from jitir.rules.rule import Instance, Rule, conjuncts, wants_const, wildcards_in

_SMALL = (2, 1, 4, 0, 3, 8, -1, 6, 16, 12, 7, -2, -4, 5, 32, 31, -8)
_REALS = (1.0, 2.0, 0.0, -0.0, -1.0, 0.5, 3.0, 0.1, 1e30, math.inf, math.nan)
_REACHES = (0, 1, 3, 100, 1 << 20, 1 << 64)
_TESTS = (Op.LT, Op.EQ, Op.LE, Op.NE)
_TRIALS = 150
_LANES = 4


def rule_kernel(rules: Sequence[Rule], maker: ExprMaker) -> Kernel:
    """A kernel that passes one rule's pattern to a call."""
    instance = maker.pick(maker.pick(rules).instances)
    values = _values(instance, maker)
    if maker.chance(4):
        wildcard = maker.pick(list(values))
        values[wildcard] = _value(wildcard.type, values, maker)
    params, guards, new = list[Param](), list[Expr](), dict[Expr, Expr]()
    lanes = _LANES if maker.chance(5) else 1
    for wildcard, value in sorted(values.items(), key=lambda item: item[0].type.is_bool):
        var, type_ = Var(wildcard.name, wildcard.type), wildcard.type
        new[wildcard] = value if wants_const(wildcard) else var
        numbers = [each for each in new.values() if each.type.is_int]
        kin = [other for other in values if other in new and other is not wildcard and other.type is type_]
        if type_.is_bool and numbers and maker.choose(3):
            new[wildcard] = Binary(maker.pick(_TESTS), maker.pick(numbers), maker.pick(numbers))
        elif type_.is_bool:
            params.append(Param(number := Var(wildcard.name), (0, 3)))
            new[wildcard] = number < 2
        elif type_.is_float and new[wildcard] is var:
            params.append(Param(var))
        elif new[wildcard] is var and kin and maker.chance(4):
            other = maker.pick(kin)
            new[wildcard] = new[other] + Imm(type_.wrap(value.bits - values[other].bits), type_)
        elif new[wildcard] is var:
            below, above = (maker.pick(_REACHES[: maker.pick((2, 3, 4, 6))]) for _ in range(2))
            lo, hi = max(value.bits - below, type_.lo), min(value.bits + above, type_.hi)
            is_guarded = maker.chance(6)
            params.append(Param(var, None if is_guarded else (lo, hi)))
            guards += [(var >= Imm(lo, type_)) & (var <= Imm(hi, type_))] * is_guarded
        if not type_.is_bool:
            has_ramp = lanes > 1 and type_.is_int and new[wildcard] is var and maker.chance(3)
            spread = broadcast(new[wildcard], lanes)
            new[wildcard] = spread + vector(Imm(lane % 2, type_) for lane in range(lanes)) if has_ramp else spread
    for node in postorder([instance.pattern], new):
        new[node] = in_lanes(node, [new[child] for child in node.children])
    body: Stmt = Call("use", [new[instance.pattern]])
    for guard in guards:
        body = If(guard, [body])
    return Kernel("random", params, [body])


def _values(instance: Instance, maker: ExprMaker) -> dict[Var, Imm]:
    """Changes one value at a time, unless that makes more of the condition fail."""
    values: dict[Var, Imm] = {}
    for wildcard in wildcards_in(instance.pattern):
        values[wildcard] = _value(wildcard.type, values, maker)
    parts = list(conjuncts(instance.when))

    def failing(trial: dict[Var, Imm]) -> list[Expr]:
        return [part for part in parts if not holds_for(part, trial)]

    failed = failing(values)
    for _ in range(_TRIALS):
        if not failed or not (blamed := wildcards_in(maker.pick(failed))):
            break
        wildcard = maker.pick(blamed)
        trial = values | {wildcard: _value(wildcard.type, values, maker)}
        if len(still := failing(trial)) <= len(failed):
            values, failed = trial, still
    return values


def _value(type_: Type, others: dict[Var, Imm], maker: ExprMaker) -> Imm:
    """Small, or at an end of its type, or related to the other values."""
    if not type_.is_int:
        return Imm(maker.pick(_REALS) if type_.is_float else maker.chance(2), type_)
    numbers = [other.bits for other in others.values() if other.type.is_int] or [1]
    a, b = maker.pick(numbers), maker.pick(numbers)
    choices = _SMALL, _SMALL, (a, -a, a * b, a * 2, a - 1, a + 1, a + b, a - b), (type_.hi, type_.lo, type_.hi // 2 + 1)
    return Imm(type_.wrap(maker.pick(choices[maker.pick((0, 1, 2, 2, 0, 2, 3))])), type_)
