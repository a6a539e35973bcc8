"""The machines that a kernel can be written for."""

from __future__ import annotations

import re
from collections.abc import Iterable
from numbers import Integral

import attrs

from jitir.errors import UsageError
from jitir.limits import MAX_REGS

OPTIONAL_FORMS = ("add3", "mad", "packed-mask", "select")
REGISTER_MODELS = ("scopes", "liveness")
COMPILERS = ("", "ptxas", "igc", "cc")
_REGISTERS_PER_SM = 1 << 16


def _check_price(prices: object, field: attrs.Attribute[int], value: int) -> None:
    if not isinstance(value, Integral) or not 0 <= value <= 1 << 20:
        raise UsageError(f"the price {field.name} must be a whole number of instructions, got {value!r}")


def _price(default: int) -> int:
    return attrs.field(default=default, validator=_check_price)


@attrs.frozen
class Prices:
    """Instructions, where an add takes one. The defaults are those of oneDNN's back end."""

    loop_control: int = _price(3)  # Add, compare and jump, on each trip.
    branch: int = _price(2)
    short_multiply: int = _price(1)  # By a factor of 16 bits, or by a power of two.
    multiply: int = _price(2)
    wide_multiply: int = _price(4)
    divide_by_constant: int = _price(5)
    divide: int = _price(12)
    mask_logic: int = _price(3)  # Two masks that are not compares meet in a general register.
    mask_in_let: int = _price(4)  # For each use of a `bool` let, which is unpacked and ends a chain of compares.

    def unusual(self) -> dict[str, int]:
        usual = attrs.asdict(Prices())
        return {name: price for name, price in attrs.asdict(self).items() if price != usual[name]}


def _as_forms(names: Iterable[str]) -> tuple[str, ...]:
    forms = sorted({names} if isinstance(names, str) else set(names))
    for name in forms:
        if name not in OPTIONAL_FORMS:
            raise UsageError(f"a target can lack {', '.join(OPTIONAL_FORMS)}, but not {name!r}")
    return tuple(forms)


@attrs.frozen
class Target:
    name: str
    grf_bytes: int
    regs: int = 128
    reserved: int = 16
    native_int64: bool = True
    onednn: bool = False  # oneDNN's back end is to compile the kernel, so passes keep to its forms.
    simd: int = 0  # The width at which an Intel GPU runs the kernel, or 0 if that is not known.
    lacks: tuple[str, ...] = attrs.field(default=(), converter=_as_forms)  # No pass brings in one of these forms.
    prices: Prices = Prices()
    register_model: str = "scopes"  # With "liveness" a value is freed at its last use, not when scopes nest.
    compiler: str = ""  # The optimising compiler that follows, if one does: "ptxas", "igc", or "cc" for a CPU's.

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
        if self.register_model not in REGISTER_MODELS:
            raise UsageError(f"the register model must be {' or '.join(REGISTER_MODELS)}, got {self.register_model!r}")
        if self.simd not in (0, 8, 16, 32):
            raise UsageError(f"simd must be 8, 16 or 32, or 0 if it is not known; got {self.simd}")
        if self.compiler not in COMPILERS:
            raise UsageError(f"a target's compiler is ptxas, igc or cc, got {self.compiler!r}")
        if self.compiler == "igc" and not 0 < self.simd <= self.grf_bytes:
            raise UsageError(f"{self.name} needs a simd of 8, 16 or 32")
        if self.compiler == "ptxas" and self.regs > 255:
            raise UsageError(f"a thread of {self.name} has at most 255 registers, not {self.regs}")
        if not 0 <= self.reserved <= self.regs:
            raise UsageError(f"cannot reserve {self.reserved} of {self.regs} registers")

    @property
    def register_bytes(self) -> int:
        """The bytes of one thread's values that a register holds. Under Intel's compiler `simd` threads share it."""
        return self.grf_bytes // self.simd if self.compiler == "igc" else self.grf_bytes

    def regs_for(self, threads: int) -> int:
        """`regs`, or fewer where a group of so many threads could not be launched with them."""
        if self.compiler != "ptxas":
            return self.regs
        # An SM has four register files, and gives a thread its registers in eights.
        return min(self.regs, _REGISTERS_PER_SM // (-(-threads // 128) * 128) // 8 * 8)

    @property
    def budget(self) -> int:
        """The bytes that lets and allocs may hold at once."""
        return (self.regs - self.reserved) * self.register_bytes

    def overridden(
        self, target: Target | str | None = None, regs: int | None = None, reserved: int | None = None
    ) -> Target:
        """A name changes the machine and keeps what belongs to the kernel; a `Target` brings its own.

        So does the name of a machine with another compiler, whose registers are not comparable.
        """
        machine = target_named(target) if isinstance(target, str) else target or self
        base = self if isinstance(target, str) and machine.compiler == self.compiler else machine
        return attrs.evolve(
            machine,
            regs=base.regs if regs is None else regs,
            reserved=base.reserved if reserved is None else reserved,
            onednn=base.onednn,
            simd=machine.simd if machine.compiler else base.simd,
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

for _sm in (80, 86, 87, 89, 90, 100, 103, 110, 120, 121):
    register_target(Target(f"sm_{_sm}", 4, 255, 2, lacks=("packed-mask",), register_model="liveness", compiler="ptxas"))
register_target(Target("pvc", 64, simd=32, register_model="liveness", compiler="igc"))
register_target(Target("dg2", 32, native_int64=False, simd=16, register_model="liveness", compiler="igc"))
# What a CPU's registers do not hold is on its stack, so the budget is 32 KiB of first-level cache.
register_target(Target("cpu", 8, 4096, 0, lacks=("packed-mask",), register_model="liveness", compiler="cc"))
