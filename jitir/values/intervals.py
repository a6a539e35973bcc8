"""Arithmetic on sets of evenly spaced integers."""

from __future__ import annotations

from math import gcd
from typing import NamedTuple

from jitir.ir.types import Type


class Range(NamedTuple):
    """The values `lo`, `lo + step`, and so on up to `hi`. A single value has step 0."""

    lo: int
    hi: int
    step: int = 1

    def fits(self, type_: Type) -> bool:
        return type_.lo <= self.lo and self.hi <= type_.hi

    def holds(self, value: int) -> bool:
        return self.lo <= value <= self.hi and (value == self.lo or (value - self.lo) % self.step == 0)

    def plus(self, other: Range) -> Range:
        return Range(self.lo + other.lo, self.hi + other.hi, gcd(self.step, other.step))

    def shifted(self, by: int) -> Range:
        return Range(self.lo + by, self.hi + by, self.step)

    def scaled(self, by: int) -> Range:
        lo, hi = self.lo * by, self.hi * by
        return Range(lo, hi, self.step * by) if by >= 0 else Range(hi, lo, self.step * -by)

    def times(self, other: Range) -> Range:
        corners = self.lo * other.lo, self.lo * other.hi, self.hi * other.lo, self.hi * other.hi
        step = gcd(self.step * other.step, self.step * other.lo, other.step * self.lo)
        return spaced(min(corners), max(corners), step)

    def joined(self, other: Range) -> Range:
        step = gcd(self.step, other.step, self.lo - other.lo)
        return Range(min(self.lo, other.lo), max(self.hi, other.hi), step)

    def clipped(self, lo: int, hi: int) -> Range | None:
        """The values from `lo` to `hi`, or None if there are none."""
        step = self.step or 1
        lo = self.lo if lo <= self.lo else lo + (self.lo - lo) % step
        hi = self.hi if hi >= self.hi else hi - (hi - self.lo) % step
        return spaced(lo, hi, step) if lo <= hi else None

    def wrapped(self, type_: Type) -> Range:
        """The values after they wrap into a type."""
        shift = type_.wrap(self.lo) - self.lo
        if self.hi + shift <= type_.hi:
            return self.shifted(shift) if shift else self
        return congruent(type_.lo, type_.hi, self.lo, gcd(self.step, 1 << type_.bits))


def point(value: int) -> Range:
    return Range(value, value, 0)


def spaced(lo: int, hi: int, step: int = 1) -> Range:
    return Range(lo, hi, step if lo < hi else 0)


def congruent(lo: int, hi: int, residue: int, modulus: int) -> Range:
    """The values from `lo` to `hi` that equal `residue` modulo `modulus`. There must be one."""
    return spaced(lo + (residue - lo) % modulus, hi - (hi - residue) % modulus, modulus)


def whole(type_: Type) -> Range:
    return Range(type_.lo, type_.hi)


def is_power_of_two(value: int) -> bool:
    return value > 0 and not value & (value - 1)


def quotient(a: Range, b: Range) -> Range:
    """Rounds down. A divisor of zero is an error, so it gives no value."""
    divisors = [end for part in (b.clipped(b.lo, -1), b.clipped(1, b.hi)) if part for end in part[:2]]
    corners = [x // y for x in a[:2] for y in divisors] or [0]
    even = len(set(divisors)) == 1 and a.step % divisors[0] == 0
    return spaced(min(corners), max(corners), abs(a.step // divisors[0]) if even else 1)


def remainder(a: Range, b: Range) -> Range:
    """Takes the sign of the divisor."""
    if b.lo == b.hi > 0:
        if a.lo // b.lo == a.hi // b.lo:
            return a.shifted(a.lo % b.lo - a.lo)
        return congruent(0, b.lo - 1, a.lo, gcd(a.step, b.lo))
    if a.lo == a.hi and b.lo == b.hi < 0:
        return point(a.lo % b.lo)
    hi = max(b.hi - 1, 0)
    return spaced(min(b.lo + 1, 0), min(hi, a.hi) if a.lo >= 0 else hi)
