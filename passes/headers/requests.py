"""What each send of a kernel needs in its header."""

from __future__ import annotations

from typing import NamedTuple

import attrs

from jitir.algebra.canonical import Algebra
from jitir.algebra.conditions import ALWAYS, Mask
from jitir.algebra.polynomials import Sum
from jitir.analysis.outline import Block, Outline, Place
from jitir.analysis.tiling import is_parallel_group
from jitir.ir.expr import Header
from jitir.ir.stmt import Send
from jitir.ir.types import Type, s32, u64
from jitir.values.levels import VOLATILE


class Field(NamedTuple):
    offset: int
    type: Type

    @classmethod
    def at(cls, offset: int, type_: Type) -> Field:
        """The sign of a field does not matter, so each width has one type."""
        return cls(offset, (s32 if type_.bits == 32 else u64).x(type_.lanes))

    @property
    def end(self) -> int:
        return self.offset + self.type.size


@attrs.define(eq=False)
class Request:
    """It has no fields if the send has a header in a buffer already, or is never enabled."""

    send: Send
    place: Place
    at: int
    block: Block  # The innermost loop or arm around it.
    path: tuple[Block, ...]  # The loops and arms that a header may be kept across, after the block that holds them.
    mask: Mask | None  # None if it depends on data.
    fields: tuple[Field, ...] = ()
    values: tuple[Sum, ...] = ()
    name: str = ""


def requests_of(outline: Outline, algebra: Algebra) -> dict[Place, Request]:
    found = {}
    for place in outline.places:
        if not isinstance(send := place.stmt, Send):
            continue
        mask, path = ALWAYS if send.mask is None else algebra.lift(send.mask), place.block.path
        request = Request(send, place, place.at, path[-1], _serial_part(path), mask if isinstance(mask, Mask) else None)
        if isinstance(header := send.address, Header) and mask != algebra.conditions.never:
            values = [algebra.lift(field) for field in header.fields]
            if all(isinstance(value, Sum) and value.level < VOLATILE for value in values):
                request.fields = tuple(map(Field.at, header.offsets, [field.type for field in header.fields]))
                request.values = tuple(map(algebra.polys.reduced, values, [field.type for field in request.fields]))
                request.name = header.name
        found[place] = request
    return found


def _serial_part(path: tuple[Block, ...]) -> tuple[Block, ...]:
    """The trips of a parallel loop are independent, so no header is kept from one to the next."""
    for at in range(len(path) - 1, 0, -1):
        loop = path[at].owner
        if path[at].is_loop and loop and loop.block.owner and is_parallel_group(loop.block.owner.stmt):
            return path[at:]
    return path
