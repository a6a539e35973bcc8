"""Reductions and scans across lanes, each in one fixed order, and casts that keep the bits."""

from __future__ import annotations

import math
from collections.abc import Sequence

from jitir.errors import IRTypeError
from jitir.ir.expr import Apply, Binary, Expr, Imm, Select, Shuffle, cast
from jitir.ir.functions import defined_function
from jitir.ir.intrinsics import Function, Options, declare
from jitir.ir.make import vector
from jitir.ir.ops import Op
from jitir.ir.types import Type, parse_type

COMBINERS = {"add": Op.ADD, "min": Op.MIN, "max": Op.MAX, "and": Op.AND, "or": Op.OR}


def reduce_lanes(value: Expr, op: str = "add", width: int | None = None) -> Expr:
    """One lane for each run of `width` lanes, by default of all. A run is folded in half until one lane is left."""
    return Apply(REDUCE.name, [value], _options(value, op, width))


def scan_lanes(value: Expr, op: str = "add", width: int | None = None) -> Expr:
    """Each lane combined with those before it in its run: with the lane 1 before, then 2, then 4, and so on."""
    return Apply(SCAN.name, [value], _options(value, op, width))


def repeat_lanes(value: Expr, count: int) -> Expr:
    """Each lane `count` times over, which takes the result of `reduce_lanes` back to its runs."""
    return Shuffle([value], [lane for lane in range(_lanes(value)) for _ in range(count)])


def bitcast(value: Expr, type_: Type) -> Expr:
    """The bits of each lane, as another type of the same width."""
    return Apply(BITCAST.name, [value], [str(type_.elem if isinstance(type_, Type) else type_)])


def _lanes(value: Expr) -> int:
    if not isinstance(value, Expr):
        raise IRTypeError(f"expected an expression, got {value!r}")
    return value.type.lanes


def _options(value: Expr, op: str, width: int | None) -> Options:
    return op, _lanes(value) if width is None else width


def _operands(name: str, args: Sequence[Expr], options: Options) -> tuple[Expr, Op, int]:
    """The value comes back in the type that combining it gives."""
    if len(args) != 1 or list(map(type, options)) != [str, int] or options[0] not in COMBINERS:
        raise IRTypeError(f"{name} takes a vector, one of {', '.join(COMBINERS)}, and a width; got {list(options)}")
    (value,), op, width = args, COMBINERS[str(options[0])], int(options[1])
    if width < 1 or value.type.lanes % width:
        raise IRTypeError(f"{name} cannot split {value.type.lanes} lanes into runs of {width}")
    return cast(Binary(op, value, value).type, value), op, width


def _neutral(op: Op, type_: Type) -> Imm:
    if type_.is_float:
        return Imm(-0.0 if op is Op.ADD else math.nan, type_)
    return Imm({Op.MIN: type_.hi, Op.MAX: type_.lo, Op.AND: type_.wrap(-1)}.get(op, 0), type_)


def padded_runs(node_args: Sequence[Expr], options: Options) -> tuple[Expr, Op, int]:
    """The operand, operator and width of a reduction, with each run filled up to a power of two."""
    value, op, width = _operands("reduce", node_args, options)
    lanes, whole = value.type.lanes, 1 << (width - 1).bit_length()
    if whole == width:
        return value, op, width
    picks = [start + at if at < width else lanes for start in range(0, lanes, width) for at in range(whole)]
    return Shuffle([value, _neutral(op, value.type.elem)], picks), op, whole


def _reduced(args: Sequence[Expr], options: Options) -> Expr:
    value, op, width = padded_runs(args, options)
    while width := width // 2:
        low = [lane for lane in range(value.type.lanes) if not lane & width]
        value = Binary(op, Shuffle([value], low), Shuffle([value], [lane + width for lane in low]))
    return value


def _scanned(args: Sequence[Expr], options: Options) -> Expr:
    value, op, width = _operands("scan", args, options)
    for distance in (1 << bit for bit in range((width - 1).bit_length())):
        reaches = [lane % width >= distance for lane in range(value.type.lanes)]
        earlier = Shuffle([value], [lane - distance * far for lane, far in enumerate(reaches)])
        value = Select(vector(reaches), Binary(op, earlier, value), value)
    return value


def _bitcast_type(types: Sequence[Type], options: Options) -> Type:
    if len(types) != 1 or len(options) != 1:
        raise IRTypeError("bitcast takes one value, and a type as its option")
    to = parse_type(str(options[0]))
    if to.lanes != 1 or to.bits != types[0].bits or to.bits < 8 or "tf32" in (to.base, types[0].base):
        raise IRTypeError(f"cannot bitcast {types[0]} to {to}: it takes an element of 8 to 64 bits, of the same width")
    return to.x(types[0].lanes)


REDUCE = declare(defined_function("reduce", _reduced, cost=10))
SCAN = declare(defined_function("scan", _scanned, cost=15))
BITCAST = declare(Function("bitcast", _bitcast_type, cost=0, per_lane=True))
