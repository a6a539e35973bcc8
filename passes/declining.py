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
    if any(block.depth > MAX_BLOCK_NESTING for place in result.places for block in place.blocks):
        raise Declined(f"blocks would nest more than {MAX_BLOCK_NESTING} deep")
