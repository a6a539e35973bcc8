"""What a statement reads and writes, and whether the world can see it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from math import prod
from typing import NamedTuple

from jitir.algebra.canonical import Algebra
from jitir.ir.atomics import ATOMICS
from jitir.ir.expr import LOADS, Buffer, Expr, Load, Space, buffer_of, offset_of, span
from jitir.ir.intrinsics import intrinsic_named
from jitir.ir.message import Message
from jitir.ir.order import postorder
from jitir.ir.stmt import Call, Launch, Send, Stmt, Store
from jitir.ir.types import ptr, s64

_ONEDNN_PAYLOAD = re.compile(r"\w+\.(?:(byte|dword|qword|oword|hword)|[a-z]+(8|16|32|64))((?:[.x][0-9]{1,4})*)(?:\.|$)")
_WORD_BYTES = {"byte": 1, "dword": 4, "qword": 8, "oword": 16, "hword": 32}


class Access(NamedTuple):
    """`size` bytes from `offset`, or from each of its lanes. With no offset it may be anywhere in the buffer."""

    buffer: Buffer
    offset: Expr | None = None
    size: int = 0
    certain: bool = False  # It is a write that replaces every one of those bytes.


class Effects(NamedTuple):
    """Those of a statement itself, without the statements inside it."""

    reads: list[Access]
    writes: list[Access]
    is_opaque: bool = False  # jitir does not know all that it does, so it keeps its place among others like it.
    is_barrier: bool = False  # Other threads may read and write any memory but registers here.


def effects(stmt: Stmt) -> Effects:
    own = operation_effects(stmt)
    return own._replace(reads=loads_in(stmt.exprs) + own.reads)


def loads_in(exprs: Iterable[Expr]) -> list[Access]:
    loads = (node for node in postorder(e for e in exprs if e.summary & LOADS) if isinstance(node, Load))
    return [Access(load.buffer, load.offset, span(load.type, load.stride)) for load in loads]


def operation_effects(stmt: Stmt) -> Effects:
    """Without the loads in its operands."""
    if isinstance(stmt, Store):
        size = span(stmt.type, stmt.stride)
        certain = (stmt.mask is None or stmt.fill) and size == stmt.type.size
        return Effects([], [Access(stmt.buffer, stmt.offset, size, certain)])
    if isinstance(stmt, Send):
        return _of_send(stmt)
    if not isinstance(stmt, Call | Launch):
        return Effects([], [])
    reads = [Access(buffer_of(arg)) for arg in stmt.exprs if arg.type is ptr]
    is_barrier = isinstance(stmt, Launch) or intrinsic_named(stmt.name).is_barrier
    return Effects(reads, [Access(buffer) for buffer in stmt.writes], True, is_barrier)


def _of_send(send: Send) -> Effects:
    message, memory = send.message, Access(buffer_of(send.memory))
    reads = [Access(buffer_of(arg)) for arg in send.extra if arg is not None and arg.type is ptr]
    writes = []
    if send.header is not None:
        reads.append(Access(buffer_of(send.header), offset_of(send.header), message.address_at + send.header_type.size))
    elif message.type and send.address.type is not ptr:
        certain = message.op == "store" and send.mask is None
        memory = Access(memory.buffer, send.address, message.type.elem.size, certain)
    if send.data is not None:
        size = _payload_bytes(message)
        data = Access(buffer_of(send.data), offset_of(send.data) if size else None, size)
        if message.op == "load":
            writes.append(data._replace(certain=bool(size) and (send.mask is None or message.fills)))
        reads += [data] * (message.op != "load" or not size)
    writes += [memory] * (message.op not in ("load", "prefetch"))
    reads += [memory] * (message.op in ("load", "prefetch") or message.op in ATOMICS or not message.type)
    return Effects(reads, writes, is_opaque=not message.type)


def _payload_bytes(message: Message) -> int:
    """What a send moves, without any padding. 0 if that is not known."""
    if message.type:
        return message.type.size
    if message.op != "load" or not (match := _ONEDNN_PAYLOAD.match(message.name)):
        return 0
    word, bits, counts = match.groups()
    return (_WORD_BYTES[word] if word else int(bits) // 8) * prod(map(int, re.findall("[0-9]+", counts)))


def may_alias(a: Buffer, b: Buffer) -> bool:
    """Any two parameters or views may be one array."""
    return a is b or (a.space is b.space is not Space.REGISTER and not (a.size and b.size))


def may_overlap(a: Access, b: Access, algebra: Algebra) -> bool:
    """For two accesses that see the same values of their variables."""
    if a.buffer is not b.buffer:
        return may_alias(a.buffer, b.buffer)
    if a.offset is None or b.offset is None or (a.offset.summary | b.offset.summary) & LOADS:
        return True
    if algebra.data.is_data(a.offset) or algebra.data.is_data(b.offset):
        return True
    first, second = (algebra.exact_as(offset, s64) for offset in (a.offset, b.offset))
    if first.lanes > 1 or second.lanes > 1:  # Any lane of one may meet any lane of the other.
        gap = second.range.plus(first.range.scaled(-1))
    else:
        gap = algebra.polys.subtract(second, first).range
    return gap.clipped(1 - b.size, a.size - 1) is not None
