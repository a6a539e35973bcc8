"""A kernel's inputs as unknowns, and the way from a solver's model back to inputs for the interpreter."""

from __future__ import annotations

from typing import Any

from jitir.interp.samples import UNBOUNDED, Sample, byte_key, extent_key, named_inputs
from jitir.ir.expr import Buffer, Expr, grid_var
from jitir.ir.floats import bits_to_float
from jitir.ir.kernel import Kernel, Param
from jitir.ir.types import s32
from jitir.prover.machine import Evaluator
from jitir.prover.memory import Memory, Pointer, elements_spanned
from jitir.prover.operators import Lanes, Require, larger, smaller
from jitir.prover.terms import FALSE, TRUE, Kind, Model, Term, at_least, constant, unknown


def _any_value(param: Param) -> Term:
    lo, hi = param.range or (param.symbol.type.lo, param.symbol.type.hi)
    align = 1 if param.symbol.type.is_float else param.align
    return unknown(-(-lo // align), hi // align) * align


def _clamped(extent: Term, least: int) -> Term:
    return smaller(larger(extent, constant(least)), constant(s32.hi))


class Inputs:
    """They have the ranges that the first kernel declares, and the second finds them by name."""

    def __init__(self, kernel: Kernel) -> None:
        self.facts: list[Term] = []
        self._symbols = named_inputs(kernel, whole_grid=True)
        self._extents: dict[str, Term] = {}
        values: dict[Expr, Lanes] = {
            param.symbol: tuple(_any_value(param) for _ in range(param.symbol.type.lanes)) for param in kernel.params
        }
        self._values = {name: values.get(symbol, (FALSE,)) for name, symbol in self._symbols.items()}
        evaluate = Evaluator(self.given_to(kernel, self.facts.append), self.facts.append)
        for axis, threads in enumerate(kernel.threads):
            count = _clamped(evaluate(kernel.grid[axis])[0], 1) if kernel.grid else unknown(1, s32.hi)
            index = unknown(0, count.hi - 1)
            self.facts.append(at_least(count, index + 1))
            for kind, value in (("group_count", count), ("group_id", index), ("thread_id", unknown(0, threads - 1))):
                values[grid_var(kind, axis)] = (value,)
        self._values = {name: values[symbol] for name, symbol in self._symbols.items()}

    def given_to(self, kernel: Kernel, require: Require) -> dict[Expr, Any]:
        """A value for each input of this kernel. Each buffer gets a memory of its own."""
        names = {symbol: name for name, symbol in named_inputs(kernel).items()}
        given: dict[Expr, Any] = {symbol: self._values[name] for symbol, name in names.items()}
        for buffer in kernel.buffers:
            memory = Memory(names[buffer], address=given[buffer][0])
            memory.overwrite(TRUE, memory.name)
            shape, strides = (self._open_extents(kind, buffer, memory.name) for kind in ("size", "stride"))
            given[buffer] = Pointer(memory, FALSE, constant(-UNBOUNDED), constant(UNBOUNDED), shape, strides)
        for param in kernel.params:
            if param.shape or param.strides:
                given[param.symbol] = _as_declared(param, given[param.symbol], Evaluator(given, require))
        return given

    def grid(self, kernel: Kernel, require: Require) -> Lanes:
        evaluate = Evaluator(self.given_to(kernel, require), require)
        return tuple([evaluate(extent)[0] for extent in kernel.grid])

    def _open_extents(self, kind: str, buffer: Buffer, name: str) -> Lanes:
        keys = [extent_key(kind, name, axis) for axis in range(buffer.rank)]
        return tuple(self._extents.setdefault(key, unknown(0, s32.hi)) for key in keys)

    def sample(self, model: Model) -> Sample:
        """The inputs that a model stands for, with the bytes of memory that it depends on."""
        sample: Sample = {}
        for name, symbol in self._symbols.items():
            lanes: list[float] = [term.value_in(model) for term in self._values[name]]
            if symbol.type.is_float:
                lanes = [bits_to_float(int(bits), symbol.type.elem) for bits in lanes]
            sample[name] = lanes if len(lanes) > 1 else lanes[0]
        sample.update({key: term.value_in(model) for key, term in self._extents.items() if term.atom in model})
        for atom, value in model.items():
            if atom.kind is Kind.FUNCTION and atom.label in self._symbols:
                sample[byte_key(str(atom.label), atom.args[0].value_in(model))] = value
        return sample


def _as_declared(param: Param, pointer: Pointer, evaluate: Evaluator) -> Pointer:
    def extents(declared: tuple[Expr | None, ...], otherwise: Lanes) -> Lanes:
        return tuple(
            other if extent is None else larger(evaluate(extent)[0], FALSE)
            for extent, other in zip(declared or [None] * len(otherwise), otherwise)
        )

    buffer = param.symbol
    assert isinstance(buffer, Buffer) and buffer.elem
    shape, strides = extents(param.shape, pointer.shape), extents(param.strides, pointer.strides)
    first, limit = pointer.first, pointer.limit
    if param.shape and None not in param.shape:
        first, limit = FALSE, elements_spanned(shape, strides) * buffer.elem.size
    shape, strides = (
        tuple([_clamped(extent, 0) for extent in each]) for each in (shape, strides)
    )  # As `Dim` has them.
    return Pointer(pointer.memory, FALSE, first, limit, shape, strides)
