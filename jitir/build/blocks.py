"""The blocks that a builder has open, and the user's line behind each statement and error."""

from __future__ import annotations

import functools
import operator
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, Generic, NoReturn, ParamSpec, TypeVar

import attrs

from jitir.errors import IRTypeError, JitirError, Location, UsageError
from jitir.ir.expr import Binary, Expr, Imm, Select, Var
from jitir.ir.order import postorder
from jitir.ir.stmt import For, Let, Seq, Stmt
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


def checked_name(name: object) -> str:
    if not isinstance(name, str):
        raise IRTypeError(f"expected a string as the name, got {name!r}")
    return name


def python_integer(value: Any, role: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise IRTypeError(f"{role} must be a Python integer, got {value!r}") from None


class Blocks:
    def __init__(self) -> None:
        self.open: list[list[Stmt]] = [[]]
        self.not_entered: dict[object, Location | None] = {}
        self.tags: tuple[str, ...] = ()  # For each statement that is added.
        self._names = FreshNames(())
        self.reads: set[Var] = set()  # Lets that only fix the moment at which registers are read.
        self.definitions: dict[Expr, Let | For] = {}
        self._checked: set[Expr] = set()

    def add(self, stmt: Stmt, loc: Location | None = None) -> None:
        if self.tags and not isinstance(stmt, Seq):
            stmt = attrs.evolve(stmt, tags=dict.fromkeys(self.tags + stmt.tags))
        self.open[-1].append(stmt if stmt.loc else attrs.evolve(stmt, loc=loc or user_line()))

    @contextmanager
    def collecting(self) -> Iterator[list[Stmt]]:
        """Statements go into this list, and not into the open block."""
        self.open.append([])
        try:
            yield self.open[-1]
        finally:
            self.open.pop()

    def fresh(self, name: str) -> str:
        return self._names(checked_name(name))

    def let(self, name: str, value: Expr) -> Var:
        var = Var(self.fresh(name), value.type)
        self.definitions[var] = Let(var, value)
        self.add(self.definitions[var])
        return var

    def finished(self) -> list[Stmt]:
        if len(self.open) > 1:
            raise UsageError("a kernel cannot be finished inside one of its blocks")
        for loc in self.not_entered.values():
            raise UsageError("this block was never entered: it needs a `with`", loc)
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


class Block(Generic[_Result]):
    """Collects the statements of a `with` block, of which `finish` then makes one."""

    def __init__(self, blocks: Blocks, finish: Callable[[list[Stmt]], Stmt], given: _Result) -> None:
        self._blocks, self._finish, self._given = blocks, finish, given
        self._loc = blocks.not_entered[self] = user_line()

    def __enter__(self) -> _Result:
        if self not in self._blocks.not_entered:
            raise UsageError("this block was entered before: ask the builder for a new one", user_line())
        del self._blocks.not_entered[self]
        self._blocks.open.append([])
        return self._given

    @located
    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        body = self._blocks.open.pop()
        if error is None:
            self._blocks.add(self._finish(body), self._loc)
        locate(error)

    def _refuse(self, *operands: object) -> NoReturn:
        raise UsageError("a block is entered by `with`, as in `with build.loop(n) as i:`", user_line())

    __iter__ = __float__ = __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _refuse
