"""Microkernels, and the context that a matrix unit needs to run them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import attrs

from jitir.errors import IRTypeError
from jitir.ir.expr import Expr, Operand, require_index
from jitir.ir.intrinsics import Intrinsic, declare
from jitir.ir.stmt import Call, Stmt
from jitir.ir.types import Type, bf16, f32, ptr, s8, s32, u8

PRODUCT_TYPES = {f32: f32, bf16: f32, s8: s32, u8: s32}  # For each type of A and B, that of C.
_EXTENTS = ("m", "n", "k", "lda", "ldb", "ldc")
_BEGINS = {f"ctx_begin.{dtype}": dtype for dtype in PRODUCT_TYPES}
_UKERNELS = {f"ukernel.{dtype}": dtype for dtype in PRODUCT_TYPES}
_C_POSITION = len(_EXTENTS) + 3  # After beta, A and B.
_END = "ctx_end"


@attrs.frozen
class ContextKey:
    """An m by k times k by n product of `dtype`, whose rows lie `lda`, `ldb` and `ldc` elements apart."""

    dtype: Type
    m: Operand
    n: Operand
    k: Operand
    lda: Operand
    ldb: Operand
    ldc: Operand

    def __attrs_post_init__(self) -> None:
        if self.dtype not in PRODUCT_TYPES:
            raise IRTypeError(f"a microkernel takes {', '.join(map(str, PRODUCT_TYPES))}, not {self.dtype!r}")

    @property
    def extents(self) -> list[Operand]:
        return [getattr(self, name) for name in _EXTENTS]


def _keyed(name: str, key: ContextKey, *args: Operand) -> Call:
    if not isinstance(key, ContextKey):
        raise IRTypeError(f"{name} takes a ContextKey(dtype, {', '.join(_EXTENTS)}), got {key!r}")
    return Call(f"{name}.{key.dtype}", [*key.extents, *args])


def ctx_begin(key: ContextKey) -> Call:
    return _keyed("ctx_begin", key)


def ctx_end() -> Call:
    return Call(_END)


def ukernel(key: ContextKey, beta: Operand, a: Expr, b: Expr, c: Expr) -> Call:
    """Sets C to A·B if `beta` is 0, and to C + A·B if it is 1. The matrices are given as pointers."""
    return _keyed("ukernel", key, beta, a, b, c)


def is_begin(stmt: Stmt) -> bool:
    return isinstance(stmt, Call) and stmt.name in _BEGINS


def is_end(stmt: Stmt) -> bool:
    return isinstance(stmt, Call) and stmt.name == _END


def is_ukernel(stmt: Stmt) -> bool:
    return isinstance(stmt, Call) and stmt.name in _UKERNELS


def _check(integers: Sequence[str], pointers: Sequence[str], name: str, args: Sequence[Expr | None]) -> None:
    given = [arg for arg in args if arg is not None]
    if not len(args) == len(given) == len(integers) + len(pointers):
        raise IRTypeError(f"{name} takes ({', '.join([*integers, *pointers])}), got {len(given)} arguments")
    for role, arg in zip(integers, given):
        require_index(arg, f"{role} of {name}")
    for role, arg in zip(pointers, given[len(integers) :]):
        if arg.type is not ptr:
            raise IRTypeError(f"{role} of {name} must be a pointer, not {arg.type}")


def _mark(name: str, extents: Sequence[str]) -> Intrinsic:
    """No back end has a matrix unit to set up, so its code is a comment."""
    check = partial(_check, extents, (), name)
    return declare(Intrinsic(name, (), code=lambda site: f"// {name}", check=check, is_event=False))


def _ukernel(name: str) -> Intrinsic:
    return declare(Intrinsic(name, (_C_POSITION,), check=partial(_check, (*_EXTENTS, "beta"), "ABC", name)))


BEGINS = {dtype: _mark(name, _EXTENTS) for name, dtype in _BEGINS.items()}
END = _mark(_END, ())
UKERNELS = {dtype: _ukernel(name) for name, dtype in _UKERNELS.items()}
