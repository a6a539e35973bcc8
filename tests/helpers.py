from pathlib import Path

import numpy as np

import jitir
from jitir.interp.operators import from_stored, to_stored
from jitir.passes import PASSES

ROOT = Path(__file__).parent.parent
CONV = ROOT / "examples" / "conv.jir"
OPTIMISING = [each for each in PASSES.values() if each.keeps_behaviour and not each.on_module]


def kernel(body):
    """A kernel from the lines between its braces."""
    return jitir.parse(f"jitir 1\nkernel test {{\n{body}\n}}")


def result(program, dtype=np.int32, size=8, **inputs):
    """The array `A` after a run that starts it as zeros."""
    array = np.zeros(size, dtype)
    jitir.run(program, A=array, **inputs)
    return array.tolist()


def value_of(text, params="", **inputs):
    """The value of an expression, as a number or a list of lanes."""
    type_ = kernel(f"{params}\nuse({text})").body.stmts[0].args[0].type
    if type_.is_bool:
        return value_of(f"({text}) ? 1 : 0", params, **inputs)
    dtype = np.float32 if type_.base == "bf16" else f"{type_.base[0].replace('s', 'i')}{type_.bits // 8}"
    stored = jitir.f32.x(type_.lanes) if type_.base == "bf16" else type_
    program = kernel(f"param A.ptr\n{params}\nA.{stored}(0) = {stored}({text})")
    lanes = result(program, dtype, type_.lanes, **inputs)
    return lanes if type_.lanes > 1 else lanes[0]


def bf16_bits(values):
    return to_stored(values, jitir.bf16)


def bf16_value(bits):
    return from_stored(bits, jitir.bf16)
