"""The meaning of a `Header`: a new buffer that holds its fields. Whatever runs or emits a kernel starts here."""

from __future__ import annotations

import attrs

from jitir.ir.expr import Buffer, Header
from jitir.ir.kernel import Kernel
from jitir.ir.message import SMALLEST_HEADER
from jitir.ir.stmt import Alloc, Send, Seq, Stmt, Store
from jitir.ir.walk import statements


def with_stored_header(send: Send, header: Header) -> list[Stmt]:
    buffer, origin = Buffer(header.name, max(header.offsets[-1], SMALLEST_HEADER)), send.origin
    stores = [Store(buffer, offset, field, **origin) for offset, field in zip(header.offsets, header.fields)]
    return [Alloc(buffer, **origin), *stores, attrs.evolve(send, address=buffer)]


def _stored(stmt: Stmt) -> list[Stmt]:
    if isinstance(stmt, Send) and isinstance(stmt.address, Header):
        return with_stored_header(stmt, stmt.address)
    return [stmt.with_blocks([_block(body) for body in stmt.blocks])]


def _block(body: Seq) -> Seq:
    return Seq(new for stmt in body.stmts for new in _stored(stmt))


def with_stored_headers(kernel: Kernel) -> Kernel:
    if any(isinstance(stmt, Send) and isinstance(stmt.address, Header) for stmt in statements(kernel)):
        return kernel.with_body(_block(kernel.body))
    return kernel
