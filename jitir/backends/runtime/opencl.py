"""Runs OpenCL C, through pyopencl, which also caches it."""

from __future__ import annotations

import ctypes
import functools
import operator
import threading
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from jitir.backends.function import entry_name
from jitir.backends.lanes.mapping import Mapping
from jitir.backends.layout import nodes_of
from jitir.backends.operators import exact_reciprocal
from jitir.backends.runtime.passing import Parameters, on_device, optional_module, transfers
from jitir.backends.support import held_as
from jitir.errors import EmitError, RunError, UsageError
from jitir.interp.arguments import Grid, Signature
from jitir.interp.run import Launcher
from jitir.ir.atomics import ATOMICS, atomic_operation
from jitir.ir.expr import Apply, Binary, Cast, Expr, Ternary
from jitir.ir.kernel import Kernel
from jitir.ir.ops import Op
from jitir.ir.stmt import Send
from jitir.ir.types import bf16, f32, f64
from jitir.ir.walk import statements

EXACT_DIVISION = "-cl-fp32-correctly-rounded-divide-sqrt"
_SUB_GROUP_SIZES_INTEL = 0x4108
_CONTEXTS: list[Any] = []  # Not every runtime keeps a queue's context alive.


def _pyopencl() -> Any:
    return optional_module("pyopencl", "opencl")


@functools.cache
def open_queue() -> Any:
    """On the first device, or the one that the variable PYOPENCL_CTX names."""
    cl = _pyopencl()
    try:
        _CONTEXTS.append(cl.create_some_context(interactive=False))
        return cl.CommandQueue(_CONTEXTS[-1])
    except (cl.Error, RuntimeError) as error:
        raise UsageError(f"there is no OpenCL device ({error}); on Debian, pocl-opencl-icd gives one") from None


def _sub_group_sizes(device: Any) -> list[int]:
    """pyopencl does not know this query, so it goes to the OpenCL library that pyopencl has loaded."""
    sizes, query = (ctypes.c_size_t * 16)(), ctypes.CDLL(_pyopencl()._cl.__file__).clGetDeviceInfo
    query(ctypes.c_void_p(device.int_ptr), _SUB_GROUP_SIZES_INTEL, ctypes.c_size_t(ctypes.sizeof(sizes)), sizes, None)
    return [size for size in sizes if size]


def device_mapping(device: Any, lanes: int | None, exact: bool) -> Mapping:
    extensions, sizes = set(device.extensions.split()), list[int]()
    if {"cl_khr_subgroup_shuffle", "cl_intel_required_subgroup_size"} <= extensions:
        sizes = _sub_group_sizes(device)
    if lanes not in (None, 1, *sizes):
        raise UsageError(f"{device.name} has no sub-groups of {lanes!r} with shuffles, so leave out lanes")
    if "Portable Computing Language" in device.platform.name:  # It is wrong if only some sub-groups reach a shuffle.
        sizes = []
    has_matrices = sizes and "cl_intel_subgroup_matrix_multiply_accumulate" in extensions
    return Mapping(lanes, exact, tuple(sizes), min(sizes) if has_matrices else 0, device.max_work_group_size)


def float_options(kernel: Kernel, device: Any, exact: bool = True) -> list[str]:
    """OpenCL lets a device flush the denormals of f32 and divide inexactly, and the IR does not."""
    has, flags = device.single_fp_config, _pyopencl().device_fp_config
    messages = [stmt.message for stmt in statements(kernel) if isinstance(stmt, Send)]
    atomics = [atomic_operation(each.op, each.type) for each in messages if each.op in ATOMICS and each.type]
    singles = [node for node in [*nodes_of(kernel), *atomics] if _computes_in_f32(node)]
    remedy = "; to accept other bits, compile with exact=False"
    if exact and singles and not has & flags.DENORM:
        raise EmitError(f"{device.name} flushes denormals, so it cannot compute {kernel.name} exactly{remedy}")
    if has & flags.CORRECTLY_ROUNDED_DIVIDE_SQRT:
        return [EXACT_DIVISION]
    divisors = [node.b for node in singles if isinstance(node, Binary) and node.op is Op.DIV]
    roots = [node for node in singles if isinstance(node, Apply) and node.name in ("sqrt", "rcp") and not node.options]
    if exact and (roots or any(exact_reciprocal(divisor) is None for divisor in divisors)):
        raise EmitError(f"{device.name} cannot round the float divisions or roots of {kernel.name} exactly{remedy}")
    return []


def _computes_in_f32(node: Expr) -> bool:
    """Whether a denormal could be flushed here. Moving or negating one keeps it, and no integer depends on one."""
    types = [each.type for each in (node, *node.children)]
    if isinstance(node, Cast):
        return {type_.elem for type_ in types} in ({f32, f64}, {bf16, f64})
    return isinstance(node, Binary | Ternary | Apply) and any(held_as(type_) is f32 for type_ in types)


def opencl_launcher(
    signature: Signature, source: str, parameters: Parameters, options: Sequence[str], exact: bool, queue: Any
) -> Launcher:
    cl, kernel = _pyopencl(), signature.kernel
    language = ["-cl-std=CL3.0"] * (parameters.entry.lanes > 1)  # Sub-groups came after the default, 1.2.
    try:
        with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):  # Intel's log is never empty.
            program = cl.Program(queue.context, source).build(
                ["-w", *language, *float_options(kernel, queue.device, exact), *options]
            )
        function = cl.Kernel(program, entry_name(kernel))
    except cl.Error as error:
        raise EmitError(f"the OpenCL compiler failed:\n{error}") from None
    slm = function.get_work_group_info(cl.kernel_work_group_info.LOCAL_MEM_SIZE, queue.device)
    if slm > queue.device.local_mem_size:
        raise EmitError(f"{kernel.name} needs {slm} bytes of SLM, and the device has {queue.device.local_mem_size}")
    threads = parameters.entry.threads
    lock = threading.Lock()  # An OpenCL kernel object holds its arguments.

    def run(args: Sequence[Any], grid: Grid, resident: dict[Any, Any], queue: Any) -> None:
        copies, places = transfers(signature, args)
        buffers = [cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, copy.size) for copy in copies]
        moving = [(copy, buffer) for copy, buffer in zip(copies, buffers) if len(copy.host)]
        for copy, buffer in moving:
            cl.enqueue_copy(queue, buffer, copy.host, dst_offset=copy.skip)
        starts = {pointer: (buffers[copy], offset) for pointer, (copy, offset) in places.items()}
        arrays = [array.owner for array in resident.values()]
        starts |= {at: (array.base_data, array.offset + at.offset) for at, array in zip(resident, arrays)}
        passed: list[Any] = []
        for dtype, value in zip(parameters.dtypes, parameters.values(args)):
            passed += [dtype(value)] if dtype else [starts[value][0], np.int64(starts[value][1])]
        earlier = [event for array in arrays for event in array.events]
        with lock:
            done = function(queue, tuple(map(operator.mul, grid, threads)), threads, *passed, wait_for=earlier)
        for array in arrays:
            array.add_event(done)
        if copies or not arrays:
            done.wait()
        for copy, buffer in moving:
            copy.fetch(functools.partial(cl.enqueue_copy, queue, src=buffer, src_offset=copy.skip))

    def launch(args: Sequence[Any], grid: Grid) -> None:
        try:
            if 0 not in grid:
                resident = on_device(args)
                run(args, grid, resident, next((array.queue for array in resident.values()), queue))
        except cl.Error as error:
            raise RunError(f"{kernel.name} failed on {queue.device.name}: {error}") from None

    return launch
