"""How time and memory grow with the input. Each shape is run at two sizes, a factor of ten apart."""

from __future__ import annotations

import tempfile
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path

import jitir
from jitir.passes import optimize
from jitir.tools.bench.jobs import Comparison, timed

_MOST_GROWTH = 15  # For ten times the input.
_HEAD = "jitir 2\nkernel grows {\nparam p.ptr\nparam x.s32 in [0, 5000]\nalloc data[64]\n"


def _send(offset: str) -> str:
    return f"alloc h[64]\nh.u64(0) = u64(p) + ({offset})\nload.owordx4(p, h, data, (nil))\nuse(data)\n"


def _in_a_loop(body: str) -> str:
    return f"for (i = 0; i < x; i += 1) {{\n{body}}}\n"


def _switch(size: int) -> str:
    cases = "".join(f"case {case} {{\n{_send(f'i * 64 + x * {case + 2}')}}}\n" for case in range(size))
    return _in_a_loop(f"switch (x) {{\n{cases}}}\n")


def _copies(size: int) -> str:
    allocs = "".join(f"alloc b{at}[4]\nb{at}.s32(0) = x\n" for at in range(size + 1))
    copies = "".join(f"b{at}.s32(0) = b{at + 1}.s32(0)\n" for at in range(size))
    return allocs + _in_a_loop(f"{copies}b{size}.s32(0) = data.s32(0)\nuse(data, b0.s32(0))\n")


def _nest(size: int) -> str:
    heads = (f"for (i{at} = 0; i{at} < x; i{at} += 1) {{\n{_send(f'i{at} * 64')}" for at in range(size))
    return "".join(heads) + "}\n" * size


_SHAPES: dict[str, tuple[Callable[[int], str], int]] = {
    "cases": (_switch, 200),
    "copies": (_copies, 200),
    "nest": (_nest, 9),
}


def growth() -> Iterator[Comparison]:
    """The peer of a row is the same job at a tenth of the size, scaled up by the most growth that is allowed."""
    for name, (shape, size) in _SHAPES.items():
        kernels = [jitir.parse(f"{_HEAD}{shape(each)}}}") for each in (size, size, 10 * size)]
        _, small, large = (timed(optimize, kernel)[0] * 1e3 for kernel in kernels)
        yield Comparison(f"growth: {name}", 10 * size, f"{_MOST_GROWTH} tenths", "ms", large, small * _MOST_GROWTH, 1)
    stage = "".join(f"[TRACE]  {line}\n" for line in ("=== After simplify_pass", *["use((1 + 2), 3)"] * 999, ""))
    for name, text in (("log", stage * 1000), ("blank lines", "\n" * 20_000_000 + "use(1)\n")):
        yield Comparison(f"memory: {name}", len(text), "its file", "MB", _memory_to_read(text), len(text) / 1e6, 0.8)


def _memory_to_read(text: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "run.log")).write_text(text)
        tracemalloc.start()
        jitir.read(path)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    return peak / 1e6
