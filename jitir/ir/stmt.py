"""Statements. A let or an alloc is in scope for the rest of its block, so a block is a flat
sequence however many scopes it opens, and nothing recurses once per statement."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, ClassVar, Self

import attrs

from jitir.errors import IRTypeError, Location, VerifyError
from jitir.ir.expr import (
    Buffer,
    Expr,
    Header,
    Operand,
    Space,
    Symbol,
    Var,
    as_expr,
    buffer_of,
    check_place,
    checked_stride,
    require_index,
)
from jitir.ir.intrinsics import intrinsic_named
from jitir.ir.message import HEADER_2D_BYTES, SEND_NAME, Message
from jitir.ir.types import Type, ptr, s32, u32, u64

CALL_NAME_PATTERN = r"[A-Za-z_][\w.:]*(?:\[[^\]\n/]*\])?"
SUFFIX_PATTERN = r"\{[^{}\n/]*\}"
_CALL_NAME = re.compile(rf"(?!(?:if|for|while|switch)$){CALL_NAME_PATTERN}", re.ASCII)
_SUFFIX = re.compile(SUFFIX_PATTERN)
_LABEL = re.compile(r"\w+", re.ASCII)
_REGISTER = Space.REGISTER  # A member of an enum is slow to look up.


def _as_tags(tags: Iterable[str]) -> tuple[str, ...]:
    found = tuple(tags)
    if found and (isinstance(tags, str) or not all(isinstance(tag, str) and tag for tag in found)):
        raise IRTypeError(f"tags are a list of strings that are not empty, got {tags!r}")
    return found


@attrs.frozen(repr=False)
class Stmt:
    """Base of all statements. They compare by value; `loc` takes no part in that.

    `tags` are the user's. A pass keeps them, and gives them to the statements that it makes to serve this one.
    """

    loc: Location | None = attrs.field(default=None, kw_only=True, eq=False)
    tags: tuple[str, ...] = attrs.field(default=(), kw_only=True, converter=_as_tags)

    _operands: ClassVar[tuple[str, ...]] = ()  # Fields that hold an expression, None, or a tuple of those.

    @property
    def exprs(self) -> tuple[Expr, ...]:
        """Every expression that the statement itself evaluates, buffers included."""
        found: list[Expr] = []
        for name in self._operands:
            value = getattr(self, name)
            found += [e for e in (value if isinstance(value, tuple) else (value,)) if e is not None]
        return tuple(found)

    @property
    def origin(self) -> dict[str, Any]:
        """The keywords that give a new statement this one's place in the source, and its tags."""
        return {"loc": self.loc, "tags": self.tags}

    if TYPE_CHECKING:

        @property
        def blocks(self) -> tuple[Seq, ...]: ...

        @property
        def binds(self) -> Symbol | None:
            """The symbol that this statement defines."""

    else:  # Every walk reads these, and a constant is quicker than a property.
        blocks, binds = (), None

    @property
    def writes(self) -> tuple[Buffer, ...]:
        """The buffers that this statement itself may change."""
        return ()

    def with_exprs(self, exprs: Sequence[Expr]) -> Self:
        """This statement over other operands, with every other field kept. It is itself if none differs."""
        if tuple(exprs) == self.exprs:
            return self
        new, changes = iter(exprs), dict[str, Any]()
        for name in self._operands:
            value = getattr(self, name)
            if isinstance(value, tuple):
                changes[name] = _refilled(value, new)
            elif value is not None:
                changes[name] = next(new)
        return attrs.evolve(self, **changes)

    def with_blocks(self, blocks: Sequence[Stmt]) -> Self:
        if all(new is old for new, old in zip(blocks, self.blocks)):
            return self
        return attrs.evolve(self, **self._block_fields(blocks))

    def _block_fields(self, blocks: Sequence[Stmt]) -> dict[str, Any]:
        return {"body": blocks[0]}

    def __repr__(self) -> str:
        from jitir.text.printer import stmt_to_text

        return stmt_to_text(self)


def _refilled(old: tuple[Expr | None, ...], new: Iterator[Expr]) -> tuple[Expr | None, ...]:
    return tuple([None if expr is None else next(new) for expr in old])


def _flattened(stmts: Iterable[Stmt]) -> tuple[Stmt, ...]:
    stmts = tuple(stmts)
    if not stmts or _PLAIN.issuperset(map(type, stmts)):  # The usual case, found without a loop in Python.
        return stmts
    flat: list[Stmt] = []
    for stmt in stmts:
        if isinstance(stmt, Seq):
            flat += stmt.stmts
        elif isinstance(stmt, Stmt):
            flat.append(stmt)
        else:
            raise IRTypeError(f"expected a statement, got {stmt!r}")
    return tuple(flat)


@attrs.frozen(repr=False)
class Seq(Stmt):
    """Statements in order. It opens no scope: one that is put inside another dissolves into it."""

    stmts: tuple[Stmt, ...] = attrs.field(default=(), converter=_flattened)


def as_block(body: Stmt | Iterable[Stmt]) -> Seq:
    return body if isinstance(body, Seq) else Seq((body,) if isinstance(body, Stmt) else body)


def _as_operand(value: Operand) -> Expr:
    return value if isinstance(value, Expr) else as_expr(value)


def _as_operands(values: Iterable[Operand]) -> tuple[Expr, ...]:
    return tuple(map(as_expr, values))


def as_optional_operands(values: Iterable[Operand | None]) -> tuple[Expr | None, ...]:
    return tuple([value if isinstance(value, Expr) or value is None else as_expr(value) for value in values])


def _check_mask(mask: Expr | None, lanes: int | None) -> None:
    if mask is None:
        return
    if not isinstance(mask, Expr) or not mask.type.is_bool:
        raise IRTypeError(f"a mask or condition must be a bool expression, got {mask!r}")
    if lanes is not None and mask.type.lanes not in (1, lanes):
        raise IRTypeError(f"a mask of {mask.type.lanes} lanes cannot guard {lanes}")


def _is_number(type_: Type) -> bool:
    return type_.is_int or type_.is_float


def _converts_freely(value: Expr, to: Type) -> bool:
    """Text omits the types of immediates, so a constant takes the type of its destination."""
    return value.is_const and _is_number(value.type) and _is_number(to) and value.type.lanes in (1, to.lanes)


@attrs.frozen(repr=False)
class Let(Stmt):
    var: Var
    value: Expr = attrs.field(converter=_as_operand)

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.var, Var):
            raise IRTypeError(f"a let binds a variable, not {self.var!r}")
        if self.value.type is not self.var.type and not _converts_freely(self.value, self.var.type):
            raise IRTypeError(f"{self.var.name} is {self.var.type}, but its value is {self.value.type}")

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return (self.value,)

    def with_exprs(self, exprs: Sequence[Expr]) -> Self:
        return self if exprs[0] is self.value else type(self)(self.var, exprs[0], loc=self.loc, tags=self.tags)

    @property
    def binds(self) -> Symbol:
        return self.var


@attrs.frozen(repr=False)
class Alloc(Stmt):
    """Registers or shared local memory."""

    buffer: Buffer

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.buffer, Buffer) or self.buffer.space is Space.GLOBAL or self.buffer.rank != 1:
            raise IRTypeError(f"an alloc needs a flat register or SLM buffer, not {self.buffer!r}")

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return ()

    @property
    def binds(self) -> Symbol:
        return self.buffer


@attrs.frozen(repr=False)
class Loop(Stmt):
    """Base of `For` and `While`."""


@attrs.frozen(repr=False)
class For(Loop):
    """Counts up while `var < bound`. The three operands are evaluated once, and take the counter's type."""

    var: Var
    init: Expr = attrs.field(converter=_as_operand)
    bound: Expr = attrs.field(converter=_as_operand)
    step: Expr = attrs.field(converter=_as_operand)
    body: Seq = attrs.field(converter=as_block)
    unroll: int = 0  # oneDNN's hint. It is kept, and has no meaning.
    _operands = ("init", "bound", "step")

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.var, Var):
            raise IRTypeError(f"a loop binds a variable, not {self.var!r}")
        for operand in (self.var, self.init, self.bound, self.step):
            require_index(operand, "the counter, bounds and step of a loop")

    @property
    def blocks(self) -> tuple[Seq, ...]:
        return (self.body,)

    @property
    def binds(self) -> Symbol:
        return self.var


@attrs.frozen(repr=False)
class While(Loop):
    """The condition is evaluated before each trip, and all of its lanes must agree."""

    cond: Expr
    body: Seq = attrs.field(converter=as_block)
    _operands = ("cond",)

    def __attrs_post_init__(self) -> None:
        _check_mask(as_expr(self.cond) if self.cond is None else self.cond, None)

    @property
    def blocks(self) -> tuple[Seq, ...]:
        return (self.body,)


@attrs.frozen(repr=False)
class If(Stmt):
    """All lanes of the condition must agree."""

    cond: Expr
    then: Seq = attrs.field(converter=as_block)
    otherwise: Seq = attrs.field(default=Seq(), converter=as_block)
    _operands = ("cond",)

    def __attrs_post_init__(self) -> None:
        _check_mask(as_expr(self.cond) if self.cond is None else self.cond, None)

    @property
    def blocks(self) -> tuple[Seq, ...]:
        return self.then, self.otherwise

    def _block_fields(self, blocks: Sequence[Stmt]) -> dict[str, Any]:
        return {"then": blocks[0], "otherwise": blocks[1]}


def _as_cases(cases: Iterable[tuple[int, Stmt | Iterable[Stmt]]]) -> tuple[tuple[int, Seq], ...]:
    return tuple((value, as_block(body)) for value, body in cases)


@attrs.frozen(repr=False)
class Switch(Stmt):
    """Runs the one case that has the selector's value, or else the default."""

    selector: Expr
    cases: tuple[tuple[int, Seq], ...] = attrs.field(converter=_as_cases)
    default: Seq = attrs.field(default=Seq(), converter=as_block)
    _operands = ("selector",)

    def __attrs_post_init__(self) -> None:
        require_index(self.selector, "the selector of a switch")
        values, type_ = [value for value, _ in self.cases], self.selector.type
        if len(set(values)) != len(values):
            raise IRTypeError(f"a switch has the same case twice: {values}")
        if not all(type_.lo <= value <= type_.hi for value in values):
            raise IRTypeError(f"a switch has a case that is not a value of {type_}")

    @property
    def blocks(self) -> tuple[Seq, ...]:
        return *(body for _, body in self.cases), self.default

    def _block_fields(self, blocks: Sequence[Stmt]) -> dict[str, Any]:
        return {"cases": zip((value for value, _ in self.cases), blocks), "default": blocks[-1]}


@attrs.frozen(repr=False)
class StmtGroup(Stmt):
    """A labelled block."""

    label: str
    body: Seq = attrs.field(converter=as_block)

    def __attrs_post_init__(self) -> None:
        if not _LABEL.fullmatch(self.label):
            raise IRTypeError(f"a label has only letters, digits and underscores, got {self.label!r}")

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return ()

    @property
    def blocks(self) -> tuple[Seq, ...]:
        return (self.body,)

    def with_blocks(self, blocks: Sequence[Stmt]) -> Self:
        return self if blocks[0] is self.body else type(self)(self.label, blocks[0], loc=self.loc, tags=self.tags)


@attrs.frozen(repr=False)
class Store(Stmt):
    """Lane `k` goes `offset + k * stride` bytes into the buffer. With `fill`, a disabled lane stores zero."""

    buffer: Buffer
    offset: Expr = attrs.field(converter=_as_operand)
    value: Expr = attrs.field(converter=_as_operand)
    type: Type = attrs.field(default=attrs.Factory(lambda self: self.value.type, takes_self=True))
    stride: int = attrs.field(default=attrs.Factory(lambda self: self.type.bits // 8, takes_self=True))
    mask: Expr | None = None
    fill: bool = False

    def __attrs_post_init__(self) -> None:
        check_place(self.buffer, self.offset)
        _check_mask(self.mask, self.type.lanes)
        object.__setattr__(self, "stride", checked_stride(self.type, self.stride))
        object.__setattr__(self, "fill", self.fill and self.mask is not None)
        to, source = self.type, self.value.type
        same_width = to.is_int and source.is_int and to.bits == source.bits and to.lanes == source.lanes
        if not (to is source or same_width or _converts_freely(self.value, to)):
            raise IRTypeError(f"storing {source} as {to} needs an explicit cast")
        if self.stride < to.bits // 8:
            raise IRTypeError(f"the lanes of {to} overlap at a stride of {self.stride}")

    @property
    def exprs(self) -> tuple[Expr, ...]:
        if self.mask is None:
            return self.buffer, self.offset, self.value
        return self.buffer, self.offset, self.value, self.mask

    def with_exprs(self, exprs: Sequence[Any]) -> Self:
        if tuple(exprs) == self.exprs:
            return self
        mask = None if self.mask is None else exprs[3]
        return type(self)(
            exprs[0], exprs[1], exprs[2], self.type, self.stride, mask, self.fill, loc=self.loc, tags=self.tags
        )

    @property
    def writes(self) -> tuple[Buffer, ...]:
        return (self.buffer,)


@attrs.frozen(repr=False)
class Send(Stmt):
    """A message between `memory` and the registers at `data`.

    `address` is a pointer to a header, a `Header` of values, or else the byte offset of each lane.
    `extra` holds the rest of oneDNN's arguments, such as x and y of a 2D send.
    """

    message: Message
    memory: Expr
    address: Expr = attrs.field(converter=_as_operand)
    data: Expr | None = None
    mask: Expr | None = None
    extra: tuple[Expr | None, ...] = attrs.field(default=(), converter=as_optional_operands)
    suffix: str = ""
    exprs: tuple[Expr, ...] = attrs.field(init=False, eq=False)

    def __attrs_post_init__(self) -> None:
        own, name = self.message.type, self.message.name
        operands = self.memory, self.address, self.data, self.mask, *self.extra
        object.__setattr__(self, "exprs", tuple([operand for operand in operands if operand is not None]))
        _check_mask(self.mask, own.lanes if own else None)
        _check_suffix(self.suffix)
        if buffer_of(_as_operand(self.memory)).space is _REGISTER:
            raise IRTypeError(f"{name} needs global memory or SLM as its first argument")
        header = self.header
        for role, pointer in (("data", self.data), ("header", header)):
            if pointer is not None and buffer_of(pointer).space is not _REGISTER:
                raise IRTypeError(f"the {role} of {name} must be in registers")
        if isinstance(self.address, Header):
            if self.message.address_at or self.address.offsets[-1] != self.header_type.size:
                raise IRTypeError(f"the header of {name} must be the {self.header_type.size} bytes of its addresses")
        elif header is None and not self.address.type.is_int:
            raise IRTypeError(f"{name} needs a header or an integer offset, not {self.address.type}")
        if Header in map(type, self.extra):
            raise IRTypeError(f"{name} takes a header only as its address")
        if self.data is None and self.message.op != "prefetch":
            raise IRTypeError(f"{name} needs registers for its data")
        if own and not isinstance(self.memory, Buffer):
            raise IRTypeError(f"{name} takes a whole buffer as its first argument")
        if own and self.address.type is not ptr and self.address.type.lanes != own.lanes:
            raise IRTypeError(f"{name} needs {own.lanes} offsets, got {self.address.type.lanes}")

    @property
    def header(self) -> Expr | None:
        """The pointer to its header, if that is in a buffer."""
        return self.address if self.address.type is ptr and self.address.__class__ is not Header else None

    @property
    def slot_bytes(self) -> int:
        """The bytes that one address takes in a header."""
        return HEADER_2D_BYTES if self.message.is_2d else 4 if buffer_of(self.memory).space is Space.SLM else 8

    @property
    def header_type(self) -> Type:
        """What it reads from its header. For jitir's own sends an offset from a view of SLM may be negative."""
        if self.message.is_2d:
            return u32.x(HEADER_2D_BYTES // u32.size)
        return (u64 if self.slot_bytes == u64.size else s32 if self.message.type else u32).x(self.message.slots)

    def with_exprs(self, exprs: Sequence[Expr]) -> Self:
        old = self.memory, self.address, self.data, self.mask, *self.extra
        new: Any = _refilled(old, iter(exprs))
        if new == old:
            return self
        return type(self)(
            self.message, new[0], new[1], new[2], new[3], new[4:], self.suffix, loc=self.loc, tags=self.tags
        )

    @property
    def writes(self) -> tuple[Buffer, ...]:
        if self.message.op == "prefetch" or self.data is None:
            return ()
        return (buffer_of(self.data if self.message.op == "load" else self.memory),)


def _check_suffix(suffix: str) -> None:
    if suffix and not _SUFFIX.fullmatch(suffix):
        raise IRTypeError(f"a suffix looks like {{Atomic}}, got {suffix!r}")


@lru_cache(maxsize=1024)
def _check_call_name(name: str, suffix: str) -> None:
    if not _CALL_NAME.fullmatch(name) or SEND_NAME.match(name):
        raise IRTypeError(f"{name!r} cannot be the name of a call")
    _check_suffix(suffix)


@attrs.frozen(repr=False)
class Call(Stmt):
    """Any other operation. The registry of intrinsics says what it does."""

    name: str
    args: tuple[Expr | None, ...] = attrs.field(default=(), converter=as_optional_operands)
    suffix: str = ""
    exprs: tuple[Expr, ...] = attrs.field(init=False, eq=False)

    def __attrs_post_init__(self) -> None:
        args = self.args
        object.__setattr__(self, "exprs", tuple([arg for arg in args if arg is not None]) if None in args else args)
        _check_call_name(self.name, self.suffix)
        if Header in map(type, self.args):
            raise IRTypeError(f"only a send takes a header, and {self.name} is a call")
        if check := intrinsic_named(self.name).check:
            check(self.args)

    def with_exprs(self, exprs: Sequence[Expr]) -> Self:
        args = tuple(exprs) if len(exprs) == len(self.args) else _refilled(self.args, iter(exprs))
        return self if args == self.args else type(self)(self.name, args, self.suffix, loc=self.loc, tags=self.tags)

    @property
    def writes(self) -> tuple[Buffer, ...]:
        written = intrinsic_named(self.name).writes
        args = self.args if written is None else [arg for at, arg in enumerate(self.args) if at in written]
        return tuple(buffer_of(arg) for arg in args if arg is not None and arg.type is ptr)


@attrs.frozen(repr=False)
class View(Stmt):
    """Defines `buffer` as part of `parent`. Operands count elements; no strides means dense row-major."""

    buffer: Buffer
    parent: Buffer
    offset: Expr = attrs.field(converter=_as_operand)
    sizes: tuple[Expr, ...] = attrs.field(converter=_as_operands)
    strides: tuple[Expr, ...] = attrs.field(default=(), converter=_as_operands)
    _operands = ("parent", "offset", "sizes", "strides")

    def __attrs_post_init__(self) -> None:
        check_place(self.parent, self.offset)
        for operand in self.sizes + self.strides:
            require_index(operand, "a size or stride")
        view, parent = self.buffer, self.parent
        if parent.space is Space.REGISTER or view.space is not parent.space or view.elem is None or view.size:
            raise IRTypeError(f"{view.name} must have an element type, no size, and its parent's SLM or global space")
        if len(self.sizes) != view.rank or len(self.strides) not in (0, view.rank):
            raise IRTypeError(f"{view.name} has rank {view.rank}, so it needs that many sizes and strides")

    @property
    def binds(self) -> Symbol:
        return self.buffer


@attrs.frozen(repr=False)
class Launch(Stmt):
    """On the host: runs the named kernel once for each group of a grid, and waits."""

    kernel: str
    grid: tuple[Expr, ...] = attrs.field(converter=_as_operands)
    args: tuple[Expr, ...] = attrs.field(converter=_as_operands)
    _operands = ("grid", "args")

    def __attrs_post_init__(self) -> None:
        if len(self.grid) != 3:
            raise IRTypeError(f"a grid has three extents, got {len(self.grid)}")
        for extent in self.grid:
            require_index(extent, "an extent of a grid")

    @property
    def writes(self) -> tuple[Buffer, ...]:
        return tuple(buffer_of(arg) for arg in self.args if arg.type is ptr)


STMT_CLASSES = dict.fromkeys(
    (Seq, Let, Alloc, For, While, If, Switch, StmtGroup, Store, Send, Call, View, Launch)
).keys()
_PLAIN = frozenset(STMT_CLASSES) - {Seq}


def unknown_node(cls: type, loc: Location | None = None) -> VerifyError:
    """Passes rebuild statements, and would lose the fields of a subclass."""
    return VerifyError(
        f"{cls.__name__} is not one of jitir's nodes, which cannot be subclassed: use tags or a Call", loc
    )
