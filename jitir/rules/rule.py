"""A rule, and the wildcards and conditions from which it is written.

    x, (c,) = any_ints("x")[0], const_ints("c")
    Rule("div-cancels-mul", x * c / c, x, when=no_wrap)

A rule is written once, in s32 and f32, and stands for one `Instance` per type. In its condition, arithmetic is on
the true integers, so `x * c <= MAX` asks whether the product is too large.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Iterator
from functools import cached_property, reduce
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import attrs

from jitir.errors import IRTypeError
from jitir.ir.expr import TRUE, Apply, Binary, Cast, Expr, Imm, Operand, Select, Ternary, Unary, Var, as_expr
from jitir.ir.ops import COMPARES, DIVISIONS, Op
from jitir.ir.order import postorder
from jitir.ir.types import Type, bf16, bool_, f16, f32, f64, s32, s64, u32, u64

INTEGERS, FLOATS = (s32, u32, s64, u64), (f16, bf16, f32, f64)
MIN, MAX = Var("MIN"), Var("MAX")  # In a condition: the ends of the integer type.
no_wrap = Var("no_wrap", bool_)  # A condition: all that the rule divides, compares or gives to min and max fits.

_RING = frozenset({Op.ADD, Op.SUB, Op.MUL, Op.NEG, Op.MAD, Op.ADD3})
_ORDERED = COMPARES | DIVISIONS | {Op.MIN, Op.MAX}  # Their results depend on more than the low bits of an operand.
_IS_CONST: WeakKeyDictionary[Expr, bool] = WeakKeyDictionary()  # For each wildcard.


def _wildcards(names: str, type_: Type, is_const: bool) -> tuple[Var, ...]:
    made = tuple(Var(name, type_) for name in names.split())
    _IS_CONST.update(dict.fromkeys(made, is_const))
    return made


def any_ints(names: str) -> tuple[Var, ...]:
    """A wildcard for each name, which matches any integer expression."""
    return _wildcards(names, s32, False)


def const_ints(names: str) -> tuple[Var, ...]:
    """A wildcard for each name, which matches an integer constant that is the same in all lanes."""
    return _wildcards(names, s32, True)


def any_floats(names: str) -> tuple[Var, ...]:
    return _wildcards(names, f32, False)


def const_floats(names: str) -> tuple[Var, ...]:
    return _wildcards(names, f32, True)


def any_masks(names: str) -> tuple[Var, ...]:
    return _wildcards(names, bool_, False)


def fits(value: Expr) -> Expr:
    """A condition: the true value lies within the integer type."""
    return (value >= MIN) & (value <= MAX)


def is_pow2(value: Expr) -> Expr:
    return (value > 0) & (value & (value - 1)).eq(0)


def is_wildcard(var: Expr) -> bool:
    """A plain variable in a pattern matches too, but only its own type."""
    return var in _IS_CONST


def wants_const(wildcard: Expr) -> bool:
    return _IS_CONST.get(wildcard, False)


def is_ring(node: Any) -> bool:
    """An integer operator that commutes with wrapping."""
    return node.type.is_int and getattr(node, "op", None) in _RING


def wildcards_in(root: Expr) -> list[Var]:
    return [node for node in postorder([root]) if isinstance(node, Var) and node not in (MIN, MAX, no_wrap)]


def conjuncts(condition: Expr) -> Iterator[Expr]:
    if isinstance(condition, Binary) and condition.op is Op.AND:
        yield from (part for side in condition.children for part in conjuncts(side))
    elif condition is not TRUE:
        yield condition


class Instance(NamedTuple):
    """A rule in one integer type and one float type. Its condition has `MIN`, `MAX` and `no_wrap` spelled out."""

    rule: Rule
    types: tuple[Type, ...]
    pattern: Expr
    result: Expr
    when: Expr

    @property
    def label(self) -> str:
        return " and ".join(map(str, self.types)) or str(self.pattern.type)


def _as_result(value: Operand, rule: Any) -> Expr:
    return as_expr(value, rule.pattern.type if isinstance(rule.pattern, Expr) else s32)


def _as_types(given: Type | Iterable[Type]) -> tuple[Type, ...]:
    return (given,) if isinstance(given, Type) else tuple(given)


@attrs.frozen(eq=False, slots=False)
class Rule:
    """Rewrites what matches `pattern` to `result`, where `when` is known to hold.

    All integer wildcards have one type, and all float wildcards have one. `types` limits the choice.
    """

    name: str
    pattern: Expr
    result: Expr = attrs.field(converter=attrs.Converter(_as_result, takes_self=True))  # type: ignore[misc]
    when: Expr = TRUE
    types: tuple[Type, ...] = attrs.field(default=(), converter=_as_types)

    def __attrs_post_init__(self) -> None:
        if problem := next(self._problems(), None):
            raise IRTypeError(f"rule {self.name}: {problem}")

    def _problems(self) -> Iterator[str]:
        if not isinstance(self.pattern, Expr) or not self.pattern.children:
            yield f"a pattern needs an operator, got {self.pattern!r}; for a compare, write a.eq(b) or a.ne(b)"
        if not isinstance(self.when, Expr) or not self.when.type.is_bool:
            yield "a condition is a mask over the wildcards, such as (c > 0) & x.ne(y)"
        if self.result.type is not self.pattern.type and not (self.result.type is s32 and self.pattern.type.is_int):
            yield f"the pattern is {self.pattern.type}, but the result is {self.result.type}"
        for node in postorder([self.pattern, self.result, self.when]):
            if isinstance(node, Var) and node not in (MIN, MAX, no_wrap, *wildcards_in(self.pattern)):
                yield f"{node!r} is not in the pattern"
            is_pack = isinstance(node, Cast) and (node.type.is_bool or (node.a.type.is_bool and not node.type.signed))
            is_known = isinstance(node, Var | Imm | Unary | Binary | Ternary | Select | Cast | Apply)
            if is_pack or not is_known or node.type.lanes > 1:
                yield f"{node!r} is not an operation on one lane"
        if {MIN, MAX, no_wrap} & set(postorder([self.pattern, self.result])):
            yield "MIN, MAX and no_wrap belong in the condition"
        for node in postorder([self.when]):
            if isinstance(node, Ternary | Cast | Apply) or (node.type.is_float and node.children):
                yield f"a condition may have integer operators and compares of floats, but not {node!r}"
        if no_wrap in postorder([self.when]):
            for node in postorder(self.may_wrap):
                if isinstance(node, Cast | Apply):
                    yield f"no_wrap cannot look into {node!r}; say with fits(...) what must not wrap"
        if not set(self.types) <= {*INTEGERS, *FLOATS}:
            yield f"its types must be among {', '.join(map(str, INTEGERS + FLOATS))}"

    def __str__(self) -> str:
        return f"{self.pattern!r} -> {self.result!r}" + f" when {self.when!r}" * (self.when is not TRUE)

    @cached_property
    def may_wrap(self) -> list[Expr]:
        """The operands that `no_wrap` is about. If they fit, the rule computes as it would on true integers."""
        nodes = [node for node in postorder([self.pattern, self.result]) if getattr(node, "op", None) in _ORDERED]
        operands = [operand for node in nodes for operand in node.children if operand.type.is_int]
        for operand in operands:
            operands += operand.children[1:] if isinstance(operand, Select) else ()
        return [
            operand
            for operand in dict.fromkeys(operands)
            if is_ring(operand)
            or getattr(operand, "op", None) in (Op.DIV, Op.DIV_UP)
            or (isinstance(operand, Imm) and not 0 <= operand.bits <= s32.hi)
        ]

    @cached_property
    def instances(self) -> list[Instance]:
        used = {node.type for node in wildcards_in(self.pattern) if node in _IS_CONST}
        kinds = [kind for kind, written in ((INTEGERS, s32), (FLOATS, f32)) if written in used]
        choices = [[each for each in kind if each in self.types] or kind for kind in kinds]
        return [self._instance(types) for types in itertools.product(*choices)]

    def _instance(self, types: tuple[Type, ...]) -> Instance:
        chosen = {s32 if each.is_int else f32: each for each in types}
        integer = chosen.get(s32) or next((var.type for var in wildcards_in(self.pattern) if var.type.is_int), s32)
        leaves: dict[Expr, Expr] = {MIN: Imm(integer.lo), MAX: Imm(integer.hi)}
        for var in wildcards_in(self.pattern):
            type_ = chosen.get(var.type, var.type) if var in _IS_CONST else var.type
            leaves[var] = _wildcards(var.name, type_, wants_const(var))[0]
        leaves[no_wrap] = _typed(all_of(map(fits, self.may_wrap)), leaves, None)
        pattern = _typed(self.pattern, leaves, chosen)
        result = _literal_as(self.result, pattern.type) if isinstance(self.result, Imm) else None
        result = _typed(self.result, leaves, chosen) if result is None else result
        if result.type is not pattern.type:
            raise IRTypeError(f"rule {self.name}: the pattern is {pattern.type}, but the result is {result.type}")
        return Instance(self, types, pattern, result, _typed(self.when, leaves, None))


def all_of(conditions: Iterable[Expr]) -> Expr:
    return reduce(operator.and_, list(conditions) or [TRUE])


def _literal_as(literal: Imm, type_: Type) -> Expr:
    return Imm(literal.value if type_.is_float else type_.wrap(literal.bits), type_)


def _typed(root: Expr, leaves: dict[Expr, Expr], chosen: dict[Type, Type] | None) -> Expr:
    """A literal takes the type of the operand beside it, or else the chosen one. In a condition an integer stays."""
    new = dict(leaves)
    for node in postorder([root], leaves):
        operands = [new[child] for child in node.children]
        for at, child in enumerate(node.children):
            if isinstance(child, Imm) and (child.type is f32 or (child.type is s32 and chosen is not None)):
                kin = [each for each in operands if not isinstance(each, Imm) and not each.type.is_bool]
                types = [each.type for each in kin if each.type.is_float == child.type.is_float]
                type_ = types[0] if types else (chosen or {}).get(child.type, child.type)
                operands[at] = _literal_as(child, type_) if type_.bits >= 32 or type_.is_float else child
        made = node.with_children(operands)
        new[node] = made.expanded() if chosen is None and isinstance(made, Ternary) else made  # As conditions need.
    return new[root]
