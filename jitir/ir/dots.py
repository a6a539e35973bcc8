"""Packed dot products, and the small contractions that become them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from jitir.errors import IRTypeError
from jitir.ir.expr import Apply, Expr
from jitir.ir.intrinsics import Function, declare
from jitir.ir.types import Type, bf16, f16, f32, s8, s32, u8

DOT_LANES = (4, 8, 16)
_LAYOUTS = ("flat", "packed")


def dot(acc: Expr, a: Expr, b: Expr) -> Expr:
    """Adds to each lane of `acc` the products of its two bf16, or four 8-bit, elements of `a` and `b`."""
    return Apply("dot", (acc, a, b))


def contract(acc: Expr, a: Expr, b: Expr, m: int, n: int, k: int, layout: str = "flat") -> Expr:
    """`acc` plus the product of the m by k matrix `a` and the k by n matrix `b`, in the arithmetic of `dot`.

    It takes f16 too, whose products are exact in f32 and are added in order.
    """
    if any(type(extent) is not int for extent in (m, n, k)):
        raise IRTypeError(f"m, n and k of a contract must be Python integers, got {m!r}, {n!r} and {k!r}")
    return Apply("contract", (acc, a, b), (m, n, k, layout))


def group_size(operand: Type) -> int:
    """The elements that fill a 32-bit lane."""
    return 32 // operand.bits


class Contraction(NamedTuple):
    m: int
    n: int
    k: int
    layout: str
    group: int

    @classmethod
    def of(cls, operand: Type, options: Sequence[Any]) -> Contraction:
        m, n, k, layout = options
        return cls(m, n, k, layout, group_size(operand))

    def a_index(self, row: Any, term: Any) -> Any:
        return row * self.k + term

    def b_index(self, term: Any, column: Any) -> Any:
        if self.layout == "flat":
            return term * self.n + column
        return (term // self.group * self.n + column) * self.group + term % self.group


def _accumulator(name: str, types: Sequence[Type]) -> Type:
    elements = [type_.elem for type_ in types]
    if elements == [f32, bf16, bf16] or (len(types) == 3 and elements[0] is s32 and {*elements[1:]} <= {s8, u8}):
        return types[0]
    if name == "contract" and elements == [f32, f16, f16]:
        return types[0]
    given, halves = ", ".join(map(str, types)), " (f32, f16, f16)," * (name == "contract")
    raise IRTypeError(f"{name} takes (f32, bf16, bf16),{halves} or s32 and any two of s8 and u8; got ({given})")


def _require_lanes(name: str, types: Sequence[Type], *wanted: int) -> None:
    if (lanes := tuple(type_.lanes for type_ in types)) != wanted:
        raise IRTypeError(f"the operands of this {name} must have {wanted} lanes, got {lanes}")


def _dot_type(types: Sequence[Type], options: tuple[int | str, ...]) -> Type:
    acc = _accumulator("dot", types)
    if acc.lanes not in DOT_LANES or options:
        raise IRTypeError(f"a dot has no options, and its accumulator has 4, 8 or 16 lanes; got {acc}")
    elements = acc.lanes * group_size(types[1])
    _require_lanes("dot", types, acc.lanes, elements, elements)
    return acc


def _contract_type(types: Sequence[Type], options: tuple[int | str, ...]) -> Type:
    acc = _accumulator("contract", types)
    positive = [isinstance(option, int) and option > 0 for option in options]
    if positive != [True, True, True, False] or options[3] not in _LAYOUTS:
        raise IRTypeError(f"a contract needs positive m, n and k, and the layout flat or packed; got {list(options)}")
    m, n, k, layout, group = Contraction.of(types[1], options)
    if layout == "packed" and k % group:
        raise IRTypeError(f"a packed contract of {types[2].elem} needs a k that {group} divides, got {k}")
    _require_lanes("contract", types, m * n, m * k, k * n)
    return acc


DOT = declare(Function("dot", _dot_type, in_place=True))
CONTRACT = declare(Function("contract", _contract_type, in_place=True))
