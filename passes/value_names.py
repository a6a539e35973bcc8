"""Names a new let after its value alone, so that a pin finds the same one in the next run, under any budget."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any
from zlib import crc32

from jitir.analysis.outline import Outline
from jitir.ir.expr import Binary, Cast, Expr, Imm, Var
from jitir.ir.ops import Op, is_pack
from jitir.ir.order import settle_operands
from jitir.ir.stmt import Let
from jitir.limits import SHALLOW

_NAMES = 10_000
_MIX, _PRIME = 1_000_003, (1 << 29) - 3
_OP_DIGESTS = {op: crc32(op.value.encode()) for op in Op}


class ValueNames:
    """A value that the input named keeps that name. None clashes with a symbol of the kernel."""

    def __init__(self, outline: Outline, given: Mapping[Expr, Let]) -> None:
        self._given = given
        self._names: dict[Expr, str] = {}
        self._digests: dict[Expr, int] = {}
        self._fresh = outline.fresh_names()

    def of(self, node: Expr) -> str:
        if node not in self._names:
            if node in self._given:
                name = self._given[node].var.name
            else:
                is_mask = node.type.is_bool or (isinstance(node, Cast) and is_pack(node.type, node.a.type))
                name = f"{'mask' if is_mask else 't'}{self._digest(node) % _NAMES}"
            self._names[node] = self._fresh(name)
        return self._names[node]

    def _digest(self, node: Any) -> int:
        digests = self._digests
        if node.depth > SHALLOW:
            settle_operands(node, digests, self._digest)
        if node.__class__ is Binary:
            digest = _OP_DIGESTS[node.op]
        elif node.__class__ is Imm:
            digest = node.bits % _PRIME
        elif node.__class__ is Var:
            digest = crc32(ascii(node.name).encode())
        else:
            fields = [getattr(node, field, "") for field in ("name", "indices", "axis")]
            digest = crc32(f"{getattr(node, 'op', node.type)}{fields!a}".encode())
        for child in node.children:
            digest = (digest * _MIX + (digests[child] if child in digests else self._digest(child))) % _PRIME
        digests[node] = digest
        return digest
