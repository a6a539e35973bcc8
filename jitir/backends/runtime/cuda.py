"""Compiles CUDA with NVRTC, and runs it through the driver."""

from __future__ import annotations

import contextlib
import functools
import time
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jitir.backends.function import entry_name
from jitir.backends.runtime.cache import cached
from jitir.backends.runtime.passing import Parameters, on_device, optional_module, transfers
from jitir.errors import EmitError, RunError, UsageError
from jitir.interp.arguments import Grid, Signature
from jitir.interp.run import Launcher

_MOST_GROUPS = 65_535
_FLAGS = ("--fmad=false", "--ftz=false", "--prec-div=true")


def _result(returned: tuple[Any, ...]) -> Any:
    """Each of NVIDIA's functions returns its status, and then its results."""
    status, *results = returned
    if status:
        raise RunError(f"CUDA reports {status.name}")
    return results[0] if len(results) == 1 else results


def open_nvrtc() -> Any:
    nvrtc = optional_module("cuda.bindings.nvrtc", "cuda")
    try:
        nvrtc.nvrtcVersion()
    except RuntimeError:
        raise UsageError("NVRTC is missing; in jitir's folder, run: pip install -e '.[cuda]'") from None
    return nvrtc


def compile_cubin(source: str, architecture: str, options: Sequence[str] = ()) -> tuple[bytes, str]:
    """Machine code for an architecture such as `sm_90`, and the compiler's log. It needs no GPU."""
    nvrtc = open_nvrtc()
    known = [f"sm_{number}" for number in _result(nvrtc.nvrtcGetSupportedArchs())]
    if architecture.rstrip("af") not in known:
        raise UsageError(f"this NVRTC cannot compile for {architecture}; it has {', '.join(known)}")
    flags = [flag.encode() for flag in (f"--gpu-architecture={architecture}", *_FLAGS, *options)]
    program = _result(nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], []))
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
        raw_log = bytearray(_result(nvrtc.nvrtcGetProgramLogSize(program)))
        _result(nvrtc.nvrtcGetProgramLog(program, raw_log))
        log = raw_log.decode(errors="replace").strip("\0\n")
        if status:
            raise EmitError(f"NVRTC failed:\n{log}")
        cubin = bytearray(_result(nvrtc.nvrtcGetCUBINSize(program)))
        _result(nvrtc.nvrtcGetCUBIN(program, cubin))
        return bytes(cubin), log
    finally:
        nvrtc.nvrtcDestroyProgram(program)


class Device:
    """The first GPU, in the primary context, which jitir shares with other libraries."""

    def __init__(self, driver: Any) -> None:
        self.driver = driver
        _result(driver.cuInit(0))
        handle, attributes = _result(driver.cuDeviceGet(0)), driver.CUdevice_attribute
        major = _result(driver.cuDeviceGetAttribute(attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, handle))
        minor = _result(driver.cuDeviceGetAttribute(attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, handle))
        self.architecture = f"sm_{major}{minor}"
        most_slm = attributes.CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
        self.most_slm = _result(driver.cuDeviceGetAttribute(most_slm, handle))
        self._context = _result(driver.cuDevicePrimaryCtxRetain(handle))

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        """Each Python thread has its own current context, which may be another library's."""
        _result(self.driver.cuCtxPushCurrent(self._context))
        try:
            yield
        finally:
            self.driver.cuCtxPopCurrent()

    def unload(self, module: Any) -> None:
        with contextlib.suppress(RunError), self.current():
            self.driver.cuModuleUnload(module)


@functools.cache
def open_device() -> Device:
    driver = optional_module("cuda.bindings.driver", "cuda")
    try:
        return Device(driver)
    except (RuntimeError, RunError) as error:
        raise UsageError(f"there is no NVIDIA GPU to run on: {error}") from None


def _cubin(source: str, architecture: str, options: Sequence[str]) -> bytes:
    def build(path: Path) -> None:
        path.write_bytes(compile_cubin(source, architecture, options)[0])

    if "#include" in source or any("include" in option for option in options):  # A header may have changed.
        return compile_cubin(source, architecture, options)[0]
    version = str(_result(open_nvrtc().nvrtcVersion()))
    return cached([source, version, architecture, *_FLAGS, *options], build).read_bytes()


def cuda_launcher(signature: Signature, source: str, parameters: Parameters, options: Sequence[str]) -> Launcher:
    device, kernel = open_device(), signature.kernel
    driver, cubin = device.driver, _cubin(source, device.architecture, options)
    threads, slm = parameters.entry.threads, parameters.entry.dynamic_slm
    if slm > device.most_slm:
        raise EmitError(f"{kernel.name} needs {slm} bytes of SLM, and the device has {device.most_slm}")
    with device.current():
        module = _result(driver.cuModuleLoadData(cubin))
        function = _result(driver.cuModuleGetFunction(module, entry_name(kernel).encode()))
        if slm:
            limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            _result(driver.cuFuncSetAttribute(function, limit, slm))

    def fetch(address: int, into: Any) -> None:
        _result(driver.cuMemcpyDtoH(into.ctypes.data, address, len(into)))

    def run(args: Sequence[Any], grid: Grid, cleanup: contextlib.ExitStack) -> None:
        (copies, places), resident = transfers(signature, args), on_device(args)
        starts: list[int] = []
        for copy in copies:
            starts.append(int(_result(driver.cuMemAlloc(copy.size))))
            cleanup.callback(driver.cuMemFree, starts[-1])
            _result(driver.cuMemcpyHtoD(starts[-1] + copy.skip, copy.host.ctypes.data, len(copy.host)))
        addresses = {pointer: starts[copy] + offset for pointer, (copy, offset) in places.items()}
        addresses |= {pointer: array.address + pointer.offset for pointer, array in resident.items()}
        cells = [
            np.array([value], dtype) if dtype else np.array([addresses[value]], np.uint64)
            for dtype, value in zip(parameters.dtypes, parameters.values(args))
        ]
        pointers = np.array([cell.ctypes.data for cell in cells], np.uint64)
        stream = next((array.queue for array in resident.values()), 0)
        for producer in {array.written_on for array in resident.values()} - {None, stream}:
            _result(driver.cuStreamSynchronize(producer))
        if waits := bool(copies or not resident):
            _result(driver.cuCtxSynchronize())  # The copies may still be under way.
        began = time.perf_counter()
        _result(driver.cuLaunchKernel(function, *grid, *threads, slm, stream, pointers.ctypes.data, 0))
        if waits:
            _result(driver.cuCtxSynchronize())
        parameters.seconds = time.perf_counter() - began if waits else None
        for copy, start in zip(copies, starts):
            copy.fetch(functools.partial(fetch, start + copy.skip))

    def launch(args: Sequence[Any], grid: Grid) -> None:
        if 0 in grid:
            return
        if max(grid[1:]) > _MOST_GROUPS:
            raise RunError(
                f"{kernel.name} cannot run on {grid} groups: CUDA has at most {_MOST_GROUPS} along axes 1 and 2, "
                "which the option max_grid of distribute-loops can keep to"
            )
        try:
            with device.current(), contextlib.ExitStack() as cleanup:
                run(args, grid, cleanup)
        except RunError as error:
            raise RunError(f"{kernel.name} failed on {grid} groups of {kernel.threads}: {error.cause}") from None

    weakref.finalize(launch, device.unload, module).atexit = False
    return launch
