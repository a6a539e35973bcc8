"""The blocks that a builder has open, and the user's line behind each statement and error."""

from __future__ import annotations

import functools
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import FrameType
from typing import Any, ParamSpec, TypeVar

import attrs

from jitir.errors import IRTypeError, JitirError, Location, UsageError
from jitir.ir.expr import Binary, Expr, Imm, Select, Var
from jitir.ir.order import postorder
from jitir.ir.stmt import Let, Stmt
from jitir.text.names import FreshNames

_Params = ParamSpec("_Params")
_Result = TypeVar("_Result")


def _first_user_line(frames: Iterable[tuple[FrameType, int]]) -> Location | None:
    for frame, line in frames:
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in ("jitir", "contextlib", "attr"):
            return Location(frame.f_code.co_filename, line)
    return None


def user_line() -> Location | None:
    """The innermost line outside jitir that is running now."""
    return _first_user_line(traceback.walk_stack(sys._getframe()))


def locate(error: BaseException | None) -> None:
    """Give an error the innermost line outside jitir that led to it."""
    if isinstance(error, JitirError) and error.loc is None:
        error.loc = _first_user_line(reversed(list(traceback.walk_tb(error.__traceback__)))) or user_line()


def located(method: Callable[_Params, _Result]) -> Callable[_Params, _Result]:
    @functools.wraps(method)
    def call(*args: _Params.args, **kwargs: _Params.kwargs) -> _Result:
        try:
            return method(*args, **kwargs)
        except JitirError as error:
            locate(error)
            raise

    return call


def refuse_python_truth(values: Iterable[Any]) -> None:
    """`==` and `!=` give Python's own True or False, which would silently stand for every lane."""
    if any(isinstance(each, bool) or (isinstance(each, Imm) and each.type.is_bool) for each in values):
        raise IRTypeError("a mask holds Python's True or False: compare with a.eq(b) and a.ne(b), not == and !=")


class Blocks:
    def __init__(self) -> None:
        self.open: list[list[Stmt]] = [[]]
        self.not_entered: list[Location | None] = []
        self.fresh = FreshNames(())
        self.reads: set[Var] = set()  # Lets that only fix the moment at which registers are read.
        self._checked: set[Expr] = set()

    def add(self, stmt: Stmt, loc: Location | None = None) -> None:
        self.open[-1].append(stmt if stmt.loc else attrs.evolve(stmt, loc=loc or user_line()))

    def let(self, name: str, value: Expr) -> Var:
        var = Var(self.fresh(name), value.type)
        self.add(Let(var, value))
        return var

    def block(self, finish: Callable[[list[Stmt]], Stmt], given: _Result) -> AbstractContextManager[_Result]:
        """Collects the statements of a `with` block, of which `finish` then makes one."""
        loc = user_line()
        self.not_entered.append(loc)
        return self._entered(finish, given, loc)

    @contextmanager
    def _entered(self, finish: Callable[[list[Stmt]], Stmt], given: _Result, loc: Location | None) -> Iterator[_Result]:
        body: list[Stmt] = []
        self.not_entered.remove(loc)
        self.open.append(body)
        try:
            try:
                yield given
            finally:
                self.open.pop()
            self.add(finish(body), loc)
        except JitirError as error:
            locate(error)
            raise

    def finished(self) -> list[Stmt]:
        if len(self.open) > 1:
            raise UsageError("a kernel cannot be finished inside one of its blocks")
        if self.not_entered:
            raise UsageError("this block was never entered: it needs a `with`", self.not_entered[0])
        return self.open[0]

    def take_last(self, kinds: tuple[type[Stmt], ...], problem: str) -> Any:
        """Remove the branch that was just added, to extend it. It must still lack its last arm."""
        body = self.open[-1]
        if not body or not isinstance(body[-1], kinds) or body[-1].blocks[-1].stmts:
            raise UsageError(problem)
        return body.pop()

    def checked(self, value: Any) -> Any:
        """The value, unless it shows that the user wrote `==` or `!=`, which give Python's own True or False."""
        nodes = postorder([value], self._checked) if isinstance(value, Expr) else []
        operands = [child for node in nodes if isinstance(node, Binary | Select) for child in node.children]
        refuse_python_truth(operands if isinstance(value, Expr) else [value])
        self._checked.update(nodes)
        return value
