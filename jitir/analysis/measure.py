"""A kernel together with its figures, each worked out once."""

from __future__ import annotations

from functools import cached_property

from jitir.analysis.outline import Outline
from jitir.analysis.registers import Scope, held_bytes, openings, pressure, scopes, temporary_bytes
from jitir.ir.kernel import Kernel
from jitir.machine.costs import takes_code


class Measured:
    """A kernel with its `outline`, `peak` bytes, `overhead` and `size` in statements."""

    def __init__(self, kernel: Kernel, source: Outline | None = None) -> None:
        self.kernel = kernel
        self.outline = Outline(kernel, source)
        self.legal_form: Measured | None = None  # Kept here by `passes.base.legal`.

    @cached_property
    def scopes(self) -> list[Scope]:
        return scopes(self.outline)

    @cached_property
    def pressure(self) -> list[int]:
        return pressure(self.scopes, len(self.outline.places))

    @cached_property
    def peak(self) -> int:
        return max(self.pressure, default=0)

    @cached_property
    def with_temporaries(self) -> list[int]:
        """`pressure`, plus the intermediate results of each statement that the reserved registers cannot hold."""
        spare = self.kernel.target.reserved * self.kernel.target.register_bytes
        return [
            held + max(temporary_bytes(place) - spare, 0) for held, place in zip(self.pressure, self.outline.places)
        ]

    @cached_property
    def overhead(self) -> float:
        return overhead(self.outline)

    @cached_property
    def size(self) -> int:
        return sum(takes_code(place.stmt) for place in self.outline.places)

    @property
    def limit(self) -> int:
        """The most that a rewrite of this kernel may hold."""
        budget = self.kernel.target.budget
        return self.peak if self.excess(budget) else budget

    def excess(self, limit: int) -> int:
        """The bytes by which the peak is over a limit. If all scopes fit at once, the peak need not be found."""
        return 0 if self._all_bytes <= limit else max(self.peak - limit, 0)

    @cached_property
    def _all_bytes(self) -> int:
        return sum([held_bytes(symbol, self.kernel.target) for _, symbol in openings(self.outline)])


def overhead(kernel: Kernel | Outline) -> float:
    """The instructions that one thread is expected to spend on addresses, masks and loop control."""
    outline = kernel if isinstance(kernel, Outline) else Outline(kernel)
    return sum(map(outline.cost, outline.places))
