"""Terms as z3 formulas, in two ways. Integers suit sums and divisions, and bit vectors suit bits and products."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from functools import reduce
from typing import Any

import z3

from jitir.prover.terms import Atom, Kind, Model, Term, atoms_in, constant, negated

_ARGUMENT_BITS = 72  # Functions that take the same widths can be seen to be the same.


class Encoding(ABC):
    def __init__(self) -> None:
        self.context = z3.Context()
        self._values: dict[Atom, Any] = {}
        self._truths: dict[Atom, Any] = {}
        self._bounds: dict[Atom, Any] = {}
        self._labels: dict[Hashable, int] = {}

    def solve(self, truths: Sequence[Term], seconds: float) -> tuple[bool, Model | None]:
        """Whether the solver came to an answer, and values that make all of the truths hold, if there are any."""
        atoms = atoms_in(truths)
        for atom in atoms:
            if atom not in self._values:
                self._define(atom)
        solver = self._solver()
        solver.set(timeout=max(int(seconds * 1000), 1), ctrl_c=False)
        for formula in [*(self._bounds[atom] for atom in atoms if atom in self._bounds), *map(self._truth, truths)]:
            z3.Z3_solver_assert(self.context.ref(), solver.solver, formula.ast)  # `add` takes ten times as long.
        answer = solver.check()
        if answer != z3.sat:
            return answer == z3.unsat, None
        model = solver.model()
        return True, {atom: self._number(model.eval(self._values[atom], model_completion=True)) for atom in atoms}

    def _define(self, atom: Atom) -> None:
        kind, args, whole = atom.kind, atom.args, atom.term()
        if kind is Kind.NOT_NEGATIVE or kind is Kind.ALL:
            truth = self._truths[atom] = (
                z3.And(*map(self._truth, args)) if kind is Kind.ALL else self._term(args[0], args[0]) >= 0
            )
            value = z3.If(truth, self._term(constant(1), whole), self._term(constant(0), whole))
        elif kind is Kind.CHOICE:
            value = z3.If(self._truth(args[0]), self._term(args[1], whole), self._term(args[2], whole))
        elif kind is Kind.PRODUCT:
            value = self._product(args, whole)
        elif kind is Kind.QUOTIENT:
            value = self._quotient(args[0], args[1], whole)
        else:
            value = self._free_value(atom)
            self._bounds[atom] = z3.And(value >= atom.lo, value <= atom.hi)
        self._values[atom] = value

    def _free_value(self, atom: Atom) -> Any:
        name = f"v{self._labels.setdefault(atom if atom.kind is Kind.UNKNOWN else atom.label, len(self._labels))}"
        args = [self._term(arg, arg, constant(1 << _ARGUMENT_BITS)) for arg in atom.args]
        return z3.Function(name, *(arg.sort() for arg in args), self._sort(atom.term()))(*args)

    def _product(self, factors: Sequence[Term], whole: Term) -> Any:
        flags = [factor for factor in factors if (factor.lo, factor.hi) == (0, 1)]
        others = [factor for factor in factors if factor not in flags] or [constant(1)]
        value = reduce(operator.mul, [self._term(factor, whole) for factor in others])
        return z3.If(z3.And(*map(self._truth, flags)), value, self._term(constant(0), whole)) if flags else value

    def _truth(self, term: Term) -> Any:
        if term.atom in self._truths:
            return self._truths[term.atom]
        if (opposite := negated(term).atom) in self._truths:
            return z3.Not(self._truths[opposite])
        return self._term(term, term) != 0

    @abstractmethod
    def _solver(self) -> Any: ...

    @abstractmethod
    def _sort(self, *held: Term) -> Any:
        """A sort that holds each of these."""

    @abstractmethod
    def _term(self, term: Term, *held: Term) -> Any:
        """The term in the sort that holds `held`. If it does not fit, its low bits."""

    @abstractmethod
    def _quotient(self, a: Term, b: Term, whole: Term) -> Any: ...

    @abstractmethod
    def _number(self, value: Any) -> int: ...


class Integers(Encoding):
    def _solver(self) -> Any:
        return z3.SimpleSolver(ctx=self.context)

    def _sort(self, *held: Term) -> Any:
        return z3.IntSort(self.context)

    def _term(self, term: Term, *held: Term) -> Any:
        parts = [self._values[atom] if c == 1 else self._values[atom] * c for atom, c in term.parts]
        return reduce(operator.add, parts, z3.IntVal(term.const, self.context))

    def _quotient(self, a: Term, b: Term, whole: Term) -> Any:
        """z3 rounds down only where the divisor is positive."""
        x, y = self._term(a), self._term(b)
        return x / y if b.lo > 0 else z3.If(y > 0, x / y, -x / -y)

    def _number(self, value: Any) -> int:
        return int(value.as_long())


def _width(*held: Term) -> int:
    return 1 + max(max(term.hi, -term.lo - 1, 1).bit_length() for term in held)


def resized(value: Any, bits: int, signed: bool = True) -> Any:
    extra = bits - value.size()
    if extra > 0:
        return (z3.SignExt if signed else z3.ZeroExt)(extra, value)
    return z3.Extract(bits - 1, 0, value) if extra else value


class BitVectors(Encoding):
    """Each value is signed, and as wide as its bounds need."""

    def _solver(self) -> Any:
        return z3.SolverFor("QF_UFBV", ctx=self.context)

    def _sort(self, *held: Term) -> Any:
        return z3.BitVecSort(_width(*held), self.context)

    def _term(self, term: Term, *held: Term) -> Any:
        width = _width(*held)
        total = z3.BitVecVal(term.const, width, self.context)
        for atom, c in term.parts:
            part = resized(self._values[atom], width) * abs(c)  # A negative factor has a one in most bits.
            total = total + part if c > 0 else total - part
        return total

    def _quotient(self, a: Term, b: Term, whole: Term) -> Any:
        x, y = (self._term(side, a, -a, b) for side in (a, b))
        if not b.parts and b.const.bit_count() == 1:
            value = x >> b.const.bit_length() - 1
        elif a.lo >= 0 and b.lo > 0:
            value = z3.UDiv(x, y)
        else:
            value = z3.If(z3.And(z3.SRem(x, y) != 0, (x < 0) != (y < 0)), x / y - 1, x / y)
        return resized(value, _width(whole))

    def _number(self, value: Any) -> int:
        return int(value.as_signed_long())
