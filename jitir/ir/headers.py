"""The meaning of a `Header`: a new buffer that holds its fields. Whatever runs or emits a kernel starts here."""

from __future__ import annotations

import attrs

from jitir.ir.expr import Buffer, Header
from jitir.ir.kernel import Kernel
from jitir.ir.message import SMALLEST_HEADER
from jitir.ir.stmt import Alloc, Send, Seq, Stmt, Store
from jitir.ir.visitor import Mutator
from jitir.ir.walk import statements


def with_stored_header(send: Send, header: Header) -> list[Stmt]:
    buffer, origin = Buffer(header.name, max(header.offsets[-1], SMALLEST_HEADER)), send.origin
    stores = [Store(buffer, offset, field, **origin) for offset, field in zip(header.offsets, header.fields)]
    return [Alloc(buffer, **origin), *stores, attrs.evolve(send, address=buffer)]


class _Storer(Mutator):
    def visit_send(self, send: Send) -> Stmt:
        return Seq(with_stored_header(send, send.address)) if isinstance(send.address, Header) else send


def with_stored_headers(kernel: Kernel) -> Kernel:
    if any(isinstance(stmt, Send) and isinstance(stmt.address, Header) for stmt in statements(kernel)):
        return _Storer().mutate(kernel)
    return kernel
