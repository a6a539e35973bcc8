"""Typed buffers that are read and written by index."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from numbers import Integral
from typing import Any, NoReturn

import attrs

from jitir.build.blocks import Blocks, located, refuse_python_truth
from jitir.errors import IRTypeError
from jitir.ir.expr import ONE, ZERO, Buffer, Expr, Imm, Load, Operand, Ptr, as_expr, cast
from jitir.ir.make import broadcast, select
from jitir.ir.message import lanes_message
from jitir.ir.shapes import dense_strides
from jitir.ir.stmt import Alloc, Send, Store, View
from jitir.ir.types import Type, common_lanes, common_type, s64, u8

Index = Operand | tuple[Operand, ...]


@located
def convert(value: Operand, type_: Type) -> Expr:
    """Each lane of a value in another element type."""
    if not isinstance(type_, Type):
        raise IRTypeError(f"convert takes a value and then a type, such as jitir.f32; got {type_!r}")
    if not isinstance(value, Expr):
        refuse_python_truth([value])
    value = as_expr(value, type_)
    return cast(type_.x(value.type.lanes), value)


def in_memory(type_: Type) -> Type:
    """An array holds a bool as a byte, as numpy does."""
    return u8.x(type_.lanes) if type_.is_bool else type_


def check_extents(name: str, shape: object, strides: object) -> None:
    if not isinstance(shape, Sequence) or not isinstance(strides, Sequence | None):
        raise IRTypeError(
            f"the shape and strides of {name} are lists, with an item per axis; got {shape!r}, {strides!r}"
        )
    if any(isinstance(extent, Integral) and int(extent) < 0 for extent in [*shape, *(strides or ())]):
        raise IRTypeError(f"{name} cannot have a negative size or stride; for an input, None stands for any")


def _product(a: Expr, b: Expr) -> Expr:
    if isinstance(a, Imm) and isinstance(b, Imm):
        type_ = common_type(a.type, b.type)
        return Imm(type_.wrap(a.bits * b.bits), type_)
    return a if b is ONE else b if a is ONE else a * b


def _sum(terms: Sequence[Expr]) -> Expr:
    """Scalars go first, so that they are added once and not in each lane."""
    terms = sorted((term for term in terms if term is not ZERO), key=lambda term: term.type.lanes > 1)
    return functools.reduce(operator.add, terms) if terms else ZERO


def row_major(shape: Sequence[Expr]) -> tuple[Expr, ...]:
    sizes = [size.bits if isinstance(size, Imm) else size for size in shape]
    return tuple(map(as_expr, dense_strides(sizes)))[: len(shape)]


@attrs.define(eq=False)
class Indexed:
    """`shape` and `strides` are expressions, and count items of `type`."""

    _blocks: Blocks = attrs.field(repr=False)
    buffer: Buffer
    type: Type
    shape: tuple[Expr, ...]
    strides: tuple[Expr, ...]
    is_wide: bool = False  # An index always fits 32 bits, but its offset may not.
    whole: Buffer = attrs.Factory(lambda self: self.buffer, takes_self=True)  # What a view is a part of.

    @located
    def __iter__(self) -> NoReturn:  # Python would otherwise try one index after another, for ever.
        raise IRTypeError(f"{self.buffer.name} has no items while the kernel is built: index it inside a loop")

    @located
    def _refuse(self, *operands: object) -> NoReturn:
        name = self.buffer.name
        item = f"{name}[index]" if self.shape else f"{name}.value" if isinstance(self, Registers) else f"{name}[()]"
        raise IRTypeError(f"{name} is memory, and not a value: write {item}")

    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __lshift__ = __rshift__ = _refuse
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __rlshift__ = __rrshift__ = _refuse
    __and__ = __or__ = __xor__ = __rand__ = __ror__ = __rxor__ = __neg__ = __invert__ = _refuse
    __lt__ = __le__ = __gt__ = __ge__ = __matmul__ = __float__ = eq = ne = _refuse

    @located
    def contains(self, index: Index) -> Expr:
        """For each lane, whether the index lies inside the shape."""
        bounds = [(at >= 0) & (at < size) for at, size in zip(self._axes(index), self.shape)]
        return functools.reduce(operator.and_, bounds)

    @located
    def pointer(self, index: Index) -> Ptr:
        """The place of one item, for a call."""
        return Ptr(self.buffer, self._bytes(index))

    def _axes(self, index: Index) -> list[Expr]:
        axes = [as_expr(self._blocks.checked(at)) for at in (index if isinstance(index, tuple) else (index,))]
        if len(axes) != len(self.shape):
            raise IRTypeError(f"{self.buffer.name} has {len(self.shape)} axes, and the index has {len(axes)}")
        for at in axes:
            if not at.type.is_int:
                raise IRTypeError(f"an index of {self.buffer.name} must be an integer, not {at.type}")
        return axes

    def _items(self, index: Index, masked: bool = False) -> Expr:
        axes = self._axes(index)
        for at, size in () if masked else zip(axes, self.shape):
            if isinstance(at, Imm) and (at.bits < 0 or (isinstance(size, Imm) and at.bits >= size.bits)):
                raise IRTypeError(f"index {at.bits} is outside an axis of {self.buffer.name} of size {size!r}")
        terms = [(at, stride) for at, stride in zip(axes, self.strides) if at is not ZERO]
        return _sum([_product(convert(at, s64) if self.is_wide else at, stride) for at, stride in terms])

    def _bytes(self, index: Index, masked: bool = False) -> Expr:
        return _product(self._items(index, masked), Imm(self.type.size))

    def item(self, value: Operand) -> Expr:
        """A Python number takes the element type. An expression must have its width already."""
        if self.type.is_bool and isinstance(value, bool):
            return Imm(value)
        elem, value = self.type.elem, self._blocks.checked(value)
        if not isinstance(value, Expr):
            return Imm(as_expr(value, elem).value, elem)  # type: ignore[attr-defined]
        value = as_expr(value, elem)
        if value.type.elem is not elem and not (value.type.is_int and elem.is_int and value.type.bits == elem.bits):
            raise IRTypeError(f"{self.buffer.name} holds {elem}, not {value.type.elem}: use jitir.convert")
        return value


class Tensor(Indexed):
    """Global memory or SLM. An index may have lanes, and each lane then moves one element."""

    __slots__ = ()  # Otherwise `tensor.value = x` would store nothing, and say nothing.

    @located
    def load(self, index: Index, mask: Expr | None = None, other: Operand | None = None) -> Expr:
        """The elements as they are now. A lane that `mask` disables reads nothing, and gives `other` or 0."""
        offsets = self._offsets(index, mask)
        type_ = in_memory(self.type.x(offsets.type.lanes))
        data = self._staging(type_)
        self._blocks.add(Send(lanes_message("load", type_), self.buffer, offsets, data, mask))
        value = Load(type_, data).ne(0) if self.type.is_bool else Load(type_, data)
        return value if mask is None or other is None else cast(value.type, select(mask, value, self.item(other)))

    def store(self, index: Index, value: Operand, mask: Expr | None = None) -> None:
        self._write("store", index, value, mask)

    def atomic_add(self, index: Index, value: Operand, mask: Expr | None = None) -> None:
        self._write("atomic_add", index, value, mask)

    def atomic_min(self, index: Index, value: Operand, mask: Expr | None = None) -> None:
        self._write("atomic_min", index, value, mask)

    def atomic_max(self, index: Index, value: Operand, mask: Expr | None = None) -> None:
        self._write("atomic_max", index, value, mask)

    __getitem__, __setitem__ = load, store

    @located
    def prefetch(self, index: Index, mask: Expr | None = None) -> None:
        offsets = self._offsets(index, mask)
        message = lanes_message("prefetch", in_memory(self.type.x(offsets.type.lanes)))
        self._blocks.add(Send(message, self.buffer, offsets, None, mask))

    @located
    def view(
        self, name: str, start: Index, shape: Sequence[Operand], strides: Sequence[Operand] | None = None
    ) -> Tensor:
        """A part that begins at an index. Without `strides` it has those of this tensor."""
        check_extents(name, shape, strides)
        buffer = Buffer(self._blocks.fresh(name), 0, self.buffer.space, in_memory(self.type), len(shape))
        view = View(buffer, self.buffer, self._items(start, True), shape, self.strides if strides is None else strides)
        self._blocks.add(view)
        return Tensor(self._blocks, buffer, self.type, view.sizes, view.strides, self.is_wide, self.whole)

    def _offsets(self, index: Index, mask: Expr | None, *values: Expr) -> Expr:
        offsets = self._bytes(index, mask is not None)
        operands = [offsets, *values] + ([] if mask is None else [as_expr(self._blocks.checked(mask))])
        return broadcast(offsets, common_lanes(*(operand.type for operand in operands)))

    def _staging(self, type_: Type) -> Buffer:
        data = Buffer(self._blocks.fresh(f"{self.buffer.name}_data"), type_.size)
        self._blocks.add(Alloc(data))
        return data

    @located
    def _write(self, op: str, index: Index, value: Operand, mask: Expr | None) -> None:
        value = self.item(value)
        if op == "store" and mask is None and value.type.lanes > 1 and self._items(index).type.lanes == 1:
            raise IRTypeError(
                f"all {value.type.lanes} lanes would go to one element of {self.buffer.name}: "
                f"add lanes({value.type.lanes}) to the index, or pick one with jitir.lane"
            )
        offsets = self._offsets(index, mask, value)
        type_ = in_memory(self.type.x(offsets.type.lanes))
        if self.type.is_bool:
            value = convert(select(value, 1, 0), u8)
        data = self._staging(type_)
        self._blocks.add(Store(data, 0, broadcast(value, type_.lanes), type_))
        self._blocks.add(Send(lanes_message(op, type_), self.buffer, offsets, data, mask))


class Registers(Indexed):
    """A thread's own array, whose items may be vectors. With no axes it is a variable: use `value`."""

    __slots__ = ()

    @located
    def load(self, index: Index = ()) -> Expr:
        """The item as it is now."""
        read = self._blocks.let(f"{self.buffer.name}_now", Load(self.type, self.buffer, self._bytes(index)))
        self._blocks.reads.add(read)
        return read

    @located
    def store(self, index: Index, value: Operand, mask: Expr | None = None) -> None:
        """A lane that `mask` disables keeps its value."""
        item, offset = self.whole_item(value), self._bytes(index, mask is not None)
        self._blocks.add(Store(self.buffer, offset, item, self.type, mask=self._blocks.checked(mask)))

    __getitem__, __setitem__ = load, store

    def whole_item(self, value: Operand) -> Expr:
        """As `item`, and a scalar goes to every lane."""
        item = self.item(value)
        if item.type.lanes not in (1, self.type.lanes):
            raise IRTypeError(f"{self.buffer.name} holds {self.type}, and the value has {item.type.lanes} lanes")
        return broadcast(item, self.type.lanes)

    @property
    def value(self) -> Any:
        return self.load()

    @value.setter
    def value(self, value: Operand) -> None:
        self.store((), value)
