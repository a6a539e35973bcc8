"""The bytes that are still free at each statement, as choices take them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from jitir.analysis.outline import Place


def per_statement(sizes: Mapping[int, int]) -> Any:
    """Bytes for single statements, in a form that is quick to take and to give back."""
    import numpy as np

    return np.array([list(sizes), list(sizes.values())], np.int64)


class Room:
    def __init__(self, held: Sequence[int], limit: int, places: Sequence[Place]) -> None:
        import numpy as np  # Here, so that listing the passes does not load it.

        self._free = limit - np.array([*held, 0], np.int64)
        self._places = places

    def free(self, start: int, end: int) -> int:
        """The least that is free at any statement from `start` to `end`."""
        return int(self._free[start : end + 1].min())

    def take(self, start: int, end: int, size: int) -> None:
        self._free[start : end + 1] -= size

    def take_each(self, sizes: Any, sign: int = 1) -> None:
        """`sizes` comes from `per_statement`."""
        self._free[sizes[0]] -= sign * sizes[1]

    def refusal(self, start: int, end: int, size: int) -> str:
        at = start + int(self._free[start : end + 1].argmin())
        nearby = (place.stmt.loc for place in self._places[at : at + 8])
        where = next((f"line {loc.line}" for loc in nearby if loc), f"statement {at + 1}")
        return f"needs {size} B, {max(self.free(start, end), 0)} B free at {where}"
