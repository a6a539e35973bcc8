"""Kernels, their parameters, and modules of several kernels."""

from __future__ import annotations

import re
from collections.abc import Iterable

import attrs

from jitir.errors import IRTypeError, UsageError
from jitir.ir.expr import GRID_VARS, Buffer, Expr, Operand, Space, Symbol, Var, as_expr, require_index
from jitir.ir.stmt import Seq, as_block, as_optional_operands
from jitir.ir.target import DEFAULT_TARGET, Target


@attrs.frozen
class Param:
    """An input, with what the caller promises about it.

    An integer lies in `range`, ends included, and is a multiple of `align`; so is a buffer's address.
    `shape` and `strides` count elements, are written in terms of the scalar parameters, and hold
    None for an extent that may be anything. Empty ones promise nothing.
    No byte of a `restrict` buffer is also in another argument, if the kernel writes to either of the two.
    """

    symbol: Symbol
    range: tuple[int, int] | None = None
    align: int = 1
    shape: tuple[Expr | None, ...] = attrs.field(default=(), converter=as_optional_operands)
    strides: tuple[Expr | None, ...] = attrs.field(default=(), converter=as_optional_operands)
    restrict: bool = False

    def __attrs_post_init__(self) -> None:
        symbol = self.symbol
        if not isinstance(symbol, Symbol) or symbol in GRID_VARS:
            raise IRTypeError(f"{symbol!r} cannot be a parameter")
        if isinstance(symbol, Buffer) and (symbol.space is not Space.GLOBAL or symbol.size):
            raise IRTypeError(f"parameter {symbol.name} must be a global buffer with no size")
        if self.restrict and not isinstance(symbol, Buffer):
            raise IRTypeError(f"{symbol.name} is not a buffer, so it cannot be restrict")
        if self.align < 1 or (self.range and not symbol.type.is_int):
            raise IRTypeError(f"{symbol.name} cannot have that range or alignment")
        lo, hi = self.range or (symbol.type.lo, symbol.type.hi)
        if not symbol.type.lo <= lo <= hi - hi % self.align <= hi <= symbol.type.hi:
            raise IRTypeError(f"the range [{lo}, {hi}] of {symbol.name} is empty, or outside {symbol.type}")
        rank = symbol.rank if isinstance(symbol, Buffer) and symbol.elem else 0
        for name in ("shape", "strides"):
            extents = getattr(self, name)
            if len(extents) not in (0, rank):
                raise IRTypeError(f"the {name} of {symbol.name} must have {rank} items")
            for extent in extents:
                if extent is not None:
                    require_index(extent, "a size or stride")
            if all(extent is None for extent in extents):
                object.__setattr__(self, name, ())


def _as_params(params: Iterable[Param | Symbol]) -> tuple[Param, ...]:
    return tuple(param if isinstance(param, Param) else Param(param) for param in params)


def _as_grid(grid: Iterable[Operand]) -> tuple[Expr, ...]:
    return tuple(map(as_expr, grid))


@attrs.frozen(repr=False)
class Kernel:
    """The code of one thread.

    A group has `threads` threads along each axis. `grid`, if given, fixes the number of groups
    along each axis in terms of the parameters. `excused` names the rules of oneDNN's back end that the kernel broke
    when oneDNN printed it. Its later passes repair those, so jitir leaves them as they are.
    """

    name: str
    params: tuple[Param, ...] = attrs.field(converter=_as_params)
    body: Seq = attrs.field(converter=as_block)
    target: Target = DEFAULT_TARGET
    threads: tuple[int, int, int] = (1, 1, 1)
    grid: tuple[Expr, ...] = attrs.field(default=(), converter=_as_grid)
    excused: tuple[str, ...] = ()

    def __attrs_post_init__(self) -> None:
        if not re.fullmatch(r"\w+", self.name, re.ASCII):
            raise IRTypeError(f"a kernel's name has only letters, digits and underscores, got {self.name!r}")
        if len(self.threads) != 3 or not 1 <= min(self.threads) <= max(self.threads) <= 1 << 16:
            raise IRTypeError(f"threads needs three counts from 1 to 65536, got {self.threads}")
        if len(self.grid) not in (0, 3):
            raise IRTypeError(f"a grid has three extents, got {len(self.grid)}")
        for extent in self.grid:
            require_index(extent, "an extent of a grid")

    @property
    def scalars(self) -> list[Var]:
        return [param.symbol for param in self.params if isinstance(param.symbol, Var)]

    @property
    def buffers(self) -> list[Buffer]:
        return [param.symbol for param in self.params if isinstance(param.symbol, Buffer)]

    @property
    def extents(self) -> tuple[Expr, ...]:
        """The expressions in its declarations: sizes, strides and the grid."""
        declared = (extent for param in self.params for extent in param.shape + param.strides)
        return (*(extent for extent in declared if extent is not None), *self.grid)

    def with_body(self, body: Seq) -> Kernel:
        return self if body is self.body else attrs.evolve(self, body=body)

    def with_target(
        self, target: Target | str | None = None, regs: int | None = None, reserved: int | None = None
    ) -> Kernel:
        new = self.target.overridden(target, regs, reserved)
        return self if new == self.target else attrs.evolve(self, target=new)

    def __repr__(self) -> str:
        from jitir.text.printer import module_to_text

        return module_to_text(as_module(self))


def _as_kernels(kernels: Iterable[Kernel]) -> tuple[Kernel, ...]:
    return tuple(kernels)


@attrs.frozen
class Module:
    """Kernels, and optionally the host code that launches them."""

    kernels: tuple[Kernel, ...] = attrs.field(converter=_as_kernels)
    host: Kernel | None = None

    def __attrs_post_init__(self) -> None:
        names = [kernel.name for kernel in self.kernels]
        if len(set(names)) != len(names):
            raise IRTypeError(f"two kernels of a module have one name: {', '.join(names)}")

    def with_target(
        self, target: Target | str | None = None, regs: int | None = None, reserved: int | None = None
    ) -> Module:
        return Module([kernel.with_target(target, regs, reserved) for kernel in self.kernels], self.host)

    def kernel_named(self, name: str) -> Kernel:
        for kernel in self.kernels:
            if kernel.name == name:
                return kernel
        raise UsageError(f"there is no kernel named {name}")


def as_module(program: Kernel | Module) -> Module:
    if not isinstance(program, (Kernel, Module)):
        raise UsageError(f"expected a Kernel or a Module, got {type(program).__name__}")
    return program if isinstance(program, Module) else Module([program])
