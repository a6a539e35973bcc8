"""Turns each run of lets and stores into a graph of single operations, which may be put in another order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate, groupby
from typing import Any

import attrs

from jitir.analysis.effects import Access, may_overlap, operation_effects
from jitir.analysis.outline import Outline, Place
from jitir.analysis.registers import last_uses
from jitir.backends.layout import place_of
from jitir.ir.expr import (
    LOADS,
    TRAPS,
    Apply,
    Binary,
    Buffer,
    Dim,
    Expr,
    Imm,
    Load,
    Ptr,
    Shuffle,
    Space,
    Unary,
    Var,
    cast,
    span,
)
from jitir.ir.ops import DIVISIONS, Op
from jitir.ir.order import postorder
from jitir.ir.pins import HIDDEN, PINNABLE, PINNED
from jitir.ir.stmt import Alloc, For, Let, Send, Stmt, Store, View
from jitir.ir.types import Type, ptr, s32, s64
from jitir.ir.walk import let_value

WORD = 4  # Bytes. Sizes are in words of one thread: a register of NVIDIA's.
_MOST_COMPARED = 128  # Earlier accesses to an array that a new one is told apart from. Any before those stay before it.
_CHEAP = 2  # Instructions. A dearer operation needs temporaries, and is never repeated.
_DIVISION = 8
_LOAD_COSTS = {"igc": 4}  # Instructions. Its loads hold no offset, so each computes an address.
_DEEPEST_INDEX = 12


@attrs.define(eq=False)
class Node:
    """One operation. `stmt` is over the variables of its operands, and is None for an input.

    A `Send` gets registers of its own when it is written. `payload` is the variable that it loads, or what it stores.
    """

    stmt: Let | Store | Send | None
    name: str
    size: int  # Words that its value takes.
    operands: tuple[int, ...] = ()
    after: tuple[int, ...] = ()  # Accesses to memory that must come first.
    cost: int = 1
    temporaries: int = 0
    is_load: bool = False
    repeatable: bool = False  # Doing it again later gives the same value.
    payload: Expr | None = None


@attrs.define(eq=False)
class Graph:
    """The nodes are in the run's own order. Inputs are in registers when it starts, and `outputs` when it ends.

    `closing` gives outputs their old names and places. `background` is the words that pass through unused.
    """

    places: list[Place]
    nodes: list[Node] = attrs.Factory(list)
    variables: dict[Expr, int] = attrs.Factory(dict)  # The node of each variable that the statements mention.
    inputs: list[int] = attrs.Factory(list)
    outputs: list[int] = attrs.Factory(list)
    opening: list[Stmt] = attrs.Factory(list)  # Allocs, and reads of the inputs that are in register arrays.
    closing: list[Stmt] = attrs.Factory(list)
    background: int = 0

    @property
    def runs(self) -> float:
        return self.places[0].block.weight

    @property
    def operations(self) -> list[int]:
        return [at for at, node in enumerate(self.nodes) if node.stmt]


def graphs_of(outline: Outline, lanes: int = 1) -> list[Graph]:
    """A graph for each run. Arrays that are different parameters are taken not to overlap.

    `lanes` GPU threads share each vector and register array.
    """
    whole = _Kernel(outline, lanes)
    return [_Builder(whole, places).graph for places in whole.runs()]


def held_words(outline: Outline) -> list[int]:
    """The words in lets, counters and register arrays as each statement starts."""
    return _Kernel(outline, 1).held


class _Kernel:
    """What the runs of a kernel share."""

    def __init__(self, outline: Outline, lanes: int) -> None:
        self.lanes = lanes
        self.outline, self.algebra, self.promoted = outline, outline.algebra(), _promotable(outline.places)
        self.roots: dict[Expr, Buffer] = {}  # The array that each view is part of.
        self.lives: dict[Expr, tuple[int, int]] = {}  # The first and last statement at which each symbol is held.
        changes, uses = [0] * (len(outline.places) + 1), last_uses(outline)
        for place in outline.places:
            stmt = place.stmt
            if isinstance(stmt, View):
                self.roots[stmt.buffer] = self.root(stmt.parent)
            elif isinstance(stmt, Let | Alloc | For):
                use = place if isinstance(stmt, For) else uses.get(stmt.binds, place)
                end = use.within(place.block).end
                # A use in a nested block may come round again, so the symbol outlives that block's runs.
                self.lives[stmt.binds] = place.at, end + (use.block is not place.block or isinstance(stmt, For))
                changes[place.at + 1] += self.words(stmt.binds)
                changes[end + 1] -= self.words(stmt.binds)
        self.written = {self.root(buffer) for place in outline.places for buffer in place.stmt.writes}
        self.held = list(accumulate(changes))  # Words, as each statement starts.

    def words(self, value: Expr) -> int:
        """Masks have registers of their own."""
        if isinstance(value, Buffer):
            return -(-value.size // (WORD * self.lanes)) if value.space is Space.REGISTER else 0
        return 0 if value.type.is_bool else -(-value.type.elem.size * -(-value.type.lanes // self.lanes) // WORD)

    def root(self, buffer: Buffer) -> Buffer:
        return self.roots.get(buffer, buffer)

    def runs(self) -> Iterator[list[Place]]:
        def is_plain(place: Place) -> bool:
            stmt = place.stmt
            return stmt.data in self.promoted if isinstance(stmt, Send) else isinstance(stmt, Let | Store | Alloc)

        for block in dict.fromkeys(place.block for place in self.outline.places):
            yield from (list(places) for is_run, places in groupby(block.places, is_plain) if is_run)


class _Builder:
    def __init__(self, kernel: _Kernel, places: list[Place]) -> None:
        self.kernel, self.graph = kernel, Graph(places)
        self.start, self.end = places[0].at, places[-1].at
        self.written = {kernel.root(buffer) for place in places for buffer in place.stmt.writes}
        self.meanings: dict[Expr, Expr] = {}  # Of each expression of the input that no store can change.
        self.numbered: dict[Expr, Var] = {}  # Equal operations share a node.
        self.data: set[Expr] = set()  # The variables that are not indices.
        self.accesses: dict[Buffer, list[tuple[Access, bool, int]]] = defaultdict(list)
        self.earlier: dict[Buffer, list[int]] = defaultdict(list)
        self.promoted, self.dropped = kernel.promoted, dict[Buffer, Alloc]()
        self.cells: dict[Load, Expr] = {}  # What each element of a promoted array holds now.
        self.stored: dict[Load, Store] = {}
        self.graph.background = kernel.held[self.start]
        handlers: dict[type, Any] = {Let: self._let, Store: self._store, Alloc: self._alloc, Send: self._send}
        for place in places:
            self.stmt = place.stmt
            handlers[type(self.stmt)](self.stmt)
        self._close()

    def _let(self, let: Let) -> None:
        self.meanings[let.var] = self._flat([let_value(let)], let.var.name)[0]

    def _alloc(self, alloc: Alloc) -> None:
        if alloc.buffer in self.promoted and self.kernel.lives[alloc.buffer][1] <= self.end:
            self.dropped[alloc.buffer] = alloc
        else:
            self.graph.opening.append(alloc)
            self.graph.background += self.kernel.words(alloc.buffer)

    def _send(self, send: Any) -> None:
        """A send of one lane with no mask is a plain load or store."""
        type_, is_load = send.message.type, send.message.op == "load"
        cell, is_plain = Load(type_, send.data), type_.lanes == 1 and send.mask is None
        if is_plain and is_load:
            return self._store(Store(send.data, 0, Load(type_, send.memory, send.address), **send.origin))
        if is_plain:
            return self._store(Store(send.memory, send.address, cell, **send.origin))
        new = send.with_exprs(self._flat(list(send.exprs)))
        var = Var(send.data.name, type_) if is_load else None
        payload = self._cell(cell) if var is None else var
        operands = self._operands((*new.exprs, payload))
        at = self._add(
            Node(new, send.data.name, self.kernel.words(payload) * is_load, operands, is_load=is_load, payload=payload),
            var,
        )
        if is_load:
            self.data.add(payload)
            self._set(cell, Store(send.data, 0, payload, **send.origin))
        if self.kernel.root(send.memory) in self.written:
            self._order(at, Access(send.memory, new.address, type_.elem.size), not is_load)

    def _set(self, cell: Load, store: Store) -> None:
        self._account_for(cell)
        self.cells[cell], self.stored[cell] = cast(cell.type, store.value), store

    def _store(self, store: Store) -> None:
        new = store.with_exprs(self._flat(list(store.exprs), store.buffer.name))
        if store.buffer in self.promoted:
            self._set(Load(store.type, store.buffer, store.offset), new)
        else:
            new = attrs.evolve(new, offset=self._address(new))
            at = self._add(Node(new, store.buffer.name, 0, self._operands(new.exprs)))
            self._order(at, operation_effects(new).writes[0], True)

    def _flat(self, roots: list[Expr], name: str = "t") -> list[Expr]:
        """The roots over the variables of nodes. Indices and signs stay in their users, which apply them for free."""
        found: dict[Expr, Expr] = {}
        pinned = [root.args[0] for root in roots if isinstance(root, Apply) and root.name == PINNED.name]
        for old in postorder(roots, self.meanings):
            if isinstance(old, Var):
                self.meanings[old] = self._input(old)
                continue
            new = old.with_children([found[c] if c in found else self.meanings[c] for c in old.children])
            if isinstance(new, Load) and new.buffer in self.promoted:
                new = self._cell(new)
            elif isinstance(new, Load):
                placed = Load(new.type, new.buffer, self._address(new), new.stride)
                if old in pinned:
                    self.numbered.pop(placed, None)
                new = self._operation(placed, name if old in roots or old in pinned else "t")
            elif isinstance(new, Apply) and new.name == PINNED.name:
                new = new.args[0]
            elif not self._is_free(new, is_named=old is roots[0] and isinstance(self.stmt, Let)):
                new = self._operation(new, name if old in roots else "t")
            (found if old.summary & LOADS else self.meanings)[old] = new
        return [found[root] if root in found else self.meanings[root] for root in roots]

    def _address(self, access: Load | Store) -> Expr:
        """As a 64-bit base plus a constant, which the instruction holds. Compilers do not find that round a pin."""
        offset, algebra = access.offset, self.kernel.algebra
        if access.buffer.space is not Space.GLOBAL or not self._is_index(offset) or offset.summary & TRAPS:
            return offset
        whole = algebra.exact_as(offset, s64)
        base = whole.shifted(-whole.const)
        if whole.is_const or not whole.const or not base.range.fits(s64) or not s32.lo <= whole.const <= s32.hi:
            return offset
        return cast(s64, algebra.write(base, s32 if base.range.fits(s32) else s64)) + Imm(whole.const, s64)

    def _is_free(self, value: Expr, is_named: bool) -> bool:
        if value.is_const or value.type is ptr or not value.children:
            return True
        if isinstance(value, Apply) and value.name == HIDDEN.name:
            return value.args[0].is_const
        if value.depth > _DEEPEST_INDEX:
            return False
        if isinstance(value, Shuffle) and value.is_broadcast:
            return True
        if value.type.is_float:
            is_sign = isinstance(value, Unary) or (isinstance(value, Apply) and value.name == "abs")
            return is_sign and value.depth == 2
        if not self._is_index(value):
            return False
        is_offset = isinstance(value, Binary) and value.op in (Op.ADD, Op.SUB) and value.depth == 2 and value.b.is_const
        return is_offset or not is_named

    def _is_index(self, value: Expr) -> bool:
        return not any(node.type.is_float or isinstance(node, Load) or node in self.data for node in postorder([value]))

    def _operands(self, exprs: tuple[Expr, ...]) -> tuple[int, ...]:
        variables = self.graph.variables
        return tuple([variables[node] for node in postorder(exprs) if node in variables])

    def _add(self, node: Node, var: Var | None = None) -> int:
        at = len(self.graph.nodes)
        self.graph.nodes.append(node)
        if var is not None:
            self.graph.variables[var] = at
        return at

    def _input(self, var: Var) -> Var:
        """Parameters are in constant memory, and the grid's variables can be read again, so neither takes a node."""
        if self.kernel.outline.data.is_data(var):
            self.data.add(var)
        if var in self.kernel.lives:
            self.graph.inputs.append(self._add(Node(None, var.name, self.kernel.words(var)), var))
            self.graph.background -= self.kernel.words(var)
        return var

    def _account_for(self, cell: Load) -> None:
        if cell not in self.cells and cell.buffer not in self.dropped:
            self.graph.background -= self.kernel.words(cell)

    def _cell(self, cell: Load) -> Expr:
        self._account_for(cell)
        if cell not in self.cells:
            var = self.cells[cell] = Var(cell.buffer.name, cell.type)
            self.data.add(var)
            if (alloc := self.dropped.get(cell.buffer)) and alloc not in self.graph.opening:  # It is read unset.
                self.graph.opening.append(alloc)
            self.graph.opening.append(Let(var, cell, **self.stmt.origin))
            self.graph.inputs.append(self._add(Node(None, var.name, self.kernel.words(var)), var))
        return self.cells[cell]

    def _operation(self, value: Expr, name: str) -> Var:
        if value in self.numbered:
            return self.numbered[value]
        var, is_index = Var(name, value.type), self._is_index(value)
        node = Node(Let(var, value, **self.stmt.origin), name, self.kernel.words(var), self._operands((value,)))
        at = self._add(node, var)
        if is_index:
            assert isinstance(node.stmt, Let)
            self.kernel.outline.ranges.define(node.stmt)  # To tell accesses apart.
        else:
            self.data.add(var)
        if isinstance(value, Load):
            node.is_load = value.buffer.space is not Space.REGISTER
            node.cost = _LOAD_COSTS.get(self.kernel.outline.kernel.target.compiler, 1) if node.is_load else 1
            if self.kernel.root(value.buffer) in self.written:
                self._order(at, Access(value.buffer, value.offset, span(value.type, value.stride)), False)
                return var
            is_constant = self.kernel.root(value.buffer) not in self.kernel.written
            node.repeatable = is_constant and value.buffer.space is Space.GLOBAL and value.type in PINNABLE
        else:
            is_division = isinstance(value, Binary) and value.op in DIVISIONS
            called = self.kernel.outline.costs.own(value) if isinstance(value, Apply) else 1
            node.cost = _DIVISION if is_division else called
            node.temporaries = 4 * node.size * (node.cost > _CHEAP)
            is_alike = all(child.type is value.type for child in value.children)
            node.repeatable = node.cost <= _CHEAP and value.type in PINNABLE and is_alike and not is_index
        self.numbered[value] = var
        return var

    def _order(self, at: int, access: Access, is_write: bool) -> None:
        """Keep an access behind those that it may conflict with."""
        root = self.kernel.root(access.buffer)
        recent, algebra = self.accesses[root], self.kernel.algebra
        if len(recent) == _MOST_COMPARED:
            self.graph.nodes[at].after = (*self.earlier[root], *(node for _, _, node in recent))
            self.earlier[root], self.accesses[root] = [at], []
            return
        conflicts = [
            node
            for other, writes, node in recent
            if (writes or is_write) and (other.buffer is not access.buffer or may_overlap(other, access, algebra))
        ]
        self.graph.nodes[at].after = (*self.earlier[root], *conflicts)
        recent.append((access, is_write, at))

    def _close(self) -> None:
        graph, lives = self.graph, self.kernel.lives
        for place in graph.places:
            if isinstance(let := place.stmt, Let) and lives[let.var][1] > self.end:
                graph.closing.append(Let(let.var, self.meanings[let.var], **let.origin))
        graph.closing += [store for store in self.stored.values() if lives[store.buffer][1] > self.end]
        kept = [var for var in graph.variables if var in lives and lives[var][1] > self.end]
        kept += [value for cell, value in self.cells.items() if lives[cell.buffer][1] > self.end]
        graph.outputs = list(self._operands((*kept, *(expr for stmt in graph.closing for expr in stmt.exprs))))
        _drop_unused(graph)


def _promotable(places: list[Place]) -> set[Buffer]:
    """The register arrays that are used as so many variables: whole elements of one type, at constant offsets."""
    types: dict[Buffer, set[Type | None]] = defaultdict(set)
    seen: set[Expr] = set()
    for place in places:
        nodes, stmt = postorder(place.exprs, seen), place.stmt
        seen.update(nodes)
        accesses = [node for node in nodes if isinstance(node, Load)]
        escaping = [node.buffer for node in nodes if isinstance(node, Ptr | Dim)]
        if isinstance(stmt, Store):
            accesses.append(place_of(stmt))
            escaping += [stmt.buffer] * (stmt.mask is not None or stmt.value.type.lanes != stmt.type.lanes)
        elif (payload := _payload(stmt)) is not None:
            accesses.append(payload)
        else:
            escaping += [expr for expr in place.exprs if isinstance(expr, Buffer)]
        for buffer in escaping:
            types[buffer].add(None)
        for access in accesses:
            type_, offset = access.type, access.offset
            is_cell = isinstance(offset, Imm) and offset.type is s32 and not offset.bits % type_.size
            is_whole = access.stride * 8 == type_.bits and not access.summary & TRAPS
            types[access.buffer].add(type_ if is_cell and is_whole else None)
    return {b for b, used in types.items() if b.space is Space.REGISTER and len(used) == 1 and None not in used}


def _payload(send: Stmt) -> Load | None:
    """The registers of a send that only loads all of them, or only stores them."""
    if not isinstance(send, Send) or not isinstance(send.data, Buffer) or send.address.type is ptr or send.extra:
        return None
    message = send.message
    is_simple = message.op == "store" or (message.op == "load" and (send.mask is None or message.fills))
    return Load(message.type, send.data) if message.type and is_simple and not send.suffix else None


def _drop_unused(graph: Graph) -> None:
    """A node that nothing needs becomes like an input that nothing reads."""
    needed = set(graph.outputs)
    for at in reversed(range(len(graph.nodes))):
        node = graph.nodes[at]
        if at in needed or (node.stmt and not node.is_load and not isinstance(node.stmt, Let)):
            needed.update(node.operands + node.after)
        else:
            node.stmt, node.operands, node.after = None, (), ()
    graph.inputs = [at for at in graph.inputs if at in needed]
