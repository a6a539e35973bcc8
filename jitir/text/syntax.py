"""The spellings that the parser and the printer share."""

from __future__ import annotations

import re

from jitir.errors import ParseError
from jitir.ir.expr import Space
from jitir.ir.ops import Op

FORMAT_VERSION = 2  # Each version only adds forms, so one grammar reads them all.
NAME = r"[A-Za-z_]\w*"
FUNCTION_OPS = {op.value: op for op in (Op.MIN, Op.MAX, Op.DIV_UP, Op.MAD, Op.ADD3)}
RESERVED_NAMES = frozenset({"true", "false", "nil"})


def space_by_name(name: str) -> Space:
    """The space of an alloc that does not state one."""
    return Space.SLM if name == "slm" or name.endswith("_slm") else Space.REGISTER


def as_identifier(name: str) -> str:
    name = re.sub(r"\W", "_", name, flags=re.ASCII)
    return f"_{name}" if name[0].isdigit() or name in RESERVED_NAMES else name


def unsupported(form: str) -> ParseError:
    return ParseError(f"jitir does not support {form}, which oneDNN's newer generators write")
