"""The machines that a kernel can be written for."""

from __future__ import annotations

import re
from numbers import Integral

import attrs

from jitir.errors import UsageError
from jitir.limits import MAX_REGS


@attrs.frozen
class Target:
    name: str
    grf_bytes: int
    regs: int = 128
    reserved: int = 16
    native_int64: bool = True
    onednn: bool = False  # oneDNN's back end is to compile the kernel, so passes keep to its forms.
    simd: int = 0  # The width at which oneDNN runs the kernel, or 0 if that is not known.

    def __attrs_post_init__(self) -> None:
        for field in ("grf_bytes", "regs", "reserved"):
            if not isinstance(value := getattr(self, field), Integral):
                raise UsageError(f"{field} must be a whole number, got {value!r}")
        if not re.fullmatch(r"\w+", self.name, re.ASCII):
            raise UsageError(f"a target's name has only letters, digits and underscores, got {self.name!r}")
        if self.grf_bytes not in [1 << bits for bits in range(2, 11)]:
            raise UsageError(f"a register has a power of two of bytes from 4 to 1024, got {self.grf_bytes}")
        if not 1 <= self.regs <= MAX_REGS:
            raise UsageError(f"regs must be from 1 to {MAX_REGS}, got {self.regs}")
        if self.simd not in (0, 8, 16, 32):
            raise UsageError(f"simd must be 8, 16 or 32, or 0 if it is not known; got {self.simd}")
        if not 0 <= self.reserved <= self.regs:
            raise UsageError(f"cannot reserve {self.reserved} of {self.regs} registers")

    @property
    def budget(self) -> int:
        """The bytes that lets and allocs may hold at once."""
        return (self.regs - self.reserved) * self.grf_bytes

    def overridden(
        self, target: Target | str | None = None, regs: int | None = None, reserved: int | None = None
    ) -> Target:
        """A name changes the machine and keeps what belongs to the kernel; a `Target` brings its own."""
        base = target if isinstance(target, Target) else self
        return attrs.evolve(
            target_named(target) if isinstance(target, str) else base,
            regs=base.regs if regs is None else regs,
            reserved=base.reserved if reserved is None else reserved,
            onednn=base.onednn,
            simd=base.simd,
        )


TARGETS: dict[str, Target] = {}


def register_target(target: Target) -> Target:
    """Make a target known by its name, to files and to `--target`."""
    TARGETS[target.name.lower()] = target
    return target


def target_named(name: str) -> Target:
    if name.lower() not in TARGETS:
        known = ", ".join(target.name for target in TARGETS.values())
        raise UsageError(f"unknown target {name}; the known ones are {known}")
    return TARGETS[name.lower()]


XeLP = register_target(Target("XeLP", 32, native_int64=False))
XeHP = register_target(Target("XeHP", 32))
XeHPG = register_target(Target("XeHPG", 32, native_int64=False))
XeHPC = register_target(Target("XeHPC", 64))
Xe2 = register_target(Target("Xe2", 64))
Xe3 = register_target(Target("Xe3", 64))
Xe3p = register_target(Target("Xe3p", 64))
DEFAULT_TARGET = Xe2
