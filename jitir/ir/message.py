"""What the name of a send says about it."""

from __future__ import annotations

import re
from functools import lru_cache

import attrs

from jitir.errors import IRTypeError
from jitir.ir.types import Type, parse_type

SEND_NAME = re.compile(r"(load|store|prefetch|atomic_\w+?)(_2d)?\.([\w.:]+)", re.ASCII)
HEADER_2D_BYTES = 32
SMALLEST_HEADER = 16  # Bytes. oneDNN's back end may keep a buffer of 8 or fewer in part of a register.
# Before XeHPG a block message to SLM has its offset in the third dword. oneDNN's name for it does not say so.
THIRD_DWORD, THIRD_DWORD_SUFFIX = 8, ".dword2"
_OWN_OPS = ("load", "store", "prefetch", "atomic_add", "atomic_min", "atomic_max")


@attrs.frozen(cache_hash=True)
class Message:
    """The kind of a send. Get one from `message_named` or `lanes_message`."""

    name: str
    op: str  # load, store, prefetch, or atomic_ and an operation.
    is_2d: bool
    is_block: bool  # One address serves all of the data.
    slots: int  # Addresses in the header.
    fills: bool  # A disabled lane loads zero.
    type: Type | None  # Set for jitir's own sends, which run on memory. oneDNN's are events.
    address_at: int = 0  # Where the first address lies in the header, in bytes.


@lru_cache(maxsize=1024)
def message_named(name: str) -> Message:
    match = SEND_NAME.fullmatch(name)
    if not match:
        raise IRTypeError(f"{name} is not the name of a send")
    op, is_2d, words = match[1], bool(match[2]), match[3].split(".")
    fills = op == "load" and {"nofill", "nzo"}.isdisjoint(words)  # oneDNN 3.5 and 3.6 write nzo.
    if words[0] == "lanes":
        if is_2d or op not in _OWN_OPS or len(words) < 2 or words[2:] not in ([], ["nofill"]):
            raise IRTypeError(f"{name} is not a send: expected OP.lanes.TYPE, with OP one of {', '.join(_OWN_OPS)}")
        type_ = parse_type(words[1])
        if type_.bits < 8:
            raise IRTypeError(f"memory cannot hold {type_}")
        return Message(name, op, False, False, type_.lanes, fills, type_)
    is_block = is_2d or words[0].startswith(("oword", "hword"))
    count = re.search(r"x([1-9][0-9]{0,2})$", words[0])
    slots = int(count[1]) if count and not is_block else 1
    return Message(name, op, is_2d, is_block, slots, fills, None, THIRD_DWORD * name.endswith(THIRD_DWORD_SUFFIX))


def lanes_message(op: str, type_: Type, fills: bool = True) -> Message:
    """jitir's own send: each lane moves one element, at its own offset and under its own mask bit."""
    suffix = ".nofill" if op == "load" and not fills else ""
    return message_named(f"{op}.lanes.{type_.base}x{type_.lanes}{suffix}")
