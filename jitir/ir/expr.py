"""Expressions: immutable, checked when built, and interned, so `is`, `==` and `hash` take O(1)."""

from __future__ import annotations

import enum
import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any, NoReturn, Self, TypeVar
from weakref import WeakKeyDictionary

import attrs

from jitir.errors import IRTypeError
from jitir.ir import ops
from jitir.ir.floats import bits_to_float, float_to_bits
from jitir.ir.intern import TABLE, Table, draft_of, frozen, publish
from jitir.ir.intrinsics import function_named
from jitir.ir.ops import Op
from jitir.ir.pickling import flatten, unflatten
from jitir.ir.types import Type, bool_, common_lanes, common_type, f32, f64, ptr, s32, s64, u64
from jitir.limits import MAX_BUFFER_BYTES, SHALLOW

# `Expr.summary` has these flags for the whole subtree, and above them a bit for each symbol in it.
# Symbols share the bits, so a clear bit proves absence and a set bit proves nothing.
COMPUTES = 1  # It has an operator.
LOADS = 2
FLOATS = 4
TRAPS = 8  # It may be an error to evaluate it.
_FLAG_BITS, _SYMBOL_BITS = 4, 56
SYMBOLS = ((1 << _SYMBOL_BITS) - 1) << _FLAG_BITS

_EQUALS_HINT = "; == and != compare nodes, so write a.eq(b) or a.ne(b)"
_serial = itertools.count()
_Node = TypeVar("_Node")


def _node(cls: type[_Node]) -> type[_Node]:
    """Nodes are built by `__new__`, which may return one that exists, so attrs writes no `__init__`."""
    return attrs.frozen(eq=False, init=False, repr=False, getstate_setstate=False)(cls)


def _operator(op: Op, reflected: bool = False) -> Callable[[Expr, Operand], Expr]:
    def apply(self: Expr, other: Operand) -> Expr:
        if not isinstance(other, Expr):
            return binary(op, self, as_expr(other, self.type))
        if self.type.base == "f64" or other.type.base == "f64":
            return binary(op, as_expr(self, other.type), as_expr(other, self.type))
        return binary(op, self, other)

    def apply_reflected(self: Expr, other: Operand) -> Expr:
        return binary(op, as_expr(other, self.type), self)

    return apply_reflected if reflected else apply


def _floor_division(divide: Callable[[Expr, Operand], Expr]) -> Callable[[Expr, Operand], Expr]:
    def apply(self: Expr, other: Operand) -> Expr:
        quotient = divide(self, other)
        if quotient.type.is_float:
            raise IRTypeError(f"// takes integers, not {quotient.type}: write / to divide floats")
        return quotient

    return apply


@_node
class Expr:
    """Base of all expressions. Operators build nodes; `==` is identity, so use `eq` and `ne`."""

    type: Type = attrs.field(init=False)
    children: tuple[Expr, ...] = attrs.field(init=False)
    depth: int = attrs.field(init=False)
    summary: int = attrs.field(init=False)

    __array_ufunc__ = None  # Makes `numpy_scalar + expr` come here.
    __add__, __radd__ = _operator(Op.ADD), _operator(Op.ADD, True)
    __sub__, __rsub__ = _operator(Op.SUB), _operator(Op.SUB, True)
    __mul__, __rmul__ = _operator(Op.MUL), _operator(Op.MUL, True)
    __truediv__, __rtruediv__ = _operator(Op.DIV), _operator(Op.DIV, True)
    __floordiv__, __rfloordiv__ = _floor_division(_operator(Op.DIV)), _floor_division(_operator(Op.DIV, True))
    __mod__, __rmod__ = _operator(Op.MOD), _operator(Op.MOD, True)
    __lshift__, __rlshift__ = _operator(Op.SHL), _operator(Op.SHL, True)
    __rshift__, __rrshift__ = _operator(Op.SHR), _operator(Op.SHR, True)
    __and__, __rand__ = _operator(Op.AND), _operator(Op.AND, True)
    __or__, __ror__ = _operator(Op.OR), _operator(Op.OR, True)
    __xor__, __rxor__ = _operator(Op.XOR), _operator(Op.XOR, True)
    __lt__, __le__ = _operator(Op.LT), _operator(Op.LE)
    __gt__, __ge__ = _operator(Op.GT), _operator(Op.GE)
    eq, ne = _operator(Op.EQ), _operator(Op.NE)

    def __neg__(self) -> Expr:
        return Unary(Op.NEG, self)

    def __invert__(self) -> Expr:
        return -self if self.type.is_bool else self ^ Imm(self.type.wrap(-1), self.type.elem)

    def __bool__(self) -> NoReturn:
        raise IRTypeError(
            "an IR value has no truth value while the kernel is built: use &, | and ~ for masks, "
            "select, minimum or maximum for values, and a guard for statements"
        )

    def __index__(self) -> NoReturn:
        raise IRTypeError("an IR value is not a Python number: to count up to one, build a loop")

    @property
    def is_const(self) -> bool:
        """An immediate, or a cast or shuffle of immediates."""
        return not self.summary & ~FLOATS

    def with_children(self, children: Sequence[Expr]) -> Expr:
        """This node over other operands."""
        return self

    def __repr__(self) -> str:
        from jitir.text.printer import expr_to_text

        return expr_to_text(self)

    def __reduce__(self) -> tuple[Any, ...]:
        if self.depth <= SHALLOW:
            return type(self), self._arguments()
        return unflatten, (flatten(self, Expr),)

    def _arguments(self) -> tuple[Any, ...]:
        cls: Any = type(self)
        return tuple(getattr(self, field.name) for field in attrs.fields(cls) if field.init)


Operand = Expr | int | float


def _draft(cls: type, type_: Type, children: tuple[Expr, ...], flags: int) -> Any:
    """A node whose own fields can still be set. `publish` freezes it."""
    node = _DRAFTS[cls]()
    depth = 0
    for child in children:
        flags |= child.summary
        if child.depth > depth:
            depth = child.depth
    node.type, node.children, node.depth = type_, children, depth + 1
    node.summary = flags | FLOATS if type_.is_float else flags
    return node


def _known(key: tuple[Any, ...]) -> Any:
    entry = TABLE.get(key)
    return None if entry is None else entry()


def _require_exprs(*operands: object) -> None:
    for operand in operands:
        if not isinstance(operand, Expr):
            raise IRTypeError(f"expected an expression, got {operand!r}{_EQUALS_HINT * isinstance(operand, bool)}")


def require_index(operand: Expr, role: str) -> None:
    _require_exprs(operand)
    if not operand.type.is_int or operand.type.lanes != 1:
        raise IRTypeError(f"{role} must be a scalar integer, not {operand.type}")


@_node
class Symbol(Expr):
    """A variable or a buffer. Each is its own object, whatever its name."""

    name: str

    @classmethod
    def _named(cls, name: str, type_: Type) -> Any:
        if not isinstance(name, str) or not name:
            raise IRTypeError(f"a name must be a string that is not empty, got {name!r}")
        node = _draft(cls, type_, (), 1 << (_FLAG_BITS + next(_serial) % _SYMBOL_BITS))
        node.name = name
        return node

    def twin(self) -> Self:
        """A new symbol with the same name and type."""
        return type(self)(*self._arguments())


@_node
class Var(Symbol):
    type: Type

    def __new__(cls, name: str, type: Type = s32) -> Var:
        if not isinstance(type, Type) or type is ptr:
            raise IRTypeError(f"variable {name} needs a value type, got {type!r}")
        return frozen(cls, cls._named(name, type))

    def __reduce__(self) -> tuple[Any, ...]:
        return (grid_var, GRID_VARS[self]) if self in GRID_VARS else (Var, (self.name, self.type))


class Space(enum.Enum):
    REGISTER = "reg"
    SLM = "slm"
    GLOBAL = "global"


@_node
class Buffer(Symbol):
    """Memory of `size` bytes. A parameter or a view has no size, but may have an element type and a rank."""

    size: int
    space: Space
    elem: Type | None
    rank: int

    def __new__(
        cls, name: str, size: int = 0, space: Space = Space.REGISTER, elem: Type | None = None, rank: int = 1
    ) -> Buffer:
        if not (space is Space.REGISTER) <= size <= MAX_BUFFER_BYTES:
            raise IRTypeError(f"buffer {name} cannot have {size} bytes; the limit is {MAX_BUFFER_BYTES}")
        if elem is not None and (elem.lanes != 1 or elem.bits < 8 or not (elem.is_int or elem.is_float)):
            raise IRTypeError(f"buffer {name} cannot have elements of {elem}")
        if rank < 1:
            raise IRTypeError(f"buffer {name} needs at least one axis")
        node = cls._named(name, ptr)
        node.size, node.space, node.elem, node.rank = size, space, elem, rank
        return frozen(cls, node)


@_node
class Imm(Expr):
    """A scalar constant. Floats are rounded to their type, and told apart by their bits."""

    value: Any
    type: Type
    bits: int = attrs.field(init=False)  # The value itself for an integer.

    def __new__(cls, value: float, type: Type | None = None) -> Imm:
        if type is None:
            type = _literal_type(value)
        if type.is_float:
            return cls.from_bits(float_to_bits(value, type.elem), type)
        if isinstance(value, float):
            raise IRTypeError(f"{value} is not a value of {type}")
        return cls.from_bits(operator.index(value), type)

    @staticmethod
    def from_bits(bits: int, type_: Type) -> Imm:
        key = (bits, type_)
        entry = TABLE.get(key)
        if entry is not None and (node := entry()) is not None:
            return node  # type: ignore[no-any-return]
        if type_.lanes != 1 or type_ is ptr or not type_.lo <= bits <= type_.hi:
            raise IRTypeError(f"{bits if bits.bit_length() < 99 else 'a huge number'} is not a value of {type_}")
        made = _draft(Imm, type_, (), 0)
        made.bits, made.value = bits, bits_to_float(bits, type_) if type_.is_float else bits
        return publish(Imm, key, made)

    def __reduce__(self) -> tuple[Any, ...]:
        return Imm.from_bits, (self.bits, self.type)


def _literal_type(value: float) -> Type:
    if isinstance(value, bool):
        return bool_
    if isinstance(value, float):
        return f32
    return s32 if s32.lo <= value <= s32.hi else s64 if value <= s64.hi else u64


_LITERALS: WeakKeyDictionary[Expr, float] = WeakKeyDictionary()


def float_literal(value: float) -> Expr:
    """An f32 that remembers the number which was written, in case it comes to meet an f64."""
    plain = Imm(value, f32)
    if plain.value == value or value != value:
        return plain
    if (known := _known((value, float))) is None:
        draft = _draft(Imm, f32, (), 0)
        draft.bits, draft.value = plain.bits, plain.value
        known = publish(Imm, (value, float), draft)
        _LITERALS[known] = value
    return known  # type: ignore[no-any-return]


def _in_f64(node: Any, depth: int = SHALLOW) -> Any:
    """A choice among Python's floats, with all of their digits. Anything else stays as it is."""
    if node in _LITERALS:
        return Imm(_LITERALS[node], f64)
    if not depth or node.type.base != "f32" or not isinstance(node, Select | Shuffle | Unary):
        return node
    children = tuple([_in_f64(child, depth - 1) for child in node.children])
    return node if children == node.children else node.with_children(children)


def as_expr(value: Operand, beside: Type = s32) -> Expr:
    """An expression, or a Python number as a literal. Beside a float it takes that float's type."""
    if value.__class__ is int and not beside.is_float:  # The commonest case, and most likely seen before.
        entry = TABLE.get((value, s32))
        if entry is not None and (known := entry()) is not None:
            return known  # type: ignore[no-any-return]
    if isinstance(value, Expr):
        return _in_f64(value) if beside.base == "f64" and value.type.base == "f32" else value
    if not hasattr(value, "__float__") or getattr(value, "ndim", 0) > 0:
        raise IRTypeError(f"expected an expression or a number, got {value!r}")
    if beside.is_float:
        if isinstance(value, bool):
            raise IRTypeError(f"expected a number, got {value}{_EQUALS_HINT}")
        return Imm(float(value), beside.elem)
    return Imm(value if hasattr(value, "__index__") else float(value))


@_node
class Unary(Expr):
    """Minus on a number, and `not` on a mask."""

    op: Op
    a: Expr

    def __new__(cls, op: Op, a: Expr) -> Unary:
        key = (op, a)
        node: Unary | None = _known(key)
        if node is not None:
            return node
        _require_exprs(a)
        if op is not Op.NEG:
            raise IRTypeError(f"{op.value} does not take one operand")
        made = _draft(cls, ops.negated_type(a.type), (a,), COMPUTES)
        made.op, made.a = op, a
        return publish(cls, key, made)

    def with_children(self, children: Sequence[Expr]) -> Expr:
        return Unary(self.op, children[0])


@_node
class Binary(Expr):
    op: Op
    a: Expr
    b: Expr

    def __new__(cls, op: Op, a: Expr, b: Expr) -> Binary:
        if not isinstance(op, Op):
            raise IRTypeError(f"expected an operator such as Op.ADD, got {op!r}")
        return binary(op, a, b)

    @property
    def operand_type(self) -> Type:
        """The type to which the operands convert."""
        return common_type(self.a.type, self.b.type) if self.op in ops.COMPARES else self.type

    def with_children(self, children: Sequence[Expr]) -> Expr:
        a, b = children
        node = binary(self.op, a, b)
        if node.type is not self.type and a.type is self.a.type and b.type is self.b.type:
            # The type of a bitwise operator depends on whether `b` is constant. A rewrite must not change it.
            return binary(self.op, cast(self.type.x(a.type.lanes), a), cast(self.type.x(b.type.lanes), b))
        return node


def binary(op: Op, a: Expr, b: Expr) -> Binary:
    """`Binary(op, a, b)` without the call of a class. The commonest node, so `_known` and `_draft` are spelled out."""
    table, children = _BINARIES[op], (a, b)
    entry = table.get(children)
    if entry is not None and (node := entry()) is not None:
        return node  # type: ignore[no-any-return]
    try:
        type_, flags = _PLAIN_SIGNATURES[op, a.type, b.type]
    except (KeyError, AttributeError):
        type_, flags = _signature(op, a, b)
    node = _BinaryDraft()
    node.op = op
    node.a = a
    node.b = b
    node.type = type_
    node.children = children
    node.depth = (a.depth if a.depth > b.depth else b.depth) + 1
    node.summary = a.summary | b.summary | flags
    return publish(Binary, children, node, table)


_BINARIES: dict[Op, Table] = {op: {} for op in Op}  # With a table for each operator, a node's children are its key.
_PLAIN_SIGNATURES: dict[tuple[Op, Type, Type], tuple[Type, int]] = {}


def _signature(op: Op, a: Expr, b: Expr) -> tuple[Type, int]:
    """The type and flags of a binary node, remembered where the operands' types alone decide them."""
    _require_exprs(a, b)
    type_ = ops.binary_type(op, a.type, b.type, b.is_const)
    flags = COMPUTES | (FLOATS if type_.is_float else 0)
    if op in ops.DIVISIONS and type_.is_int:
        divisor = b.a if isinstance(b, Shuffle) and b.is_broadcast else b
        return type_, flags if isinstance(divisor, Imm) and type_.wrap(divisor.bits) else flags | TRAPS
    if op in ops.COMPARES and a.type.signed != b.type.signed:
        common, signed = common_type(a.type, b.type), a if a.type.signed else b
        if common.is_int and not common.signed:
            return type_, flags if isinstance(signed, Imm) and signed.bits >= 0 else flags | TRAPS
    if op not in ops.BITWISE or a.type.base == b.type.base:
        _PLAIN_SIGNATURES[op, a.type, b.type] = type_, flags
    return type_, flags


@_node
class Ternary(Expr):
    """`mad(a, b, c)` is `a + b * c`, and `add3(a, b, c)` is `a + (b + c)`."""

    op: Op
    a: Expr
    b: Expr
    c: Expr

    def __new__(cls, op: Op, a: Expr, b: Expr, c: Expr) -> Ternary:
        key = (op, a, b, c)
        node: Ternary | None = _known(key)
        if node is not None:
            return node
        _require_exprs(a, b, c)
        if op not in ops.TERNARY:
            raise IRTypeError(f"{op.value} does not take three operands")
        made = _draft(cls, common_type(a.type, common_type(b.type, c.type)), (a, b, c), COMPUTES)
        made.op, made.a, made.b, made.c = key
        return publish(cls, key, made)

    def expanded(self) -> Binary:
        """The two binary operations that define this one."""
        return Binary(Op.ADD, self.a, Binary(ops.inner_op(self.op), self.b, self.c))

    def with_children(self, children: Sequence[Expr]) -> Expr:
        return Ternary(self.op, *children)


@_node
class Cast(Expr):
    """A conversion of value. It also packs and unpacks masks, and gives a pointer's address."""

    type: Type
    a: Expr

    def __new__(cls, type: Type, a: Expr) -> Cast:
        key = (type, a)
        node: Cast | None = _known(key)
        if node is not None:
            return node
        _require_exprs(a)
        ops.check_cast(type, a.type, a.is_const)
        if a.type is ptr and buffer_of(a).space is not Space.GLOBAL:
            raise IRTypeError(f"{buffer_of(a).name} has no address: it is not in global memory")
        made = _draft(cls, type, (a,), COMPUTES if type.is_bool != a.type.is_bool else 0)
        made.a = a
        return publish(cls, key, made)

    def with_children(self, children: Sequence[Expr]) -> Expr:
        return Cast(self.type, children[0])


@_node
class Select(Expr):
    """Per lane, `a` where `cond` holds and else `b`. All three are evaluated."""

    cond: Expr
    a: Expr
    b: Expr

    def __new__(cls, cond: Expr, a: Expr, b: Expr) -> Select:
        key = (cls, cond, a, b)
        node: Select | None = _known(key)
        if node is not None:
            return node
        _require_exprs(cond, a, b)
        if not cond.type.is_bool:
            raise IRTypeError(f"the condition of a select must be bool, not {cond.type}")
        type_ = ops.choice_type(a.type, b.type)
        type_ = type_.x(common_lanes(type_, cond.type))
        made = _draft(cls, type_, (cond, a, b), COMPUTES)
        made.cond, made.a, made.b = cond, a, b
        return publish(cls, key, made)

    def with_children(self, children: Sequence[Expr]) -> Expr:
        return Select(*children)


@_node
class Shuffle(Expr):
    """Lane `k` is lane `indices[k]` of the parts laid end to end."""

    parts: tuple[Expr, ...]
    indices: tuple[int, ...]
    is_broadcast: bool = attrs.field(init=False)

    def __new__(cls, parts: Iterable[Expr], indices: Iterable[int]) -> Shuffle:
        key = parts, indices = tuple(parts), tuple(indices)
        node: Shuffle | None = _known(key)
        if node is not None:
            return node
        _require_exprs(*parts)
        available = sum(part.type.lanes for part in parts)
        if not indices or not 0 <= min(indices) <= max(indices) < available:
            raise IRTypeError(f"a shuffle needs indices from 0 to {available - 1}, got {list(indices)}")
        elem = reduce(lambda a, b: a if a is b else ops.choice_type(a, b), (p.type.elem for p in parts))
        if elem is ptr:
            raise IRTypeError("a shuffle cannot hold pointers")
        made = _draft(cls, elem.x(len(indices)), parts, 0)
        made.parts, made.indices, made.is_broadcast = parts, indices, available == 1
        return publish(cls, key, made)

    @property
    def a(self) -> Expr:
        """The operand of a broadcast."""
        return self.parts[0]

    def sources(self) -> list[tuple[Expr, int]]:
        """For each lane, the part and the lane of it that it takes."""
        lanes = [(part, lane) for part in self.parts for lane in range(part.type.lanes)]
        return [lanes[index] for index in self.indices]

    def with_children(self, children: Sequence[Expr]) -> Expr:
        return Shuffle(children, self.indices)


@_node
class Ptr(Expr):
    """The place `offset` bytes into a buffer."""

    buffer: Buffer
    offset: Expr

    def __new__(cls, buffer: Buffer, offset: Operand = 0) -> Ptr:
        offset = as_expr(offset)
        key = (cls, buffer, offset)
        node: Ptr | None = _known(key)
        if node is not None:
            return node
        check_place(buffer, offset)
        made = _draft(cls, ptr, (buffer, offset), 0)
        made.buffer, made.offset = buffer, offset
        return publish(cls, key, made)

    def with_children(self, children: Sequence[Any]) -> Expr:
        return Ptr(*children)


@_node
class Load(Expr):
    """Lane `k` is read `offset + k * stride` bytes into the buffer. The default stride is dense."""

    type: Type
    buffer: Buffer
    offset: Expr
    stride: int

    def __new__(cls, type: Type, buffer: Buffer, offset: Operand = 0, stride: int | None = None) -> Load:
        offset, stride = as_expr(offset), checked_stride(type, stride)
        key = (type, buffer, offset, stride)
        node: Load | None = _known(key)
        if node is not None:
            return node
        check_place(buffer, offset)
        inside = isinstance(offset, Imm) and 0 <= offset.bits <= buffer.size - span(type, stride)
        made = _draft(cls, type, (buffer, offset), LOADS if inside else LOADS | TRAPS)
        made.buffer, made.offset, made.stride = buffer, offset, stride
        return publish(cls, key, made)

    def with_children(self, children: Sequence[Any]) -> Expr:
        return Load(self.type, children[0], children[1], self.stride)


@_node
class Dim(Expr):
    """The `"size"` or the `"stride"`, in elements, of one axis of a buffer."""

    buffer: Buffer
    axis: int
    kind: str

    def __new__(cls, buffer: Buffer, axis: int, kind: str = "size") -> Dim:
        key = (cls, buffer, axis, kind)
        node: Dim | None = _known(key)
        if node is not None:
            return node
        check_place(buffer, ZERO)
        if kind not in ("size", "stride") or not 0 <= axis < buffer.rank:
            raise IRTypeError(f"{buffer.name} has rank {buffer.rank}, so it has no {kind} of axis {axis}")
        made = _draft(cls, s32, (buffer,), 0)
        made.buffer, made.axis, made.kind = buffer, axis, kind
        return publish(cls, key, made)

    def with_children(self, children: Sequence[Any]) -> Expr:
        return Dim(children[0], self.axis, self.kind)


@_node
class Apply(Expr):
    """A pure function from the registry, with constant options."""

    name: str
    args: tuple[Expr, ...]
    options: tuple[int | str, ...]

    def __new__(cls, name: str, args: Iterable[Expr], options: Iterable[int | str] = ()) -> Apply:
        key = name, args, options = name, tuple(args), tuple(options)
        node: Apply | None = _known(key)
        if node is not None:
            return node
        _require_exprs(*args)
        if any(arg.type is ptr for arg in args):
            raise IRTypeError(f"{name} is a pure function, so it cannot take a pointer")
        type_ = function_named(name).result_type([arg.type for arg in args], options)
        made = _draft(cls, type_, args, COMPUTES)
        made.name, made.args, made.options = key
        return publish(cls, key, made)

    def with_children(self, children: Sequence[Expr]) -> Expr:
        return Apply(self.name, children, self.options)

    def expanded(self) -> Expr:
        """The expression that defines the function, if it has one, and else this call."""
        expand = function_named(self.name).expand
        return expand(self.args, self.options) if expand else self


@_node
class Header(Expr):
    """The address of a send, as the fields of its header laid end to end. `name` suggests a name for its buffer."""

    name: str
    fields: tuple[Expr, ...]

    def __new__(cls, name: str, fields: Iterable[Expr]) -> Header:
        key = _, name, fields = cls, name, tuple(fields)
        node: Header | None = _known(key)
        if node is not None:
            return node
        _require_exprs(*fields)
        if not fields or not all(field.type.is_int and field.type.bits >= 32 for field in fields):
            raise IRTypeError("the fields of a header are integers of 32 or 64 bits")
        made = _draft(cls, ptr, fields, 0)
        made.name, made.fields = name, fields
        return publish(cls, key, made)

    @property
    def offsets(self) -> list[int]:
        """Where each field starts, and last where the header ends."""
        return [0, *itertools.accumulate(field.type.size for field in self.fields)]

    def with_children(self, children: Sequence[Expr]) -> Expr:
        return Header(self.name, children)


EXPR_CLASSES = (Var, Buffer, Imm, Unary, Binary, Ternary, Cast, Select, Shuffle, Ptr, Load, Dim, Apply, Header)
_DRAFTS: dict[type, Any] = {cls: draft_of(cls) for cls in EXPR_CLASSES}
_BinaryDraft = _DRAFTS[Binary]

ZERO, ONE, TRUE, FALSE = Imm(0), Imm(1), Imm(True), Imm(False)
GRID_VARS: dict[Expr, tuple[str, int]] = {
    Var(f"{kind}{axis}"): (kind, axis) for kind in ("group_id", "group_count", "thread_id") for axis in range(3)
}
_GRID_VAR_OF = {key: var for var, key in GRID_VARS.items()}


def grid_var(kind: str, axis: int) -> Var:
    """One of the variables that every kernel has: `group_id`, `group_count` or `thread_id`."""
    var = _GRID_VAR_OF.get((kind, axis))
    if not isinstance(var, Var):
        raise IRTypeError(f"{kind}({axis}) does not exist: a grid has axes 0, 1 and 2")
    return var


def check_place(buffer: Buffer, offset: Expr) -> None:
    if not isinstance(buffer, Buffer):
        raise IRTypeError(f"{buffer!r} is not a buffer")
    require_index(offset, "an offset")


def checked_stride(type_: Type, stride: int | None) -> int:
    if not (type_.is_int or type_.is_float):
        raise IRTypeError(f"memory cannot hold {type_}")
    width = type_.bits // 8
    if not width and (stride or type_.lanes % 2):
        raise IRTypeError(f"memory holds {type_.elem} only in dense pairs, so not as {type_} or with a stride")
    if stride is None or type_.lanes == 1:
        return width
    if not 0 <= stride <= MAX_BUFFER_BYTES:
        raise IRTypeError(f"a stride must be from 0 to {MAX_BUFFER_BYTES} bytes, got {stride}")
    return stride


def span(type_: Type, stride: int) -> int:
    """Bytes from the start of the first lane to the end of the last."""
    return stride * (type_.lanes - 1) + type_.bits // 8 if type_.bits >= 8 else type_.size


def buffer_of(pointer: Expr) -> Buffer:
    if isinstance(pointer, Ptr):
        return pointer.buffer
    if not isinstance(pointer, Buffer):
        raise IRTypeError(f"expected a pointer, got {'a header' if isinstance(pointer, Header) else pointer.type}")
    return pointer


def offset_of(pointer: Expr) -> Expr:
    return pointer.offset if isinstance(pointer, Ptr) else ZERO


def cast(type_: Type, value: Expr) -> Expr:
    """A `Cast`, unless the value has that type already."""
    return value if value.type is type_ else Cast(type_, value)
