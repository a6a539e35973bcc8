"""Takes other libraries' arrays without a copy: DLPack, the CUDA array interface, and pyopencl's."""

from __future__ import annotations

import ctypes
import operator
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from jitir.errors import UsageError
from jitir.interp.memory import ForeignArray
from jitir.ir.shapes import dense_strides

DEFAULT_STREAM = 1  # CUDA's legacy default stream, as both protocols and the driver spell it.
_DLPACK_PLACES = {1: "host", 2: "cuda", 3: "host", 13: "cuda"}  # The CPU, CUDA, pinned, and managed memory.
_DLPACK_KINDS = {0: "i", 1: "u", 2: "f", 6: "b"}
_DLPACK_FLOATS = {4: ml_dtypes.bfloat16, 10: ml_dtypes.float8_e4m3fn, 12: ml_dtypes.float8_e5m2}
_READ_ONLY, _IS_COPY = 1, 2


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def stream_handle(stream: Any) -> int:
    """Of an integer, or of a stream of PyTorch, CuPy or any library with `__cuda_stream__`."""
    if hasattr(stream, "__cuda_stream__"):
        stream = stream.__cuda_stream__()[1]
    try:
        return operator.index(getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))) or DEFAULT_STREAM
    except TypeError:
        raise UsageError(f"expected a CUDA stream or its handle, got {type(stream).__name__}") from None


def _byte_strides(shape: Sequence[int], dtype: Any) -> tuple[int, ...]:
    return tuple(int(stride) * dtype.itemsize for stride in dense_strides(list(shape)))[: len(shape)]


def _from_dlpack(value: Any, stream: int) -> Any:
    kind, number = value.__dlpack_device__()
    place = _DLPACK_PLACES.get(kind)
    if place is None or (place == "cuda" and number):
        raise UsageError(f"an array on DLPack's device {int(kind), number} is neither on the host nor on the first GPU")
    ordered = {"stream": stream} if place == "cuda" else {}  # The producer makes that stream wait for its own work.
    try:
        try:
            capsule = value.__dlpack__(max_version=(1, 0), **ordered)
        except TypeError:  # It knows only the protocol before version 1.
            capsule = value.__dlpack__(**ordered)
    except BufferError as error:
        raise UsageError(f"a {type(value).__name__} cannot be passed: {error}") from None
    address = _capsule_pointer(capsule, name := _capsule_name(capsule))
    versioned = _VersionedTensor.from_address(address) if name == b"dltensor_versioned" else None
    tensor = versioned.tensor if versioned else _Tensor.from_address(address)
    if tensor.lanes != 1 or tensor.bits % 8 or tensor.code not in _DLPACK_KINDS | _DLPACK_FLOATS:
        raise UsageError(f"jitir has no type for DLPack's code {tensor.code} with {tensor.bits} bits")
    dtype = np.dtype(_DLPACK_FLOATS.get(tensor.code) or f"{_DLPACK_KINDS[tensor.code]}{tensor.bits // 8}")
    shape = tuple(tensor.shape[: tensor.ndim])
    strides = tuple(each * dtype.itemsize for each in tensor.strides[: tensor.ndim]) if tensor.strides else None
    is_writable = not (versioned and versioned.flags & (_READ_ONLY | _IS_COPY))
    start, strides = tensor.data + tensor.byte_offset, strides or _byte_strides(shape, dtype)
    array = ForeignArray(place, capsule, start, dtype, shape, strides, is_writable, stream)
    return array.on_host() if place == "host" else array


def _from_cuda_interface(value: Any, stream: int) -> ForeignArray:
    facts = value.__cuda_array_interface__
    if facts.get("mask") is not None:
        raise UsageError("an array with a mask cannot be passed")
    dtype, shape, (address, is_read_only) = np.dtype(facts["typestr"]), tuple(facts["shape"]), facts["data"]
    strides = tuple(facts.get("strides") or _byte_strides(shape, dtype))
    return ForeignArray("cuda", value, address, dtype, shape, strides, not is_read_only, stream, facts.get("stream"))


def _from_pyopencl(value: Any) -> ForeignArray:
    """A buffer has no address, so each gets a made-up one, far from all others."""
    if value.queue is None:
        raise UsageError("a pyopencl array needs a queue: pass array.with_queue(queue)")
    address = (getattr(value.base_data, "int_ptr", id(value.base_data)) << 64) + value.offset
    return ForeignArray("opencl", value, address, value.dtype, value.shape, value.strides, True, value.queue)


def taken(value: Any, backend: str, stream: int) -> Any:
    """A numpy array for one on the host, a `ForeignArray` for one on a device, and anything else as it is."""
    if isinstance(value, np.ndarray | np.generic):
        return value
    if hasattr(value, "base_data") and hasattr(value, "queue"):
        value = _from_pyopencl(value)
    elif hasattr(value, "__dlpack_device__"):
        value = _from_dlpack(value, stream)
    elif hasattr(value, "__cuda_array_interface__"):
        value = _from_cuda_interface(value, stream)
    if isinstance(value, ForeignArray) and value.place != backend:
        raise UsageError(f"an array is in {value.place} memory, and the kernel was compiled for {backend}")
    return value
