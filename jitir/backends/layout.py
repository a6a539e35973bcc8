"""Finds the C type of each buffer's elements, and which accesses are sure to be aligned."""

from __future__ import annotations

from collections import defaultdict
from math import gcd, lcm

from jitir.analysis.ranges import Ranges
from jitir.backends.support import stored_as
from jitir.ir.atomics import ATOMICS
from jitir.ir.expr import Buffer, Expr, Load, Ptr, Space, buffer_of, offset_of
from jitir.ir.kernel import Kernel
from jitir.ir.order import postorder
from jitir.ir.stmt import Alloc, Call, Send, Stmt, Store, View
from jitir.ir.types import Type, ptr, u8
from jitir.ir.walk import statements
from jitir.values.intervals import Range, congruent

WIDEST = 16  # Bytes in the widest access, so no more alignment is ever needed.


def place_of(store: Store) -> Load:
    """The load that reads what a store writes."""
    return Load(store.type, store.buffer, store.offset, store.stride)


def data_of(send: Send) -> Load | None:
    """The registers of one of jitir's own sends."""
    type_, data = send.message.type, send.data
    return None if type_ is None or data is None else Load(type_, buffer_of(data), offset_of(data))


def addresses_of(send: Send) -> Expr:
    """Each lane's offset, or its slot in the header."""
    if send.header is None:
        return send.address
    return Load(send.header_type, buffer_of(send.header), offset_of(send.header))


def operands_of(stmt: Stmt) -> list[Expr]:
    """Its expressions, and a load for each place that a store or a send names by a pointer."""
    if isinstance(stmt, Store):
        return [*stmt.exprs, place_of(stmt)]
    if isinstance(stmt, Send) and stmt.message.type:
        return [*stmt.exprs, *(expr for expr in (addresses_of(stmt), data_of(stmt)) if expr is not None)]
    return list(stmt.exprs)


def nodes_of(kernel: Kernel) -> list[Expr]:
    return postorder(expr for stmt in statements(kernel) for expr in operands_of(stmt))


def _multiple(values: Range) -> int:
    return gcd(values.lo, values.step, WIDEST)


class Layout:
    """`ranges` also knows what divides each address, even one that is kept in a register buffer."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._steps: list[tuple[Stmt, list[Expr]]] = []  # Each statement, with the nodes that it is first to use.
        self._types: dict[Buffer, dict[Type, None]] = defaultdict(dict)  # Those with which each buffer is used.
        self._contents: dict[Buffer, int] = {}  # What divides every element of a register buffer.
        self._escaping: set[Buffer] = set()  # Those that a view, a call or an atomic may use with another type.
        self.nodes: set[Expr] = set()
        for stmt in statements(kernel):
            self._gather(stmt)
        for buffer in self._contents:
            if len({type_.bits for type_ in self._types[buffer]}) > 1:
                self._contents[buffer] = 1
        # Start from the best case, and give up what some store contradicts until none does.
        while self._lower_contents():
            pass

    def _gather(self, stmt: Stmt) -> None:
        if isinstance(stmt, Send) and stmt.message.type:
            self._types[buffer_of(stmt.memory)][stored_as(stmt.message.type)] = None
        elif isinstance(stmt, Alloc) and stmt.buffer.space is Space.REGISTER:
            self._contents[stmt.buffer] = WIDEST
        if isinstance(stmt, Send | Call):
            self._contents.update((buffer, 1) for buffer in stmt.writes if buffer in self._contents)
        if isinstance(stmt, View | Call) or (isinstance(stmt, Send) and stmt.message.op in ATOMICS):
            self._escaping.update(buffer_of(expr) for expr in stmt.exprs if expr.type is ptr)
        nodes = postorder(operands_of(stmt), self.nodes)
        self.nodes.update(nodes)
        self._steps.append((stmt, nodes))
        for node in nodes:
            if isinstance(node, Load):
                self._types[node.buffer][stored_as(node.type)] = None

    def _lower_contents(self) -> bool:
        self.ranges = Ranges.of_kernel(self._kernel)
        before = dict(self._contents)
        for param in self._kernel.params:
            if isinstance(buffer := param.symbol, Buffer):
                self._assume(buffer, lcm(param.align, buffer.elem.size if buffer.elem else 1))
        for stmt, nodes in self._steps:
            for node in nodes:
                if isinstance(node, Ptr):
                    self._assume(node, gcd(self.multiple(node.buffer), self.multiple(node.offset)))
                elif isinstance(node, Load) and node.type.is_int and self.is_aligned(node):
                    self._assume(node, self._contents.get(node.buffer, 1))
            if isinstance(stmt, Alloc):
                self._assume(stmt.buffer, WIDEST)
            elif isinstance(stmt, View) and stmt.buffer.elem:
                bytes_in = self.multiple(stmt.offset) * stmt.buffer.elem.size
                self._assume(stmt.buffer, gcd(self.multiple(stmt.parent), bytes_in))
            elif isinstance(stmt, Store) and stmt.buffer in self._contents:
                whole = stmt.type.is_int and self.is_aligned(place_of(stmt))
                stored = _multiple(self.ranges.as_type(stmt.value, stmt.type)) if whole else 1
                self._contents[stmt.buffer] = gcd(self._contents[stmt.buffer], stored)
        return self._contents != before

    def _assume(self, node: Expr, multiple: int) -> None:
        self.ranges.assume(node, congruent(node.type.lo, node.type.hi, 0, multiple))

    def multiple(self, node: Expr) -> int:
        """The largest power of two, up to `WIDEST`, that is known to divide each lane or an address."""
        return _multiple(self.ranges.of(node))

    def is_aligned(self, place: Load) -> bool:
        width = place.type.bits // 8
        return gcd(self.multiple(place.buffer), self.multiple(place.offset), place.stride) % width == 0

    def send_is_aligned(self, send: Send, type_: Type) -> bool:
        addresses = addresses_of(send)
        is_absolute = send.address.type is ptr and buffer_of(send.memory).space is Space.GLOBAL
        start = WIDEST if is_absolute else self.multiple(send.memory)
        return gcd(start, self.multiple(addresses)) % (type_.bits // 8) == 0

    def element(self, buffer: Buffer) -> Type:
        """The type with which to declare a buffer. Any other can still be read from it."""
        wanted = stored_as(buffer.elem) if buffer.elem else max(self._types[buffer], key=lambda t: t.bits, default=u8)
        return wanted if self.multiple(buffer) % wanted.size == 0 else u8

    def is_plain(self, buffer: Buffer) -> bool:
        """Whether an array of its elements is aligned enough for every use of an alloc."""
        widest = max((type_.bits for type_ in self._types[buffer]), default=0)
        return buffer not in self._escaping and widest <= self.element(buffer).bits
