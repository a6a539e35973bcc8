"""The registry that gives calls their effects and meaning. Users can add to it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar

import attrs

from jitir.errors import IRTypeError
from jitir.ir.types import Type

if TYPE_CHECKING:
    from jitir.backends.calls import CallSite
    from jitir.ir.expr import Expr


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
    code: Callable[[CallSite], str | None] | None = None
    check: Callable[[Sequence[Expr | None]], None] | None = None
    is_event: bool = True  # False if it only changes the thread's state, so that two kernels may differ in it.


@attrs.frozen
class Function:
    """A pure expression, `@name[options](args)`.

    `result_type(types, options)` raises `IRTypeError` for operands that it cannot take.
    `evaluate(values, types, options)` gets one numpy array per operand.
    `code(site)` is as for an `Intrinsic`, and its statements set `site.result`.
    """

    name: str
    result_type: Callable[[Sequence[Type], tuple[int | str, ...]], Type]
    evaluate: Callable[[Sequence[Any], Sequence[Type], tuple[int | str, ...]], Any] | None
    code: Callable[[CallSite], str | None] | None = None
    in_place: bool = False  # Its code only reads the lanes of its operands, so they need not be copies.
    cost: int = 8  # Instructions for one call. Passes weigh it when they share, hoist or recompute the call.
    expand: Callable[[Sequence[Expr], tuple[int | str, ...]], Expr] | None = None

    @classmethod
    def defined_by(cls, name: str, expand: Callable[[Sequence[Expr], Any], Expr], cost: int) -> Function:
        """One whose meaning is the expression `expand(args, options)`, which serves for its type, value and code."""

        def result_type(types: Sequence[Type], options: Any) -> Type:
            from jitir.ir.expr import Var

            return expand([Var("operand", type_) for type_ in types], options).type

        return cls(name, result_type, None, cost=cost, expand=expand)


_Entry = TypeVar("_Entry", Intrinsic, Function)
_INTRINSICS: dict[str, Intrinsic] = {}
_FUNCTIONS: dict[str, Function] = {}


def register(entry: _Entry) -> _Entry:
    """Add an intrinsic or a function, in place of any earlier one of that name."""
    if isinstance(entry, Intrinsic):
        _INTRINSICS[entry.name] = entry
    else:
        _FUNCTIONS[entry.name] = entry
    return entry


def deferred(place: str) -> Callable[..., Any]:
    """The function `module:name`, imported when it is first called, so that building nodes loads no numpy."""
    module, _, name = place.partition(":")
    found = functools.cache(lambda: getattr(import_module(module), name))
    return lambda *args: found()(*args)


_UNKNOWN = Intrinsic("unknown")


@functools.cache
def _built_in_intrinsics() -> dict[str, Intrinsic]:
    from jitir.ir.contexts import INTRINSICS  # It builds statements, which need this module.

    return {each.name: each for each in (Intrinsic("barrier", is_barrier=True), *INTRINSICS)}


@functools.cache
def _built_in_functions() -> dict[str, Function]:
    from jitir.ir.dots import CONTRACT, DOT  # It builds expressions, which need this module.
    from jitir.ir.post_ops import PRELU, SATURATE

    return {each.name: each for each in (DOT, CONTRACT, PRELU, SATURATE)}


def intrinsic_named(name: str) -> Intrinsic:
    return _INTRINSICS.get(name) or _built_in_intrinsics().get(name, _UNKNOWN)


def function_named(name: str) -> Function:
    function = _FUNCTIONS.get(name) or _built_in_functions().get(name)
    if function is None:
        raise IRTypeError(f"no function named {name} is registered")
    return function
