"""Parses expressions. It keeps its own stack, so any depth of parentheses is safe."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from jitir.errors import ParseError
from jitir.ir.expr import (
    FALSE,
    TRUE,
    Apply,
    Binary,
    Cast,
    Dim,
    Expr,
    Header,
    Imm,
    Load,
    Ptr,
    Select,
    Shuffle,
    Ternary,
    Unary,
    grid_var,
)
from jitir.ir.make import broadcast, byte_offset, lane, vector
from jitir.ir.ops import TERNARY, Op
from jitir.ir.types import TYPE_PATTERN, f32, parse_type, ptr, s32
from jitir.text.syntax import FUNCTION_OPS, unsupported

_TOKEN = re.compile(
    r"\(nil\)|[a-z]+[0-9x]+\.sat\(|[A-Za-z_$]\w*[(\[]?|[(),]|-?[0-9]\w*(?:\.\w*)?(?:(?<=e)[-+]\w+)?"
    rf"|\](?:\.{TYPE_PATTERN}(?:<[0-9]{{1,9}}>)?)?|\.\w+\(|@\w+(?:\[[\w, -]*\])?\("
    r"|<<|>>|[<>=!]=|&&|\|\||\S",
    re.ASCII,
)
_NUMBER = re.compile(r"(?:(-?\d{1,40})|0x([0-9a-f]{1,16})|(-?\d+(?:\.\d*)?(?:e[-+]?\d+)?))(?:_([a-z]+\d+))?")
_TYPE = re.compile(TYPE_PATTERN)
_LEVELS = ("||", "&&", "^", "== !=", "< <= > >=", "<< >>", "+ -", "* / %")
_INFIX: dict[str, tuple[int, Any]] = {
    text: (level, Op(text)) for level, row in enumerate(_LEVELS, 1) for text in row.split()
}
_INFIX["prelu"] = (len(_LEVELS), "prelu")
_SPECIAL_FLOATS = ("inf", "nan")
_NEGATE = (len(_LEVELS) + 1, Op.NEG)
_THEN, _ELSE = (0, "?"), (0, ":")
_NIL: Any = "(nil)"


def parse_exprs(text: str, scope: Mapping[str, Expr]) -> list[Expr | None]:
    """A list separated by commas, in which `(nil)` is None."""
    opener, items = "", list[Any]()
    waiting: list[tuple[Any, Any]] = []  # (operator, what is on its left), inside the current bracket.
    outer: list[tuple[str, list[Any], list[tuple[Any, Any]]]] = []
    value: Any = None
    for token in _TOKEN.findall(text):
        if value is None:
            value = scope.get(token)
            if value is not None:
                continue
            if token[-1] in "([":
                outer.append((opener, items, waiting))
                opener, items, waiting = token, [], []
            elif token == "-":
                waiting.append((_NEGATE, None))
            else:
                value = _literal(token)
        elif token in _INFIX:
            operator = _INFIX[token]
            waiting.append((operator, _reduced(waiting, value, operator[0]) if waiting else value))
            value = None
        elif token in ",;":
            items.append(_finished(waiting, value))
            if token == ";":
                items.append(token)
            value = None
        elif token[0] in ")]":
            if not outer or (opener[-1] == "(") != (token == ")"):
                raise ParseError(f"unexpected {token[0]!r}")
            items.append(_finished(waiting, value) if waiting else value)
            value = items[0] if opener == "(" and len(items) == 1 else _closed(opener, items, token, scope)
            opener, items, waiting = outer.pop()
        elif token[0] == "." and len(token) > 1:
            outer.append((opener, items, waiting))
            opener, items, waiting, value = token, [value], [], None
        else:
            value = _after_operand(token, value, waiting, opener)
    if outer:
        raise ParseError(f"{opener!r} is not closed")
    if value is not None:
        items.append(_finished(waiting, value))
    elif items or waiting:
        raise ParseError("an operand is missing at the end")
    if any(item is not _NIL and not isinstance(item, Expr) for item in items):
        raise ParseError("unexpected ';'")
    return [None if item is _NIL else item for item in items]


def parse_expr(text: str, scope: Mapping[str, Expr]) -> Expr:
    items = parse_exprs(text, scope)
    if len(items) != 1 or items[0] is None:
        raise ParseError(f"expected one expression, got {text[:60]!r}")
    return items[0]


def _after_operand(token: str, value: Any, waiting: list[tuple[Any, Any]], opener: str) -> Any:
    if token == "?":
        waiting.append((_THEN, _reduced(waiting, value, 1)))
        return None
    if token == ":":
        value = _reduced(waiting, value, 0)
        if not waiting:
            raise (
                unsupported("a slice such as v[0:2]") if opener[-1:] == "[" else ParseError("':' has no '?' before it")
            )
        waiting.append((_ELSE, (waiting.pop()[1], value)))
        return None
    if token[0] == "-":  # `a -1` is a subtraction.
        operator = _INFIX["-"]
        waiting.append((operator, _reduced(waiting, value, operator[0])))
        return _literal(token[1:])
    raise ParseError(f"expected an operator, found {token[:40]!r}")


def _reduced(waiting: list[tuple[Any, Any]], value: Any, level: int) -> Any:
    """Apply the waiting operators that bind at least as tightly as `level`."""
    while waiting and waiting[-1][0][0] >= level and waiting[-1][0] is not _THEN:
        operator, left = waiting.pop()
        if operator is _NEGATE:
            value = Unary(Op.NEG, value)
        elif operator is _ELSE:
            value = Select(left[0], left[1], value)
        elif operator[1] == "prelu":
            value = Apply("prelu", (left, value))
        else:
            value = Binary(operator[1], left, value)
    return value


def _finished(waiting: list[tuple[Any, Any]], value: Any) -> Any:
    value = _reduced(waiting, value, 0)
    if waiting:
        raise ParseError("'?' has no ':' after it")
    return value


def _literal(token: str) -> Any:
    if token == _NIL:
        return _NIL
    if token in ("true", "false"):
        return TRUE if token == "true" else FALSE
    if token in _SPECIAL_FLOATS:
        return Imm(float(token))
    match = _NUMBER.fullmatch(token)
    if not match:
        is_name = token[0].isalpha() or token[0] in "_$"
        raise ParseError(f"{token[:80]} is not defined here" if is_name else f"unexpected {token[:40]!r}")
    whole, bits, fraction, suffix = match.groups()
    type_ = parse_type(suffix) if suffix else None
    if whole:
        return Imm(int(whole), type_)
    if bits:
        return Imm.from_bits(int(bits, 16), type_) if type_ else Imm(int(bits, 16))
    if fraction.lstrip("-").isdigit() and not type_:
        raise ParseError(f"the number {token[:20]}... does not fit 64 bits")
    return Imm(float(fraction), type_ or f32)


def _constant(item: Any) -> int:
    if not isinstance(item, Imm) or not item.type.is_int:
        raise ParseError(f"expected a whole number, got {item!r}")
    return item.bits


def _closed(opener: str, items: list[Any], closer: str, scope: Mapping[str, Expr]) -> Expr:
    name = opener[:-1]
    if name == "shuffle" and opener[-1] == "(" and items.count(";") == 1:
        at = items.index(";")
        return Shuffle(items[:at], map(_constant, items[at + 1 :]))
    if any(isinstance(item, str) for item in items):
        raise ParseError(f"'(nil)' and ';' cannot stand inside {opener!r}")
    if opener[-1] == "[":
        return _indexed(name, items, closer, scope)
    if not name:
        if any(item.type.lanes != 1 for item in items):
            raise ParseError("the items of a vector must be scalars")
        return vector(items)
    if name[0] == "@":
        function, _, options = name[1:].rstrip("]").partition("[")
        words = options.replace(",", " ").split()
        if function == "header" and len(words) == 1:
            return Header(words[0], items)
        return Apply(function, items, [int(w) if re.fullmatch(r"-?\d{1,20}", w) else w for w in words])
    if name in ("idiv", "imod"):
        raise unsupported(f"{name}(), a division by a precomputed inverse")
    op = FUNCTION_OPS.get(name)
    wanted = 3 if op in TERNARY else 2 if op or name[0] == "." or name in ("size", "stride") else 1
    if len(items) != wanted:
        raise ParseError(f"{name} takes {wanted - (name[0] == '.')} operands")
    if op:
        return Ternary(op, *items) if op in TERNARY else Binary(op, *items)
    if name[0] == ".":
        type_, index = parse_type(name[1:]), items[1]
        plain = isinstance(index, Imm) and index.type is s32
        return Load(type_, items[0], index.bits * type_.size if plain else byte_offset(index, type_.size))
    if name.endswith(".sat"):
        return Apply("sat", items, [str(parse_type(name.removesuffix(".sat")))])
    if _TYPE.fullmatch(name):
        return Cast(parse_type(name), items[0])
    if re.fullmatch(r"bcast[0-9]{1,9}", name) and items[0].type.lanes == 1:
        return broadcast(items[0], s32.x(int(name[5:])).lanes)
    if name in ("size", "stride"):
        return Dim(items[0], _constant(items[1]), name)
    if name in ("group_id", "group_count", "thread_id"):
        return grid_var(name, _constant(items[0]))
    raise ParseError(f"{name} takes a scalar" if name.startswith("bcast") else f"unknown function {name[:80]}")


def _indexed(name: str, items: list[Any], closer: str, scope: Mapping[str, Expr]) -> Expr:
    base: Any = scope.get(name)
    if base is None or len(items) != 1:
        raise ParseError(f"{name or '['} is not defined here" if base is None else f"{name}[] takes one index")
    if closer != "]":
        type_name, _, stride = closer[2:].rstrip(">").partition("<")
        return Load(parse_type(type_name), base, items[0], int(stride) if stride else None)
    return Ptr(base, items[0]) if base.type is ptr else lane(base, _constant(items[0]))
