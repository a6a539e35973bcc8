"""The table that gives calls and functions their types, effects and meanings. Users can add to it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import attrs

from jitir.errors import IRTypeError
from jitir.ir.types import Type

Options = tuple[int | str, ...]


@attrs.frozen
class Intrinsic:
    """A statement, `name(args)`. A call that is not registered reads and writes every buffer it names.

    `writes` lists the arguments whose buffers it may change; None means all of them.
    `run(thread, *args)` gives its meaning. A pointer arrives as a `Pointer` and a value as a numpy
    scalar or array. Without `run` the interpreter only records the call.
    `code(site)` returns the C statements for one `CallSite`, or None in a dialect that cannot express it.
    `check(args)` raises `IRTypeError` for expressions that it cannot take, when a call is built.
    """

    name: str
    writes: tuple[int, ...] | None = None
    run: Callable[..., None] | None = None
    is_barrier: bool = False  # The thread waits here for the rest of its group.
    code: Callable[[Any], str | None] | None = None
    check: Callable[[Sequence[Any]], None] | None = None
    is_event: bool = True  # False if it only changes the thread's state, so that two kernels may differ in it.


@attrs.frozen
class Function:
    """A pure expression, `@name[options](args)`.

    `result_type(types, options)` raises `IRTypeError` for operands that it cannot take.
    `evaluate(values, types, options)` gets one numpy array per operand.
    `code(site)` is as for an `Intrinsic`, and its statements set `site.result`.
    `expand(args, options)` is an expression that defines it, in place of `evaluate` and `code`. Where it
    returns the call itself, those two apply.
    `expression(site)` is one lane as a C expression, in place of `code`. It uses each of `site.args` once.
    `range(ranges, options)` bounds an integer result, given the least and greatest value of each operand.
    """

    name: str
    result_type: Callable[[Sequence[Type], Options], Type]
    evaluate: Callable[[Sequence[Any], Sequence[Type], Options], Any] | None = None
    code: Callable[[Any], str | None] | None = None
    in_place: bool = False  # Its code only reads the lanes of its operands, so they need not be copies.
    cost: int | Callable[[Options], int] = 8  # Instructions. Passes weigh them when they share or hoist a call.
    expand: Callable[[Sequence[Any], Options], Any] | None = None
    range: Callable[[Sequence[tuple[int, int]], Options], tuple[int, int]] | None = None
    per_lane: bool = False  # Each lane of its result depends only on the same lane of its operands.
    expression: Callable[[Any], str] | None = None


_Entry = TypeVar("_Entry", Intrinsic, Function)
_BUILT_IN: dict[tuple[type, str], Any] = {}
_REGISTERED: dict[tuple[type, str], Any] = {}
_UNKNOWN = Intrinsic("unknown")


def register(entry: _Entry) -> _Entry:
    """Add an intrinsic or a function, in place of any earlier one of that name."""
    _REGISTERED[type(entry), entry.name] = entry
    return entry


def declare(entry: _Entry) -> _Entry:
    """Add one of jitir's own. A user's of the same name hides it."""
    _BUILT_IN[type(entry), entry.name] = entry
    return entry


def implement(declared: Intrinsic | Function, **meanings: Any) -> None:
    """The interpreter and the back ends give jitir's own their meanings as they load, so `ir` imports neither."""
    for meaning, function in meanings.items():
        object.__setattr__(declared, meaning, function)


def is_built_in(function: Function) -> bool:
    """False if a user has registered a function of their own under its name."""
    return function_named(function.name) is function


def intrinsic_named(name: str) -> Intrinsic:
    key = Intrinsic, name
    return _REGISTERED.get(key) or _BUILT_IN.get(key, _UNKNOWN)  # type: ignore[no-any-return]


def function_named(name: str) -> Function:
    key = Function, name
    function: Function | None = _REGISTERED.get(key) or _BUILT_IN.get(key)
    if function is None:
        raise IRTypeError(f"no function named {name} is registered")
    return function


declare(Intrinsic("barrier", is_barrier=True))
