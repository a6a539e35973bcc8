"""Parses statements and kernels, a line at a time. The grammar is a superset of oneDNN's text."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, takewhile
from typing import Any
from urllib.parse import unquote

import attrs

from jitir.errors import JitirError, Location, ParseError
from jitir.ir.expr import Buffer, Expr, Imm, Load, Space, Symbol, Var, buffer_of, offset_of
from jitir.ir.kernel import Kernel, Module, Param
from jitir.ir.message import SEND_NAME, THIRD_DWORD, THIRD_DWORD_SUFFIX, message_named
from jitir.ir.stmt import (
    CALL_NAME_PATTERN,
    SUFFIX_PATTERN,
    Alloc,
    Call,
    For,
    If,
    Launch,
    Let,
    Send,
    Seq,
    Stmt,
    StmtGroup,
    Store,
    Switch,
    View,
    While,
)
from jitir.ir.target import DEFAULT_TARGET, Prices, Target, target_named
from jitir.ir.types import TYPE_PATTERN, parse_type, s32
from jitir.ir.verify import verify
from jitir.limits import MAX_BLOCK_NESTING
from jitir.text.expr_parser import parse_expr, parse_exprs
from jitir.text.syntax import FORMAT_VERSION, NAME, RESERVED_NAMES, space_by_name, unsupported

Line = tuple[int, str]
Ranges = dict[str, tuple[int | None, int | None]]

_INT = r"[0-9]{1,20}"
_ASSIGN = r"\s*(?<![<>=!+])=(?!=)\s*"
_SHAPE = r"\[([^\]]*)\]"


def _rule(pattern: str) -> Callable[[str], re.Match[str] | None]:
    """In a pattern, a space stands for optional white space and `~` for some. Neither backtracks."""
    return re.compile(pattern.replace(" ", r"\s*+").replace("~", r"(?<!\s)\s++"), re.ASCII).fullmatch


def _up_to(separator: str) -> str:
    """A group of all that comes before the first separator. Trying later ones would take quadratic time."""
    return rf"(?>(.*?){separator})"


_VERSION = _rule(rf"jitir~({_INT})")
_KERNEL = _rule(r"(kernel|host)~(\w+) \{")
_LET = _rule(rf"({NAME})\.({TYPE_PATTERN}){_ASSIGN}(.*)")
_ALLOC = _rule(rf"alloc~({NAME})\[({_INT})\](?: \(mem_usage: [0-9]+\))?(?:~(reg|slm))?(?:~of~({TYPE_PATTERN}))?")
_CALL = re.compile(rf"({CALL_NAME_PATTERN})\((.*)\)\s*({SUFFIX_PATTERN})?", re.ASCII).fullmatch
_FOR = _rule(
    rf"for \( ({NAME})(?:\.({TYPE_PATTERN}))? ="
    + _up_to(r"; \1 <")
    + _up_to(r"; \1 \+=")
    + rf"(.*)\) (?:\[unroll: ({_INT})\] )?\{{"
)
_BRANCH = _rule(r"(if|switch|while) \((.*)\) \{")
_OPENS_BLOCK = _rule(r"(for|if|switch|while) \(.*")
_ELSE = _rule(r"\} else \{")
_CASE = _rule(rf"case~(-?{_INT}) \{{")
_GROUP = _rule(r"(\w+) \{")
_SHARED = _rule(r"(\$\w+) :=(.*)")
_VIEW = _rule(rf"(?=.*\)$)view~({NAME})\.({TYPE_PATTERN}) =" + _up_to(r"~sizes~\(") + r"(.*?)\)(?:~strides~\((.*)\))?")
_LAUNCH = _rule(r"launch~(\w+)~grid~\(" + _up_to(r"\)~args~\(") + r"(.*)\)")
_PARAM = _rule(
    rf"param~({NAME})\.(ptr|{TYPE_PATTERN})(?:{_SHAPE}(?:~strides~{_SHAPE})?)?"
    rf"(?:~in~\[ (-?{_INT}) , (-?{_INT}) \])?(?:~align~({_INT}))?(~restrict)?"
)
_TARGET = _rule(r"target~(\w+)((?:~[\w.]+=[\w,-]+)*)")
_THREADS = _rule(rf"threads~({_INT}) , ({_INT}) , ({_INT})")
_EXCUSED = _rule(r"excused~([\w, -]+)")
_MUTABLE = re.compile(rf"{NAME}\.{TYPE_PATTERN}\.mut\b", re.ASCII).match
_TAG = _rule(r"#[\w%.=:\x7e-]+")
_GRID = _rule(r"grid~(.*)")
_ASSIGNMENT = re.compile(r"(?<![<>=!])=(?!=)")
_MASK = re.compile(r",\s*mask\s*=(?!=)")


@attrs.define
class _Block:
    """A block that is still open. `finish` builds its statement from the bodies of its arms."""

    kind: str
    loc: Location
    finish: Callable[..., Any]
    stmts: list[Any] = attrs.Factory(list)
    shadowed: dict[str, Expr | None] = attrs.Factory(dict)  # What each name that it binds means outside.
    stored: set[tuple[Expr, Expr]] = attrs.Factory(set)  # The buffers and offsets of its stores.
    earlier_arms: tuple[Seq, ...] = ()


class KernelParser:
    """Builds one kernel from its lines."""

    def __init__(self, name: str, loc: Location, target: Target, ranges: Ranges) -> None:
        self.name, self.loc, self.target, self.ranges = name, loc, target, ranges
        self.scope: dict[str, Expr] = {}
        self.blocks = [_Block("kernel", loc, Seq)]
        self.params: list[Param] = []
        self.inputs: dict[str, Expr] = {}
        self.threads = (1, 1, 1)
        self.excused: tuple[str, ...] = ()
        # Shapes and the grid may name a parameter that is declared after them.
        self.shapes: list[tuple[int, Location, str, str]] = []
        self.grid: tuple[Location, str] | None = None

    def feed(self, line: str, loc: Location) -> None:
        self.loc = loc
        try:
            line, tags = _without_tags(line) if "#" in line else (line, ())
            depth = len(self.blocks)
            stmt = self.block_line(line) if line[-1] == "{" or line == "}" else self.simple_line(line)
            if tags and len(self.blocks) > depth and self.blocks[-1].kind != "case":
                finish = self.blocks[-1].finish
                self.blocks[-1].finish = lambda *arms: attrs.evolve(finish(*arms), tags=tags)
            elif tags and (stmt is None or line == "}"):
                raise ParseError("only the first line of a statement can have tags")
            if stmt is not None:
                self.add(attrs.evolve(stmt, tags=tags) if tags else stmt)
        except JitirError as error:
            raise ParseError(error.cause, loc) from None

    def finish(self) -> Kernel:
        if len(self.blocks) > 1:
            raise ParseError("this block is not closed", self.blocks[-1].loc)
        self.scope = self.inputs
        try:
            for at, loc, shape, strides in self.shapes:
                self.loc = loc
                shape_, strides_ = (self.exprs(text.replace("?", "(nil)")) for text in (shape, strides))
                self.params[at] = attrs.evolve(self.params[at], shape=shape_, strides=strides_)
            self.loc, grid = self.grid or (self.blocks[0].loc, "")
            body = self.blocks[0].stmts
            kernel = Kernel(self.name, self.params, body, self.target, self.threads, self.exprs(grid), self.excused)
        except JitirError as error:
            raise ParseError(error.cause, self.loc) from None
        return kernel

    def add(self, stmt: Any) -> None:
        if (self.blocks[-1].kind == "switch") != isinstance(stmt, tuple):
            raise ParseError("a switch holds cases and a default, and nothing else does")
        self.blocks[-1].stmts.append(stmt)

    def expr(self, text: str) -> Expr:
        return parse_expr(text, self.scope)

    def exprs(self, text: str) -> list[Any]:
        return parse_exprs(text, self.scope)

    def bind(self, name: str, value: Expr) -> None:
        if name in RESERVED_NAMES:
            raise ParseError(f"{name} cannot be a name")
        self.blocks[-1].shadowed.setdefault(name, self.scope.get(name))
        self.scope[name] = value

    def open(self, kind: str, finish: Callable[..., Any]) -> None:
        if len(self.blocks) > MAX_BLOCK_NESTING:
            raise ParseError(f"blocks nest more than {MAX_BLOCK_NESTING} deep")
        self.blocks.append(_Block(kind, self.loc, finish))

    def close(self) -> _Block:
        if len(self.blocks) == 1:
            raise ParseError("'}' closes no block")
        block = self.blocks.pop()
        if block.kind == "group":
            self.blocks[-1].stored |= block.stored
        for name, old in block.shadowed.items():
            if old is None:
                del self.scope[name]
            else:
                self.scope[name] = old
        return block

    def block_line(self, line: str) -> Any:
        loc = self.loc
        if line == "}":
            block = self.close()
            return block.finish(*block.earlier_arms, block.stmts)
        if match := _FOR(line):
            var = Var(match[1], parse_type(match[2]) if match[2] else s32)
            init, bound, step = map(self.expr, match.group(3, 4, 5))
            loop = For(var, init, bound, step, (), int(match[6] or 0), loc=loc)
            self.open("for", lambda body: attrs.evolve(loop, body=body))
            self.bind(var.name, var)
        elif match := _BRANCH(line):
            operand = self.expr(match[2])
            if match[1] == "if":
                If(operand, ())  # So that a bad condition is reported on its own line.
                self.open("if", lambda *arms: If(operand, *arms, loc=loc))
            elif match[1] == "while":
                repeated = While(operand, (), loc=loc)
                self.open("while", lambda body: attrs.evolve(repeated, body=body))
            else:
                self.open("switch", lambda arms: _switch(operand, arms, loc))
        elif _ELSE(line):
            block = self.close()
            if block.kind != "if":
                raise ParseError("'else' follows no 'if'")
            self.blocks.append(_Block("else", block.loc, block.finish, earlier_arms=(Seq(block.stmts),)))
        elif match := _CASE(line):
            value = int(match[1])
            self.open("case", lambda body: (value, body))
        elif match := _GROUP(line):
            label = match[1]
            if label == "default" and self.blocks[-1].kind == "switch":
                self.open("case", lambda body: (None, body))
            else:
                self.open("group", lambda body: StmtGroup(label, body, loc=loc))
        else:
            raise ParseError(f"expected a loop, a branch or a group, got {line[:60]!r}")
        return None

    def simple_line(self, line: str) -> Stmt | None:
        if match := _LET(line):
            return self.let(Var(match[1], parse_type(match[2])), match[3])
        if match := _ALLOC(line):
            return self.alloc(match)
        if (
            line.split(None, 1)[0] in ("param", "target", "threads", "grid", "excused", "view", "launch")
            or line[0] == "$"
        ):
            return self.jitir_line(line)
        if _MUTABLE(line):
            raise unsupported("a mutable variable, .mut")
        if match := _OPENS_BLOCK(line):
            raise ParseError(f"this {match[1]} must end with '{{', but it ends with {line[-20:]!r}")
        assignment = _ASSIGNMENT.search(line)
        if (match := _CALL(line)) and not (assignment and assignment.start() > match.end(1)):
            return self.call(match[1], self.exprs(match[2]), match[3] or "")
        if assignment:
            return self.store(line[: assignment.start()], line[assignment.end() :])
        raise ParseError(f"not a statement: {line[:60]!r}")

    def let(self, var: Var, text: str) -> Stmt | None:
        if text == "(nil)":
            lo, hi = self.ranges.get(var.name, (None, None))
            type_ = var.type
            bounds = (
                type_.lo if lo is None else max(lo, type_.lo),
                type_.hi if hi is None else min(hi, type_.hi),
            )
            self.param(Param(var, bounds if type_.is_int and (lo, hi) != (None, None) else None))
            return None
        let = Let(var, self.expr(text), loc=self.loc)
        self.bind(var.name, var)
        return let

    def param(self, param: Param) -> None:
        name = param.symbol.name
        known = self.inputs.get(name)
        if known is not None and known.type is not param.symbol.type:
            raise ParseError(f"the input {name} is declared twice, with different types")
        if known is None:
            self.params.append(param)
            self.inputs[name] = param.symbol
        self.bind(name, param.symbol if known is None else known)

    def alloc(self, match: re.Match[str]) -> Stmt | None:
        name, size = match[1], int(match[2])
        space = Space(match[3]) if match[3] else space_by_name(name)
        if space is Space.REGISTER and not size:
            self.param(Param(Buffer(name, 0, Space.GLOBAL)))
            return None
        buffer = Buffer(name, size, space, parse_type(match[4]) if match[4] else None)
        self.bind(name, buffer)
        return Alloc(buffer, loc=self.loc)

    def call(self, name: str, args: list[Any], suffix: str) -> Stmt:
        if not SEND_NAME.match(name):
            return Call(name, args, suffix, loc=self.loc)
        if len(args) < 4 or args[0] is None or args[1] is None:
            raise ParseError(f"{name} takes memory, a header or offset, registers and a mask")
        send = Send(message_named(name), args[0], args[1], args[2], args[3], args[4:], suffix, loc=self.loc)
        if send.header is not None and send.message.is_block and send.slot_bytes == 4 and not send.message.address_at:
            header, start = buffer_of(send.header), offset_of(send.header)
            stored = (
                [self.is_stored(header, start.bits + at) for at in (0, THIRD_DWORD)] if isinstance(start, Imm) else []
            )
            if stored == [False, True]:
                return attrs.evolve(send, message=message_named(name + THIRD_DWORD_SUFFIX))
        return send

    def is_stored(self, buffer: Buffer, offset: int) -> bool:
        """Whether a store at that offset is on every path to this line."""
        return any((buffer, Imm(offset)) in block.stored for block in self.blocks)

    def store(self, left: str, right: str) -> Stmt:
        place = self.expr(left) if "." in left else None
        if not isinstance(place, Load):
            raise ParseError(f"cannot assign to {left.strip()[:60]}: write x.s32 = ..., or b.s32(0) = ...")
        value, *rest = _MASK.split(right, 1)
        mask = self.expr(rest[0].removesuffix("[FILL]")) if rest else None
        self.blocks[-1].stored.add((place.buffer, place.offset))
        fill = right.endswith("[FILL]") and bool(rest)
        return Store(place.buffer, place.offset, self.expr(value), place.type, place.stride, mask, fill, loc=self.loc)

    def jitir_line(self, line: str) -> Stmt | None:
        """The lines that oneDNN's text does not have."""
        if match := _SHARED(line):
            self.bind(match[1], self.expr(match[2]))
        elif match := _PARAM(line):
            self.declare(match)
        elif match := _TARGET(line):
            self.target = _target(match[1], dict(pair.split("=") for pair in match[2].split()))
        elif match := _THREADS(line):
            self.threads = (int(match[1]), int(match[2]), int(match[3]))
        elif match := _GRID(line):
            self.grid = self.loc, match[1]
        elif match := _EXCUSED(line):
            self.excused = tuple(match[1].replace(",", " ").split())
        elif match := _LAUNCH(line):
            return Launch(match[1], self.exprs(match[2]), self.exprs(match[3]), loc=self.loc)
        elif match := _VIEW(line):
            start, sizes, strides = self.expr(match[3]), self.exprs(match[4]), self.exprs(match[5] or "")
            parent = buffer_of(start)
            buffer = Buffer(match[1], 0, parent.space, parse_type(match[2]), len(sizes))
            self.bind(buffer.name, buffer)
            return View(buffer, parent, offset_of(start), sizes, strides, loc=self.loc)
        else:
            raise ParseError(f"cannot read this line: {line[:60]!r}")
        return None

    def declare(self, match: re.Match[str]) -> None:
        name, type_name, shape, strides, lo, hi, align, restrict = match.groups()
        if name in self.inputs or len(self.blocks) > 1:
            raise ParseError(f"parameter {name} must be declared once, outside all blocks")
        symbol: Symbol
        if type_name == "ptr":
            symbol = Buffer(name, 0, Space.GLOBAL)
        elif shape is None:
            symbol = Var(name, parse_type(type_name))
        else:
            depths = accumulate((char == "(") - (char == ")") for char in shape)
            rank = 1 + sum(char == "," and not depth for char, depth in zip(shape, depths))
            symbol = Buffer(name, 0, Space.GLOBAL, parse_type(type_name), rank)
        if shape is not None:
            self.shapes.append((len(self.params), self.loc, shape, strides or ""))
        self.param(Param(symbol, (int(lo), int(hi)) if lo else None, int(align or 1), restrict=bool(restrict)))


def _without_tags(line: str) -> tuple[str, tuple[str, ...]]:
    words = line.split()
    count = sum(1 for _ in takewhile(_TAG, reversed(words[1:])))
    return line.rsplit(None, count)[0], tuple(unquote(word[1:]) for word in words[len(words) - count :])


def _switch(selector: Expr, arms: list[tuple[Any, list[Stmt]]], loc: Location) -> Switch:
    defaults = [body for value, body in arms if value is None]
    if len(defaults) > 1:
        raise ParseError("a switch has two defaults")
    return Switch(selector, [arm for arm in arms if arm[0] is not None], defaults[0] if defaults else (), loc=loc)


def _target(name: str, fields: dict[str, str]) -> Target:
    """A line that gives `grf` describes its machine in full; any other names a known one."""
    changes: dict[str, Any] = {}
    prices: dict[str, int] = {}
    for key, value in fields.items():
        if key in ("grf", "regs", "reserved", "simd") and re.fullmatch(_INT, value):
            changes["grf_bytes" if key == "grf" else key] = int(value)
        elif key == "int64" and value in ("native", "emulated"):
            changes["native_int64"] = value == "native"
        elif (key, value) == ("backend", "onednn"):
            changes["onednn"] = True
        elif key == "lacks":
            changes["lacks"] = value.split(",")
        elif key in ("model", "compiler"):
            changes["register_model" if key == "model" else key] = value
        elif key.removeprefix("price.") in attrs.fields_dict(Prices) and re.fullmatch(_INT, value):
            prices[key.removeprefix("price.")] = int(value)
        else:
            known = "grf, regs, reserved, int64=native|emulated, backend=onednn, simd, lacks, model, compiler"
            raise ParseError(f"a target has {known} and price.NAME, not {key}={value}")
    target = Target(name, **changes) if "grf" in fields else attrs.evolve(target_named(name), **changes)
    return attrs.evolve(target, prices=attrs.evolve(target.prices, **prices))


def code_lines(lines: Iterable[Line]) -> Iterator[Line]:
    """The lines that hold code, without comments and outer white space."""
    stripped = ((number, line.partition("//")[0].strip()) for number, line in lines)
    return ((number, line) for number, line in stripped if line)


def is_jitir_style(first_line: str) -> bool:
    return bool(_VERSION(first_line))


def parse_module(lines: list[Line], file: str) -> Module:
    """The code lines of a file in jitir's style."""
    number, first = lines[0]
    version = int(first.split()[1])
    if not 1 <= version <= FORMAT_VERSION:
        cause = f"this is format {version}, but this jitir reads formats 1 to {FORMAT_VERSION}"
        raise ParseError(cause, Location(file, number))
    found: dict[str, list[Kernel]] = {"kernel": [], "host": []}
    parser, role = None, ""
    for number, line in lines[1:]:
        loc = Location(file, number)
        if parser is None:
            if not (match := _KERNEL(line)):
                raise ParseError(f"expected 'kernel NAME {{', got {line[:60]!r}", loc)
            role = match[1]
            if any(role == "host" or kernel.name == match[2] for kernel in found[role]):
                raise ParseError(f"the file has {'a host' if role == 'host' else match[2]} already", loc)
            parser = KernelParser(match[2], loc, DEFAULT_TARGET, {})
        elif line == "}" and len(parser.blocks) == 1:
            found[role].append(parser.finish())
            parser = None
        else:
            parser.feed(line, loc)
    if parser:
        raise ParseError("this block is not closed", parser.blocks[-1].loc)
    if not found["kernel"]:
        raise ParseError("the file holds no kernel", Location(file, number))
    module = Module(found["kernel"], found["host"][0] if found["host"] else None)
    try:
        verify(module)
    except JitirError as error:
        raise ParseError(error.cause, error.loc or Location(file, lines[0][0])) from None
    return module
