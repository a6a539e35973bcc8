"""Finds which parts of a user's pass run.

It follows single instructions and not lines, since a rewrite's whole condition is often one line of `and`s, and
the search must see how far along it a kernel got.
"""

from __future__ import annotations

import dis
import inspect
import linecache
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NamedTuple

from jitir.ir.ops import Op

_OWN_PACKAGE = "jitir"


class Span(NamedTuple):
    """A piece of source. Python may compile one into several instructions, and it ran if any of them did."""

    module: str  # Not its file, which a worker on another machine has in another place.
    line: int
    column: int
    last_line: int
    end_column: int


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)


@cache
def _spans(module: str, code: CodeType) -> dict[int, Span]:
    """By the offset of each instruction. Equal code may stand in two modules."""
    instructions = list(dis.get_instructions(code))
    start = next(each.offset for each in instructions if each.opname == "RESUME")
    places = ((each.offset, each.positions) for each in instructions if each.offset > start)
    return {
        offset: Span(module, at.lineno, at.col_offset or 0, at.end_lineno or at.lineno, at.end_col_offset or 0)
        for offset, at in places
        if at and at.lineno
    }


def _functions_of(owner: Any) -> Iterator[Any]:
    members = [each for base in owner.__mro__ for each in vars(base).values()] if inspect.isclass(owner) else [owner]
    functions = (inspect.unwrap(getattr(each, "__func__", each)) for each in members if callable(each))
    return (each for each in functions if inspect.isfunction(each))


class UserCode:
    """A pass's functions that are not jitir's, and the functions and classes of their modules that they name."""

    def __init__(self, root: Any) -> None:
        self._codes: dict[int, tuple[str, CodeType]] = {}  # Each with its module.
        self._files: dict[str, str] = {}
        self.hints: dict[object, None] = {}  # The names and numbers in them.
        pending = list(_functions_of(root))
        for function in pending:
            if function.__module__.partition(".")[0] == _OWN_PACKAGE or id(function.__code__) in self._codes:
                continue
            for code in _with_inner(function.__code__):
                self._codes[id(code)], self._files[function.__module__] = (function.__module__, code), code.co_filename
                named = [function.__globals__.get(name) for name in code.co_names]
                for value in (*code.co_names, *code.co_consts, *named):
                    self._take_hints(value if isinstance(value, tuple | list | dict) else [value])
                near = (each for each in named if getattr(each, "__module__", None) == function.__module__)
                pending += (inner for each in near for inner in _functions_of(each))

    def _take_hints(self, values: Iterable[Any]) -> None:
        hints = (value.name if isinstance(value, Op) else value for value in values)
        self.hints |= dict.fromkeys(hint for hint in hints if type(hint) in (str, int, float))

    def __bool__(self) -> bool:
        return bool(self._codes)

    @contextmanager
    def traced(self, known: Collection[Span] = ()) -> Iterator[set[Span]]:
        """The set is filled at the end of the block. A function that is `known` to have run whole is left alone."""
        offsets: dict[int, set[int]] = {
            key: set() for key, each in self._codes.items() if not all(map(known.__contains__, _spans(*each).values()))
        }
        tracers = {key: _tracer(found) for key, found in offsets.items()}

        def on_call(frame: FrameType, event: str, arg: Any) -> Any:
            if tracer := tracers.get(id(frame.f_code)):
                frame.f_trace, frame.f_trace_opcodes, frame.f_trace_lines = tracer, True, False
            return tracer

        ran: set[Span] = set()
        earlier = sys.gettrace()
        sys._getframe().f_trace_opcodes = True  # Python 3.12 reports instructions only if some frame has asked.
        sys.settrace(on_call if offsets else earlier)
        try:
            yield ran
        finally:
            sys.settrace(earlier)
            for key, found in offsets.items():
                spans = _spans(*self._codes[key])
                ran.update(spans[offset] for offset in found if offset in spans)

    def never_ran(self, ran: Collection[Span]) -> list[Span]:
        """Where each stretch of code begins that never ran. That an assertion never failed is no news."""
        starts: dict[tuple[str, int], Span] = {}
        for module, code in self._codes.values():
            follows_gap = False
            for span in _spans(module, code).values():
                if (
                    span not in ran
                    and not follows_gap
                    and not self._source(span._replace(column=0)).startswith("assert ")
                ):
                    starts.setdefault(span[:2], span)
                follows_gap = span not in ran
        return sorted(starts.values())

    def described(self, span: Span) -> str:
        return f"{Path(self._files[span.module]).name}:{span.line}: {self._source(span)}"

    def _source(self, span: Span) -> str:
        """From there to the end of the line. Columns count bytes."""
        line = linecache.getline(self._files[span.module], span.line)
        return line.encode()[span.column :].decode(errors="replace").strip()


def _tracer(offsets: set[int]) -> Callable[..., Any]:
    def on_instruction(frame: FrameType, event: str, arg: Any) -> Any:
        offsets.add(frame.f_lasti)
        return on_instruction

    return on_instruction
