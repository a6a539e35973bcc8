"""Writes stores and sends."""

from __future__ import annotations

from string import Template

from jitir.backends.addresses import Vectors
from jitir.backends.expressions import Expressions, Place
from jitir.backends.layout import addresses_of, data_of, place_of
from jitir.backends.operators import Code, c_cast, call, choice, number, plus_lanes
from jitir.backends.support import stored_as
from jitir.errors import EmitError
from jitir.ir.atomics import atomic_operation
from jitir.ir.expr import LOADS, Expr, Load, Shuffle, Space, buffer_of, cast
from jitir.ir.make import lane
from jitir.ir.order import postorder
from jitir.ir.stmt import Send, Store
from jitir.ir.types import Type, s64

# An element narrower than a word is swapped together with its neighbours.
_SWAP_LOOP = Template("""void $NAME(${PLACE}place, $T operand) {
  union { $WORD word; $T parts[sizeof($WORD) / sizeof($T)]; } next;
  const int part = (size_t)place % sizeof($WORD) / sizeof($T);
  ${WORDS}word = ($WORDS)(place - part);
  $WORD expected, seen = *(volatile $WORDS)word;
  do {
    next.word = expected = seen;
    const $T old = next.parts[part];
    next.parts[part] = $NEW;
    seen = $SWAP(word, expected, next.word);
  } while (seen != expected);
}""")


def _reads_other_lanes(value: Expr, written: Space, place: Load | None) -> bool:
    """Whether one lane of a value may read what another lane writes. `place` is None for scattered lanes."""
    if value.type.lanes == 1 or not value.summary & LOADS:
        return False
    nodes = postorder([value])
    loads = [node for node in nodes if isinstance(node, Load) and node.type.lanes > 1 and node.buffer.space is written]
    if written is Space.REGISTER and place is not None:
        loads = [load for load in loads if load.buffer is place.buffer]
    crosses = any(isinstance(node, Shuffle) and node.summary & LOADS and not node.is_broadcast for node in nodes)
    return any(crosses or load is not place for load in loads)


def _operands(exprs: Expressions, roots: list[Expr | None], lanes: int, space: Space, place: Load | None) -> list[Code]:
    """The code of a statement's operands, which no lane of its write to `space` can change. None is true."""
    codes = exprs.codes([root for root in roots if root is not None], lanes)
    for root, code in codes.items():
        if _reads_other_lanes(root, space, place):
            codes[root] = exprs.out.value("t", root.type, code)
    return [Code("true") if root is None else codes[root] for root in roots]


def _guarded(mask: Expr | None, enabled: Code, statement: str) -> str:
    return statement if mask is None else f"if ({enabled.text}) {statement}"


def write_store(exprs: Expressions, store: Store) -> None:
    type_, target, operators = store.type, place_of(store), exprs.operators
    roots = [store.offset, store.value, store.mask]
    offset, value, enabled = _operands(exprs, roots, type_.lanes, store.buffer.space, target)
    value = operators.to_memory(operators.converted(value, store.value, type_), type_)
    place = exprs.place(target, offset)
    if store.fill:
        exprs.out.for_lanes(type_.lanes, place.write(choice(enabled, value, number(0))))
    else:
        exprs.out.for_lanes(type_.lanes, _guarded(store.mask, enabled, place.write(value)))


def write_send(exprs: Expressions, send: Send) -> None:
    message, data, memory = send.message, data_of(send), buffer_of(send.memory)
    type_, addresses = message.type, addresses_of(send)
    if type_ is None:
        dialect = exprs.support.dialect.name
        raise EmitError(f"the {dialect} back end cannot express {message.name}: only jitir's own sends run on memory")
    if data is None or message.op == "prefetch":
        return
    written = (Space.REGISTER, data) if message.op == "load" else (memory.space, None)
    width = type_.elem.size
    is_dense = send.header is None and Vectors(exprs.layout.ranges).step(addresses) == width
    addresses = cast(s64, lane(addresses, 0)) if is_dense else addresses
    offset, address, enabled = _operands(exprs, [data.offset, addresses, send.mask], type_.lanes, *written)
    address = plus_lanes(address, width) if is_dense else address
    registers, aligned = exprs.place(data, offset), exprs.layout.send_is_aligned(send, type_)
    if send.header is not None and memory.space is Space.GLOBAL:
        element = exprs.place_at(address, type_, aligned)
    else:
        signed = c_cast(s64, address) if addresses.type.base == "u64" else address
        element = exprs.place_in(memory, signed, type_, aligned)
    if message.fills and send.mask is not None:
        statement = registers.write(choice(enabled, element.read(), number(0)))
    elif message.op == "load":
        statement = _guarded(send.mask, enabled, registers.write(element.read()))
    elif message.op == "store":
        statement = _guarded(send.mask, enabled, element.write(registers.read()))
    else:
        statement = _guarded(send.mask, enabled, _atomic(exprs, send, type_.elem, element, registers.read()))
    # As a loop, GCC reads lanes with gaps between them in pieces, and what then reads them whole must wait.
    has_gaps = message.op == "load" and send.mask is None and not is_dense
    exprs.out.for_lanes(type_.lanes, statement, hinted=not (has_gaps and exprs.support.dialect.name == "c"))


def _atomic(exprs: Expressions, send: Send, type_: Type, element: Place, operand: Code) -> str:
    support, op, space = exprs.support, send.message.op, buffer_of(send.memory).space
    dialect, stored = support.dialect, stored_as(type_)
    if not dialect.compare_and_swap:  # One thread runs at a time.
        return element.write(_combined(exprs, op, type_, element.read(), operand))
    name = dialect.atomics.get((op, type_.base))
    if name is None:
        name, word = f"{op}_{type_}{support.space_suffix(space)}", max(type_.bits, 32)
        text = _SWAP_LOOP.substitute(
            NAME=name,
            T=stored,
            PLACE=dialect.pointer(stored.base, space),
            WORD=f"u{word}",
            WORDS=dialect.pointer(f"u{word}", space),
            SWAP=dialect.compare_and_swap[word],
            NEW=_combined(exprs, op, type_, Code("old"), Code("operand")).text,
        )
        support.define_function(text)
    return f"{call(name, c_cast(dialect.pointer(stored.base, space), element.address), operand).text};"


def _combined(exprs: Expressions, op: str, type_: Type, old: Code, operand: Code) -> Code:
    operators, node = exprs.operators, atomic_operation(op, type_)
    new = operators.binary(node, operators.from_memory(old, type_), operators.from_memory(operand, type_))
    return operators.to_memory(operators.converted(new, node, type_), type_)
