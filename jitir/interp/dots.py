"""The arithmetic of `dot`, `contract` and `ukernel`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from jitir.interp.operators import Value
from jitir.ir.dots import CONTRACT, DOT, Contraction, group_size
from jitir.ir.intrinsics import implement
from jitir.ir.types import Type, bf16

_LEAST_NORMAL = 2.0**-126


def _flushed(values: Value) -> Value:
    return np.where(np.abs(values) < _LEAST_NORMAL, np.copysign(0.0, values), values)


def _fused_step(acc: Value, x: Value, y: Value) -> Value:
    """The product is exact in f64, and f64 has enough bits that rounding the sum twice is rounding it once."""
    acc, x, y = (_flushed(np.asarray(value, np.float64)) for value in (acc, x, y))
    mantissa, exponent = np.frexp(acc + x * y)
    return _flushed(np.ldexp(mantissa.astype(np.float32).astype(np.float64), exponent)).astype(np.float32)


def accumulated(acc: Value, a: Value, b: Value, operand: Type) -> Value:
    """`acc` plus each product `a[p] * b[p]`, in the order and with the rounding that the operands' type has."""
    terms = range(len(a))
    if operand.elem is bf16:
        for term in sorted(terms, key=lambda term: term ^ 1):  # In each pair the odd term goes first.
            acc = _fused_step(acc, a[term], b[term])
        return acc
    a, b = a.astype(acc.dtype), b.astype(acc.dtype)
    for term in terms:
        acc = acc + a[term] * b[term]
    return acc


def matrix_product(acc: Value, a: Value, b: Value, operand: Type) -> Value:
    return accumulated(acc, a.T[:, :, None], b[:, None, :], operand)


def evaluate_dot(values: Sequence[Any], types: Sequence[Type], options: tuple[int | str, ...]) -> Value:
    a, b = (value.reshape(-1, group_size(types[1])).T for value in values[1:])
    return accumulated(values[0], a, b, types[1])


def evaluate_contract(values: Sequence[Any], types: Sequence[Type], options: tuple[int | str, ...]) -> Value:
    (acc, a, b), shape = values, Contraction.of(types[1], options)
    b = b[shape.b_index(*np.indices((shape.k, shape.n)))]
    return matrix_product(acc.reshape(shape.m, shape.n), a.reshape(shape.m, shape.k), b, types[1])


implement(DOT, evaluate=evaluate_dot)
implement(CONTRACT, evaluate=evaluate_contract)
