"""Builds a kernel statement by statement, as a Python program runs."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from numbers import Integral
from typing import Any, Self

import attrs

from jitir.analysis.ranges import Ranges
from jitir.build.blocks import Block, Blocks, checked_name, locate, located, python_integer, user_line
from jitir.build.reads import with_reads_inlined
from jitir.build.tensors import Indexed, Registers, Tensor, check_extents, in_memory, row_major
from jitir.errors import IRTypeError, UsageError
from jitir.ir.contexts import PRODUCT_TYPES, ContextKey, ctx_begin, ctx_end, ukernel
from jitir.ir.expr import (
    ZERO,
    Binary,
    Buffer,
    Dim,
    Expr,
    Imm,
    Load,
    Operand,
    Shuffle,
    Space,
    Var,
    as_expr,
    buffer_of,
    cast,
)
from jitir.ir.kernel import Kernel, Module, Param
from jitir.ir.lanes import repeat_lanes
from jitir.ir.make import div_up, vector
from jitir.ir.ops import Op
from jitir.ir.stmt import Alloc, Call, For, If, Launch, Let, Seq, Stmt, StmtGroup, Store, Switch, While
from jitir.ir.target import DEFAULT_TARGET, Target
from jitir.ir.types import Type, common_type, s32, s64
from jitir.ir.verify import verify

Extents = Sequence[Operand | None]
_LONGEST_STEP = 100  # Nodes.
_MOST_SPELLED_OUT = 32  # Items. A longer array gets its first values in a loop.


def _three(extents: Any) -> tuple[Any, Any, Any]:
    items = list(extents) if isinstance(extents, tuple | list) else [extents]
    if not 1 <= len(items) <= 3:
        raise UsageError(f"expected one to three extents, got {len(items)}")
    x, y, z, *_ = *items, 1, 1
    return x, y, z


def _or_dims(buffer: Buffer, kind: str, extents: Extents) -> tuple[Expr, ...]:
    return tuple(Dim(buffer, axis, kind) if extent is None else as_expr(extent) for axis, extent in enumerate(extents))


def _argument(arg: Any) -> Any:
    if getattr(arg, "ndim", 0):
        raise IRTypeError("an array is passed when the program runs: declare it with `buffer`, and pass that tensor")
    return arg.buffer if isinstance(arg, Indexed) else arg


def _require_elements(role: str, matrix: Expr, wanted: Type) -> None:
    """Unsigned memory may hold the bits of a wider type."""
    elem = buffer_of(matrix).elem or wanted
    if elem is not wanted and not (elem.is_int and not elem.signed and wanted.bits > 8):
        raise IRTypeError(f"{role} of this microkernel must hold {wanted}, and {buffer_of(matrix).name} holds {elem}")


class Builder:
    """Collects one kernel. In a `with` block, even an error of an operator gets the user's line.

    With `widen`, the offsets into an array that may span more than 2 GiB are computed in 64 bits.
    """

    @located
    def __init__(
        self, name: str, threads: int | Sequence[int] = 1, target: Target | str = DEFAULT_TARGET, widen: bool = True
    ) -> None:
        if not isinstance(target, Target | str):
            raise IRTypeError(f"expected a Target or the name of one, got {target!r}")
        x, y, z = (python_integer(count, "a number of threads") for count in _three(threads))
        self._head = Kernel(checked_name(name), (), (), threads=(x, y, z)).with_target(target)
        self._widen = widen
        self._launched: dict[str, Kernel] = {}
        self._blocks = Blocks()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        locate(error)

    @located
    def scalar(self, name: str, type: Type = s32, range: tuple[int, int] | None = None, align: int = 1) -> Var:
        """An input. It lies in `range`, ends included, and is a multiple of `align`."""
        if range is not None and not (isinstance(range, tuple | list) and len(range) == 2):
            raise IRTypeError(f"the range of {name} is a pair (lowest, highest), got {range!r}")
        if range is not None:
            lowest, highest = (python_integer(end, f"each end of the range of {name}") for end in range)
            range = lowest, highest
        var = Var(name, type)
        self._declare(Param(var, range, python_integer(align, "an alignment")))
        return var

    @located
    def buffer(
        self,
        name: str,
        type: Type,
        shape: Extents,
        strides: Extents | None = None,
        align: int = 1,
        restrict: bool = False,
    ) -> Tensor:
        """An array that the caller passes, dense and row-major by default. An extent of None may be anything.

        `restrict` promises that it shares no byte with another argument, if either is written.
        """
        if not isinstance(type, Type) or not isinstance(shape, Sequence):
            raise IRTypeError(f"{name} needs a type and a shape, as in (jitir.f32, [rows, 8]); got {type!r}, {shape!r}")
        check_extents(name, shape, strides)
        buffer = Buffer(name, 0, Space.GLOBAL, in_memory(type), len(shape))
        sizes = _or_dims(buffer, "size", shape)
        strides = row_major(sizes) if strides is None else strides
        self._declare(Param(buffer, None, python_integer(align, "an alignment"), shape, strides, restrict=restrict))
        is_wide = self._widen and self._last_offset(buffer) * type.size > s32.hi
        return Tensor(self._blocks, buffer, type, sizes, _or_dims(buffer, "stride", strides), is_wide)

    def _last_offset(self, buffer: Buffer) -> int:
        """The most elements that can lie before the last, by the ranges of the inputs."""
        ranges = Ranges(self._head)
        sizes, strides = ([Dim(buffer, axis, kind) for axis in range(buffer.rank)] for kind in ("size", "stride"))
        return sum(max(ranges.of(size).hi - 1, 0) * ranges.of(stride).hi for size, stride in zip(sizes, strides))

    def _declare(self, param: Param) -> None:
        name = param.symbol.name
        if any(other.symbol.name == name for other in self._head.params):
            raise UsageError(f"there is already an input named {name}")
        self._head = attrs.evolve(self._head, params=[*self._head.params, param])
        self._blocks.fresh(name)

    @located
    def grid(self, *groups: Operand) -> None:
        """Declare the number of groups along up to three axes, in terms of the inputs."""
        head = attrs.evolve(self._head, grid=_three(groups))
        verify(head)
        self._head = head

    @located
    def shared(self, name: str, type: Type, shape: Sequence[int]) -> Tensor:
        """SLM, which the threads of a group share."""
        return Tensor(self._blocks, *self._allocated(name, type, shape, Space.SLM))

    @located
    def registers(self, name: str, type: Type, shape: Sequence[int] = (), init: Operand | None = None) -> Registers:
        """A variable or an array of this thread. Each item starts as `init`, if that is given."""
        registers = Registers(self._blocks, *self._allocated(name, type, shape, Space.REGISTER))
        if init is not None:
            item, buffer = registers.whole_item(init), registers.buffer
            if buffer.size <= _MOST_SPELLED_OUT * type.size:
                for offset in range(0, buffer.size, type.size):
                    self._blocks.add(Store(buffer, offset, item, type))
            else:
                with self.loop(0, buffer.size, type.size, "offset") as counter:
                    self._blocks.add(Store(buffer, counter, item, type))
        return registers

    def _allocated(
        self, name: str, type_: Type, shape: Sequence[int], space: Space
    ) -> tuple[Buffer, Type, tuple[Expr, ...], tuple[Expr, ...]]:
        try:
            counts = [operator.index(size) for size in shape]
        except TypeError:
            counts = [0]
        if min(counts, default=1) < 1 or not isinstance(type_, Type):
            raise IRTypeError(f"{name} needs a type and a shape of positive Python integers; got {type_!r}, {shape!r}")
        elem = in_memory(type_) if space is Space.SLM else type_.elem
        buffer = Buffer(self._blocks.fresh(name), math.prod(counts) * type_.size, space, elem)
        self._blocks.add(Alloc(buffer))
        sizes = tuple(map(Imm, counts))
        return buffer, type_, sizes, row_major(sizes)

    @located
    def lanes(self, count: int) -> Expr:
        """The vector 0, 1, ..., count - 1."""
        if not isinstance(count, Integral) or count < 1:
            raise IRTypeError(f"the number of lanes must be a positive Python integer, got {count!r}")
        return vector(range(count))

    @located
    def tile(self, rows: int, columns: int, at: tuple[Operand, Operand] = (0, 0)) -> tuple[Expr, Expr]:
        """The row and the column of each element of a tile that starts at `at`, row by row."""
        down, across = self.lanes(rows), self.lanes(columns)
        row, column = repeat_lanes(down, columns), Shuffle([across], [*range(columns)] * rows)
        top, left = (as_expr(self._blocks.checked(each)) for each in at)
        return row if top is ZERO else top + row, column if left is ZERO else left + column

    @located
    def let(self, name: str, value: Operand) -> Var:
        """Compute a value here, once, and keep it in a register."""
        return self._blocks.let(name, as_expr(self._blocks.checked(value)))

    @located
    def loop(
        self, start: Operand, stop: Operand | None = None, step: Operand = 1, name: str = "i", parallel: bool = False
    ) -> AbstractContextManager[Var]:
        """Counts as Python's `range` does, downwards too. The counter has the common type of the operands.

        With `parallel` you promise that its iterations are independent.
        """
        init, bound, step = map(as_expr, (0, start, step) if stop is None else (start, stop, step))
        if isinstance(step, Imm) and step.value == 0:
            raise UsageError("the step of a loop cannot be 0")
        counter = Var(self._blocks.fresh(name), common_type(common_type(init.type, bound.type), step.type))
        if (
            counter.type.is_int
            and not counter.type.signed
            and any(isinstance(end, Imm) and end.value < 0 for end in (init, bound))
        ):
            raise IRTypeError(f"a counter of {counter.type} cannot be negative: convert the operands to a signed type")
        loop, first = For(counter, init, bound, step, (), loc=user_line()), list[Stmt]()
        if self._may_be_negative(step):  # A `For` counts up, so it counts the trips.
            init, step = self._blocks.let(f"{name}_start", init), self._blocks.let(f"{name}_step", step)
            trip = Var(self._blocks.fresh(f"{name}_trip"), s64)
            loop = For(trip, 0, div_up(cast(s64, bound) - cast(s64, init), cast(s64, step)), 1, (), loc=loop.loc)
            first = [Let(counter, cast(counter.type, trip * step + init), loc=loop.loc)]
        self._blocks.definitions[loop.var] = loop

        def finish(body: list[Stmt]) -> Stmt:
            whole = attrs.evolve(loop, body=first + body)
            return StmtGroup("parallel", whole) if parallel else whole

        return Block(self._blocks, finish, counter)

    def _may_be_negative(self, step: Expr) -> bool:
        """A sum or product of positive values counts as positive, even if ranges cannot rule out that it wraps."""
        if isinstance(step, Imm):
            return bool(step.value < 0)
        ranges, pending = Ranges(self._head), [step]
        for each in self._blocks.definitions.values():
            ranges.define(each)
        for node in pending:
            definition = self._blocks.definitions.get(node)
            if ranges.of(node).lo >= 0:
                continue
            if isinstance(definition, Let):
                pending.append(definition.value)
            elif isinstance(node, Binary) and node.op in (Op.ADD, Op.MUL) and len(pending) < _LONGEST_STEP:
                pending += node.children
            else:
                return True
        return False

    @located
    def loop_while(self, condition: Callable[[], Expr]) -> AbstractContextManager[None]:
        """Repeats its block as long as `condition()` holds, as in `lambda: count.value < n`. All lanes must agree."""
        if not callable(condition):
            raise IRTypeError("the condition is evaluated before each trip, so give a function: lambda: x.value < n")
        again = self.registers("again", s32)

        def test() -> list[Stmt]:
            """The condition may load from memory, which takes statements."""
            with self._blocks.collecting() as stmts:
                holds = If(self._blocks.checked(condition()), Store(again.buffer, 0, 1), Store(again.buffer, 0, 0))
                self._blocks.add(holds)
            return stmts

        first, loop = test(), While(Load(s32, again.buffer).ne(0), (), loc=user_line())
        for stmt in first:
            self._blocks.add(stmt)
        return Block(self._blocks, lambda body: attrs.evolve(loop, body=body + test()), None)

    @contextmanager
    def tagged(self, *tags: str) -> Iterator[None]:
        """Gives these tags to each statement that is built inside. It opens no scope."""
        outer = self._blocks.tags
        self._blocks.tags = located(Seq)(tags=[*outer, *tags]).tags
        try:
            yield
        finally:
            self._blocks.tags = outer

    @located
    def guard(self, condition: Expr) -> AbstractContextManager[None]:
        """Runs its block if the condition holds. All lanes must agree."""
        branch = If(self._blocks.checked(condition), ())
        return Block(self._blocks, lambda body: attrs.evolve(branch, then=body), None)

    @located
    def switch(self, selector: Expr) -> AbstractContextManager[None]:
        """Starts a choice. Its `case` blocks follow directly, and then at most one `otherwise`.

        They may be indented under a `with`.
        """
        self._blocks.add(Switch(selector, ()))
        return nullcontext()

    @located
    def case(self, value: int) -> AbstractContextManager[None]:
        value = python_integer(value, "a case")
        switch = self._blocks.take_last((Switch,), "a case must directly follow a switch, or another case")
        return Block(self._blocks, lambda body: attrs.evolve(switch, cases=[*switch.cases, (value, body)]), None)

    @located
    def otherwise(self) -> AbstractContextManager[None]:
        """Runs its block if the guard just before did not, or if none of the cases did."""
        branch = self._blocks.take_last((If, Switch), "otherwise must directly follow a guard or a case")
        field = "otherwise" if isinstance(branch, If) else "default"
        return Block(self._blocks, lambda body: attrs.evolve(branch, **{field: body}), None)

    @located
    def group(self, label: str) -> AbstractContextManager[None]:
        """A labelled block."""
        group = StmtGroup(checked_name(label), ())
        return Block(self._blocks, lambda body: attrs.evolve(group, body=body), None)

    @located
    def context(self, key: ContextKey) -> AbstractContextManager[None]:
        """Sets the matrix unit up before its block, and releases it afterwards."""
        begin, end = (attrs.evolve(mark, loc=user_line()) for mark in (ctx_begin(key), ctx_end()))
        return Block(self._blocks, lambda body: Seq([begin, *body, end]), None)

    @located
    def ukernel(self, key: ContextKey, beta: Operand, a: Expr | Indexed, b: Expr | Indexed, c: Expr | Indexed) -> None:
        """Inside the context of its key, sets C to A·B if `beta` is 0, and to C + A·B if it is 1."""
        call = ukernel(key, self._blocks.checked(beta), *map(_argument, (a, b, c)))
        for role, matrix, wanted in zip("ABC", call.exprs[-3:], (key.dtype, key.dtype, PRODUCT_TYPES[key.dtype])):
            _require_elements(role, matrix, wanted)
        self.add(call)

    def barrier(self) -> None:
        """Wait for the other threads of the group. What they wrote before it can then be read."""
        self.call("barrier")

    @located
    def call(self, name: str, *args: Operand | Indexed | None) -> None:
        """An intrinsic. A tensor or registers stand for a pointer to their start."""
        self._blocks.add(Call(checked_name(name), [self._blocks.checked(_argument(arg)) for arg in args]))

    @located
    def add(self, stmt: Stmt) -> None:
        """A statement that was built from nodes."""
        if not isinstance(stmt, Stmt):
            raise IRTypeError(f"expected a statement, got {stmt!r}")
        self._blocks.add(stmt)

    @located
    def launch(self, kernel: Kernel, grid: Operand | Sequence[Operand], *args: Operand | Tensor) -> None:
        """Run a kernel and wait. That makes this the host of a module: end with `finish_module`."""
        if not isinstance(kernel, Kernel):
            raise IRTypeError(f"launch takes a Kernel, which a builder's finish() returns; got {type(kernel).__name__}")
        if self._launched.setdefault(kernel.name, kernel) is not kernel:
            raise UsageError(f"another kernel named {kernel.name} was already launched")
        self._blocks.add(Launch(kernel.name, _three(grid), [_argument(arg) for arg in args]))

    @located
    def finish(self) -> Kernel:
        if self._launched:
            raise UsageError(f"{self._head.name} launches kernels, so it is a host: end it with finish_module()")
        kernel = self._head.with_body(Seq(self._blocks.finished()))
        verify(kernel)
        return with_reads_inlined(kernel, self._blocks.reads)

    @located
    def finish_module(self) -> Module:
        """The kernels that were launched, with this one as their host."""
        host = self._head.with_body(Seq(self._blocks.finished()))
        verify(Module(self._launched.values(), host))
        return Module(self._launched.values(), with_reads_inlined(host, self._blocks.reads))
