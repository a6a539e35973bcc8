"""The evaluator. It compiles a kernel once, and then runs any number of threads through it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from jitir.errors import JitirError, RunError, VerifyError
from jitir.interp import dots, math, microkernels, opaque  # noqa: F401 - They give calls their meanings.
from jitir.interp.effects import Action, Compiled, compile_call, compile_send, compile_store
from jitir.interp.memory import Pointer, elements_spanned
from jitir.interp.operators import Value, dtype_of
from jitir.interp.slots import Slots, Step
from jitir.interp.thread import Thread
from jitir.ir.atomics import ATOMICS
from jitir.ir.expr import GRID_VARS, Expr, Space, buffer_of
from jitir.ir.headers import with_stored_headers
from jitir.ir.kernel import Kernel, Module
from jitir.ir.shapes import dense_strides
from jitir.ir.stmt import Alloc, Call, For, If, Launch, Let, Send, Seq, Stmt, StmtGroup, Store, Switch, View, While
from jitir.ir.types import ptr, s32
from jitir.ir.verify import verify
from jitir.ir.walk import let_value

_OPERATORS_PER_STEP, _LANES_PER_STEP, _BYTES_PER_STEP = 8, 64, 1 << 15
_STEPS_PER_ACCESS = 3  # For a send that runs on memory. An atomic makes one access for each lane.


class _Block(NamedTuple):
    statements: list[tuple[Stmt, list[Step], Action]]
    steps: int  # What one run counts towards the limit, without the blocks inside it.


def _weight(stmt: Stmt, operators: int) -> int:
    """A statement is one step, or several if it is large, so that the limit bounds time and memory."""
    size = stmt.buffer.size if isinstance(stmt, Alloc) else 0
    lanes = 1
    for expr in stmt.exprs:
        lanes = max(lanes, expr.type.lanes)
        if expr.type is ptr and isinstance(stmt, (Call, Send)) and buffer_of(expr).space is Space.REGISTER:
            size += buffer_of(expr).size
    if isinstance(stmt, Send) and stmt.message.type:
        operators += _OPERATORS_PER_STEP * _STEPS_PER_ACCESS * (lanes if stmt.message.op in ATOMICS else 1)
    return (1 + operators // _OPERATORS_PER_STEP) * (1 + lanes // _LANES_PER_STEP) + size // _BYTES_PER_STEP


def _run(block: _Block, thread: Thread, values: list[Any]) -> Iterator[Stmt]:
    thread.spend(block.steps)
    for stmt, steps, action in block.statements:
        try:
            for step in steps:
                step(values)
            pauses = action(thread, values)
            if pauses is not None:
                yield from pauses
        except JitirError as error:
            error.loc = error.loc or stmt.loc
            raise


def _holds(cond: Value) -> Value:
    if not cond.ndim:
        return cond
    if cond.any() != cond.all():
        raise RunError("the lanes of a branch's condition disagree")
    return cond[0]


class Program:
    def __init__(self, kernel: Kernel, host_of: Module | None = None, one_nan: bool = False) -> None:
        try:
            verify(host_of or kernel)
        except VerifyError as error:
            raise RunError(error.cause, error.loc) from None
        self.kernel = kernel
        self._slots = Slots(one_nan)
        for symbol in (*GRID_VARS, *(param.symbol for param in kernel.params)):
            self._slots.bind(symbol)
        with np.errstate(all="ignore"):
            self._body = self._block(with_stored_headers(kernel).body)

    def start(self, thread: Thread, inputs: Mapping[Expr, Any]) -> Iterator[Stmt]:
        """A run of one thread, which pauses at each barrier by yielding it. Drive it with numpy's warnings off.

        `inputs` has a numpy value for each scalar parameter and grid variable, and a `Pointer` for each buffer.
        """
        thread.values = self._values(inputs)
        return self._to_the_end(thread)

    def _to_the_end(self, thread: Thread) -> Iterator[Stmt]:
        yield from _run(self._body, thread, thread.values)
        if thread.context is not None:
            raise RunError(f"{self.kernel.name} ends while the context {thread.context} is open")

    def run(self, thread: Thread, inputs: Mapping[Expr, Any]) -> Thread:
        """Run a thread to its end, straight through any barrier."""
        with np.errstate(all="ignore"):
            for _ in self.start(thread, inputs):
                pass
        return thread

    def evaluate(self, expr: Expr, inputs: Mapping[Expr, Any]) -> Value:
        """The value of an expression of the parameters."""
        with np.errstate(all="ignore"):
            steps = self._slots.steps([expr])
            values = self._values(inputs)
            for step in steps:
                step(values)
        return values[self._slots.of[expr]]

    def _values(self, inputs: Mapping[Expr, Any]) -> list[Any]:
        values = self._slots.initial.copy()
        for symbol, value in inputs.items():
            values[self._slots.of[symbol]] = value
        return values

    def _block(self, body: Seq) -> _Block:
        statements = []
        for stmt in body.stmts:
            compile_stmt: Callable[[Any, Any], Compiled] = _COMPILERS[stmt.__class__]
            exprs, action = compile_stmt(self, stmt)
            statements.append((stmt, self._slots.steps(exprs), action))
        return _Block(statements, 1 + sum([_weight(stmt, len(steps)) for stmt, steps, _ in statements]))

    def _operands(self, stmt: Stmt) -> list[int]:
        self._slots.steps(stmt.exprs)
        return [self._slots.of[expr] for expr in stmt.exprs]

    def _let(self, stmt: Let) -> Compiled:
        value = let_value(stmt)
        self._slots.steps([value])
        source, target = self._slots.of[value], self._slots.bind(stmt.var)

        def run(thread: Thread, values: list[Any]) -> None:
            values[target] = values[source]

        return [value], run

    def _alloc(self, stmt: Alloc) -> Compiled:
        buffer, target = stmt.buffer, self._slots.bind(stmt.buffer)
        shape = (buffer.size // (buffer.elem.size if buffer.elem else 1),)

        def run(thread: Thread, values: list[Any]) -> None:
            values[target] = Pointer(thread.allocate(buffer), 0, 0, buffer.size, shape, (1,))

        return (), run

    def _view(self, stmt: View) -> Compiled:
        (parent, *operands), target, rank = (
            self._operands(stmt),
            self._slots.bind(stmt.buffer),
            stmt.buffer.rank,
        )
        width = stmt.buffer.elem.size if stmt.buffer.elem else 1

        def run(thread: Thread, values: list[Any]) -> None:
            base, (offset, *extents) = values[parent], (int(values[slot]) for slot in operands)
            shape, strides = extents[:rank], extents[rank:] or dense_strides(extents[:rank])
            start, length = base.offset + offset * width, elements_spanned(shape, strides) * width
            if offset < 0 or not 0 <= min(shape + strides) <= max(shape + strides) <= s32.hi:
                raise RunError(f"the view {stmt.buffer.name} has a negative or huge offset, size or stride")
            if length and start + length > base.limit:
                raise RunError(f"the view {stmt.buffer.name} lies outside {base.memory.name}")
            values[target] = Pointer(base.memory, start, base.first, base.limit, shape, strides)

        return stmt.exprs, run

    def _for(self, stmt: For) -> Compiled:
        operands, counter = self._operands(stmt), self._slots.bind(stmt.var)
        body, type_, dtype = self._block(stmt.body), stmt.var.type, dtype_of(stmt.var.type)

        def run(thread: Thread, values: list[Any]) -> Iterator[Stmt]:
            init, bound, step = (type_.wrap(int(values[slot])) for slot in operands)
            if step <= 0:
                raise RunError(f"the step of a loop must be positive, got {step}")
            if (bound - init) // step * body.steps > thread.max_steps:
                thread.cut_short()
            for index in range(init, bound, step):
                values[counter] = dtype(index)
                yield from _run(body, thread, values)
                if index + step > type_.hi:
                    raise RunError(f"the counter {stmt.var.name} wraps")

        return stmt.exprs, run

    def _while(self, stmt: While) -> Compiled:
        (cond,), test, body = self._operands(stmt), self._slots.steps(stmt.exprs), self._block(stmt.body)

        def run(thread: Thread, values: list[Any]) -> Iterator[Stmt]:
            while _holds(values[cond]):
                yield from _run(body, thread, values)
                thread.spend(_weight(stmt, len(test)))
                for step in test:
                    step(values)

        return stmt.exprs, run

    def _if(self, stmt: If) -> Compiled:
        (cond,), then, otherwise = self._operands(stmt), self._block(stmt.then), self._block(stmt.otherwise)
        return stmt.exprs, lambda thread, values: _run(then if _holds(values[cond]) else otherwise, thread, values)

    def _switch(self, stmt: Switch) -> Compiled:
        (selector,), default = self._operands(stmt), self._block(stmt.default)
        cases = {value: self._block(body) for value, body in stmt.cases}
        return stmt.exprs, lambda thread, values: _run(cases.get(int(values[selector]), default), thread, values)

    def _group(self, stmt: StmtGroup) -> Compiled:
        body = self._block(stmt.body)
        return (), lambda thread, values: _run(body, thread, values)

    def _launch(self, stmt: Launch) -> Compiled:
        operands = self._operands(stmt)

        def run(thread: Thread, values: list[Any]) -> None:
            thread.launch(stmt, [int(values[slot]) for slot in operands[:3]], [values[s] for s in operands[3:]])

        return stmt.exprs, run


_COMPILERS: dict[type, Callable[[Any, Any], Compiled]] = {
    Let: Program._let,
    Alloc: Program._alloc,
    View: Program._view,
    For: Program._for,
    While: Program._while,
    If: Program._if,
    Switch: Program._switch,
    StmtGroup: Program._group,
    Launch: Program._launch,
    Store: lambda program, stmt: compile_store(stmt, program._slots),
    Send: lambda program, stmt: compile_send(stmt, program._slots),
    Call: lambda program, stmt: compile_call(stmt, program._slots),
}
