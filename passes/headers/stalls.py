"""Finds where a store to a header could come directly after the send that reads it, which stalls."""

from __future__ import annotations

from jitir.algebra.conditions import ALWAYS
from jitir.analysis.outline import Block, Place
from jitir.ir.stmt import Call, Loop, Store
from jitir.passes.headers.requests import Request
from jitir.values.data import DataFlow

_REMEMBERED = 8

_Sends = tuple[Request, ...]
InFlight = dict[Request | Block, _Sends]


def sends_in_flight(root: Block, requests: dict[Place, Request], data: DataFlow) -> InFlight:
    """For each send, the earlier ones that may be the last thing issued before it, and so for each body's end."""
    found: InFlight = {}

    def walk(block: Block, last: _Sends, again: bool) -> _Sends:
        for place in block.places:
            stmt = place.stmt
            if isinstance(stmt, Call) or (
                isinstance(stmt, Store) and stmt.mask is None and data.holds_data(stmt.buffer)
            ):
                last = ()
            elif send := requests.get(place):
                found[send] = _union(found[send], last) if send in found else last
                last = _after(send, last)
            elif isinstance(stmt, Loop):
                end = walk(place.blocks[0], last, again)
                if end and not again:  # Once more for the back edge, without doubling the work at each level.
                    end = _union(end, walk(place.blocks[0], end, True))
                found[place.blocks[0]] = _union(found.get(place.blocks[0], ()), end)
                last = end if place.blocks[0].certain else _union(last, end)
            elif place.blocks:
                last = _union(*(walk(inner, last, again) for inner in place.blocks))
        return last

    walk(root, (), False)
    return found


def _after(send: Request, last: _Sends) -> _Sends:
    """A send that may be disabled separates nothing, except from one that would be disabled too."""
    if send.send.message.fills or send.mask == ALWAYS:
        return (send,)
    unseparated = [earlier for earlier in last if send.mask is None or not set(send.mask) <= set(earlier.mask or ())]
    return _union(tuple(unseparated), (send,))


def _union(*groups: _Sends) -> _Sends:
    return tuple(dict.fromkeys(send for group in groups for send in group))[-_REMEMBERED:]
