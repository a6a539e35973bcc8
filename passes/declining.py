"""How a pass that checks many conditions gives up at the first one that fails."""

from __future__ import annotations

from jitir.analysis.outline import Outline
from jitir.errors import Location
from jitir.limits import MAX_BLOCK_NESTING


class Declined(Exception):
    """Its text is the reason, which the pass records as a remark."""

    def __init__(self, reason: str, loc: Location | None = None) -> None:
        super().__init__(reason)
        self.loc = loc


def require_nesting(result: Outline) -> None:
    if result.depth > MAX_BLOCK_NESTING:
        raise Declined(f"blocks would nest more than {MAX_BLOCK_NESTING} deep")
