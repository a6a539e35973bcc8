"""Lets a dot read its operands from memory as 32-bit words, in place of one narrow element at a time.

C compilers do not see that unpacking, shuffling and packing again comes to one load.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import Any

import numpy as np

from jitir.backends.addresses import spacing
from jitir.backends.products import dot_code
from jitir.interp.dots import evaluate_dot
from jitir.interp.operators import from_stored, stored_dtype
from jitir.ir.dots import DOT, group_size
from jitir.ir.expr import Apply, Cast, Expr, Imm, Load, Shuffle, cast
from jitir.ir.intrinsics import Function, is_built_in, register
from jitir.ir.kernel import Kernel
from jitir.ir.types import Type, parse_type, s64, type_of, u32
from jitir.ir.visitor import Mutator
from jitir.limits import MAX_BUFFER_BYTES


def _evaluate(values: Sequence[Any], types: Sequence[Type], options: tuple[int | str, ...]) -> Any:
    elements, operands = [parse_type(str(name)) for name in options], list(values)
    for at, elem in enumerate(elements, 1):
        if types[at].elem is u32:
            stored = np.resize(values[at], types[0].lanes).view(stored_dtype(elem))
            operands[at] = from_stored(stored, elem)
    return evaluate_dot(operands, [types[0], *elements], ())


# Its options name the operands' elements. No text can spell its name, so it stays inside the emitter.
_DOT_OF_WORDS = register(Function("dot of words", lambda types, options: types[0], _evaluate, dot_code, in_place=True))


def _origins(operand: Expr) -> list[tuple[Expr, int]]:
    """For each lane, the node and the lane that it has behind any shuffles."""
    origins = [(operand, lane) for lane in range(operand.type.lanes)]
    while shuffles := {node: node.sources() for node in dict(origins) if isinstance(node, Shuffle)}:
        if any(part.type.elem is not operand.type.elem for node in shuffles for part in node.parts):
            break
        origins = [shuffles[node][lane] if node in shuffles else (node, lane) for node, lane in origins]
    return origins


def _load(type_: Type, origins: Sequence[tuple[Expr, int]]) -> Load | None:
    """Items of a type that start where these lanes do, if those are evenly spaced in one load."""
    source, first = origins[0]
    if not isinstance(source, Load) or any(node is not source for node, _ in origins):
        return None
    step, offset = spacing([lane for _, lane in origins]), source.offset
    if step is None or not 0 <= step * source.stride <= MAX_BUFFER_BYTES:
        return None
    skipped = first * source.stride
    if skipped:
        offset = Imm(s64.wrap(offset.bits + skipped)) if isinstance(offset, Imm) else cast(s64, offset) + skipped
    return Load(type_.x(len(origins) if step else 1), source.buffer, offset, step * source.stride)


def _words(operand: Expr) -> Expr:
    """One word for all lanes or one for each, or else the operand as it is."""
    origins, group, bits = _origins(operand), group_size(operand.type), operand.type.bits
    starts = origins[::group]
    is_packed = origins == [(node, lane + slot) for node, lane in starts for slot in range(group)]
    is_dense = all(isinstance(node, Load) and node.stride * 8 == bits for node, _ in starts)
    if is_packed and is_dense and (words := _load(u32, starts)) is not None:
        return words
    slots: list[Expr] = []
    for slot in range(group):
        if (items := _load(type_of(f"u{bits}"), origins[slot::group])) is None:
            return operand
        slots.append(Cast(u32.x(items.type.lanes), items) << slot * bits)
    return reduce(or_, slots)


class _Packer(Mutator):
    shares_answers = True

    def visit_apply(self, node: Apply) -> Expr:
        rebuilt = self.generic_visit(node)
        if node.name != DOT.name or not is_built_in(DOT):
            return rebuilt
        acc, a, b = rebuilt.children
        return Apply(_DOT_OF_WORDS.name, (acc, _words(a), _words(b)), (a.type.base, b.type.base))


def with_dots_on_words(kernel: Kernel) -> Kernel:
    return _Packer().mutate(kernel)
