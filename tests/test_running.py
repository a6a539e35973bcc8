"""Arguments, modules, the cache, and the steps of a CUDA launch."""

import collections
import ctypes
import enum
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import kernel
from runners import EVERYWHERE, require, runner

import jitir as j
from jitir.backends.runtime import cuda, opencl
from jitir.backends.runtime.cache import cached


def copier(strides=None, slm=0):
    build = j.Builder("copy")
    if slm:
        build.shared("spare", j.u8, [slm]).atomic_add(0, 1)
    rows = build.scalar("rows", range=(0, 8))
    src = build.buffer("src", j.f32, [rows, None], strides)
    dst = build.buffer("dst", j.f32, [rows, src.shape[1]], strides)
    factor = build.scalar("factor", j.f32)
    build.grid(rows)
    with build.loop(src.shape[1]) as column:
        dst[j.group_id(0), column] = src[j.group_id(0), column] * factor
    return build.finish()


def floats(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


@pytest.mark.parametrize("backend", EVERYWHERE)
def test_strided_overlapping_and_empty_arrays(backend):
    run, grid = runner(copier([None, None]), backend), floats(4, 6)
    expected = grid.copy()
    expected[:, 1::2] = expected[:, ::2] * 2
    run(grid[:, ::2], grid[:, 1::2], 2.0)
    assert (grid == expected).all()
    transposed = floats(6, 4)
    run(6, factor=-1, dst=transposed, src=grid.T)
    assert (transposed == -grid.T).all()
    run(floats(0, 3), floats(0, 3), 1.0)
    run(floats(3, 0), floats(3, 0), 1.0)


@pytest.mark.parametrize("backend", ["interpreter", "c"])
@pytest.mark.parametrize(
    ("src", "dst", "more", "message"),
    [
        (floats(2, 3).astype("f8"), floats(2, 3), {}, "src must have float32 and 2 axes, got float64"),
        (floats(2, 3).astype(">f4"), floats(2, 3), {}, "src must have float32"),
        (floats(6), floats(2, 3), {}, "2 axes, got float32 and 1"),
        ([[1.0]], floats(1, 1), {}, "src must be a numpy array, got list"),
        (floats(2, 3), floats(3, 3), {}, "axis 0 of dst must have size 2, got 3"),
        (floats(2, 3), floats(2, 4), {}, "axis 1 of dst must have size 3, got 4"),
        (floats(3, 2).T, floats(2, 3), {}, "axis 0 of src must have stride 3, got 1"),
        (floats(2, 3)[::-1], floats(2, 3), {}, "the strides of src must be whole elements, and not negative"),
        (floats(9, 1), floats(9, 1), {}, "rows must be from 0 to 8, got 9"),
        (floats(2, 3), np.broadcast_to(floats(2, 3), (2, 3)), {}, "dst is read-only"),
        (np.zeros(25, "u1")[1:].view("f4").reshape(2, 3), floats(2, 3), {}, "src must be aligned to 4"),
        (floats(2, 3), floats(2, 3), {"grid": 5}, r"declares the grid \(2, 1, 1\)"),
        (floats(2, 3), floats(2, 3), {"scale": 5}, r"takes \(rows, src, dst, factor\) or \(src, dst, factor\)"),
    ],
)
def test_arguments_are_checked_before_a_launch(src, dst, more, message, backend):
    run, before = runner(copier(), backend), dst.copy()
    run(floats(2, 3), floats(2, 3), 1.0)  # What was right once must not let these through.
    with pytest.raises(j.UsageError, match=message):
        run(src, dst, 2.0, **more)
    assert (dst == before).all()


@pytest.mark.parametrize("backend", EVERYWHERE)
def test_a_module_launches_its_kernels_on_views(backend):
    host, copy = j.Builder("main"), copier([None, None])
    data = host.buffer("data", j.f32, [4, None])
    with host.loop(3) as row:
        this, below = (data.view("part", (row + down, 1), [1, 2]) for down in (0, 1))
        host.launch(copy, 1, 1, this, below, 2.0)
    array = np.ones((4, 4), np.float32)
    runner(host.finish_module(), backend)(array)
    assert array.tolist() == [[1, 2**row, 2**row, 1] for row in range(4)]


@pytest.mark.parametrize(("backend", "module"), [("opencl", "pyopencl"), ("cuda", "cuda.bindings.driver")])
def test_a_missing_extra_gives_its_command(backend, module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.setattr(cuda, "open_device", cuda.open_device.__wrapped__)
    with pytest.raises(j.UsageError, match=rf"pip install -e '\.\[{backend}\]'"):
        j.compile(copier(), backend)


def test_a_missing_compiler_and_an_unknown_back_end(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(j.UsageError, match="cannot run no-such-compiler"):
        j.compile(copier())
    with pytest.raises(j.UsageError, match="the choices are c, opencl, cuda"):
        j.compile(copier(), "metal")


def test_an_opencl_device_that_would_change_floats_is_refused():
    flags = pytest.importorskip("pyopencl").device_fp_config
    divides = kernel("param A.f32[1]\nA.f32(0) = 1.0 / A.f32(0)")
    for config, message in ((0, "flushes denormals"), (flags.DENORM, "cannot round the float divisions")):
        with pytest.raises(j.EmitError, match=message):
            opencl.float_options(divides, SimpleNamespace(name="device", single_fp_config=config))


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("JITIR_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_the_cache_builds_once_and_again_after_damage(cache):
    builds = []

    def build(path):
        builds.append(path.write_bytes(b"code"))

    first = cached(["a"], build)
    assert cached(["a"], build) == first != cached(["b"], build) and len(builds) == 2
    first.write_bytes(b"co")
    assert cached(["a"], build).read_bytes() == b"code" and len(builds) == 3


def test_a_cache_that_others_can_write_is_not_used(cache):
    cache.mkdir()
    cache.chmod(0o777)
    assert cached(["a"], Path.touch).exists() and not list(cache.iterdir())


def test_processes_share_the_cache(cache):
    require("c")
    text = "jitir 1\nkernel k {\nparam A.s32[1]\nA.s32(0) = 7\n}"
    script = f"import jitir, numpy; a = numpy.zeros(1, 'i4'); jitir.compile(jitir.parse({text!r}))(a); print(a[0])"
    running = [subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) for _ in range(3)]
    assert [process.communicate()[0] for process in running] == [b"7\n"] * 3
    (entry,) = cache.glob("*/*")
    built = os.stat(entry).st_ino
    j.compile(j.parse(text))
    assert [os.stat(path).st_ino for path in cache.glob("*/*")] == [built]


Status = enum.IntEnum("Status", ["CUDA_SUCCESS", "CUDA_ERROR_INVALID_VALUE"], start=0)


class PretendDriver:
    """Keeps device memory on the host, and runs `copier` in Python on the arguments that it is passed."""

    def __init__(self, real):
        self.CUdevice_attribute, self.CUfunction_attribute = real.CUdevice_attribute, real.CUfunction_attribute
        self.memory, self.calls, self.status = {}, collections.Counter(), Status.CUDA_SUCCESS

    def __getattr__(self, name):
        def call(*args):
            self.calls[name] += 1
            return Status.CUDA_SUCCESS, name

        return call

    def cuDeviceGetAttribute(self, attribute, device):
        return Status.CUDA_SUCCESS, {"MAJOR": 9, "MINOR": 0, "OPTIN": 227 << 10}[attribute.name[-5:]]

    def cuMemAlloc(self, size):
        block = np.zeros(size, np.uint8)
        self.memory[block.ctypes.data] = block
        return Status.CUDA_SUCCESS, block.ctypes.data

    def cuMemFree(self, address):
        del self.memory[address]

    def cuMemcpyHtoD(self, to, source, size):
        ctypes.memmove(to, source, size)
        return (Status.CUDA_SUCCESS,)

    cuMemcpyDtoH = cuMemcpyHtoD

    def cuLaunchKernel(self, function, *args):
        *extents, slm, stream, pointers, extra = args
        kinds = [ctypes.c_int32, ctypes.c_uint64, ctypes.c_uint64, ctypes.c_float, ctypes.c_int32]
        cells = (ctypes.c_uint64 * len(kinds)).from_address(pointers)
        rows, src, dst, factor, columns = (kind.from_address(cell).value for kind, cell in zip(kinds, cells))
        assert (extents, extra) == ([rows, 1, 1, 1, 1, 1], 0)
        self.launched = slm, stream, src, dst
        src, dst = (np.ctypeslib.as_array((ctypes.c_float * (rows * columns)).from_address(at)) for at in (src, dst))
        dst[:] = src * factor
        return (self.status,)


def test_the_steps_of_a_cuda_launch_on_a_pretend_driver(monkeypatch):
    require("nvrtc")
    driver = PretendDriver(pytest.importorskip("cuda.bindings.driver"))
    monkeypatch.setattr(cuda, "open_device", lambda: cuda.Device(driver))
    run, src, dst = j.compile(copier(), "cuda"), floats(2, 3), floats(2, 3)
    run(src, dst, 2.0)
    assert (dst == 2 * src).all()
    driver.status = Status.CUDA_ERROR_INVALID_VALUE
    with pytest.raises(j.RunError, match=r"copy failed on \(2, 1, 1\) groups .* CUDA_ERROR_INVALID_VALUE"):
        run(src, dst, 3.0)
    del run
    assert (dst == 2 * src).all() and not driver.memory
    assert driver.calls["cuCtxPushCurrent"] == driver.calls["cuCtxPopCurrent"] and driver.calls["cuModuleUnload"] == 1


def test_a_grid_that_cuda_cannot_launch_says_how_to_cap_it(monkeypatch):
    require("nvrtc")
    driver = PretendDriver(pytest.importorskip("cuda.bindings.driver"))
    monkeypatch.setattr(cuda, "open_device", lambda: cuda.Device(driver))
    with pytest.raises(j.RunError, match=r"at most 65535 along axes 1 and 2.*max_grid"):
        j.compile(j.Kernel("empty", (), ()), "cuda")(grid=(1, 65_536))


@pytest.fixture
def driver(monkeypatch):
    require("nvrtc")
    pretend = PretendDriver(pytest.importorskip("cuda.bindings.driver"))
    monkeypatch.setattr(cuda, "open_device", lambda: cuda.Device(pretend))
    return pretend


@pytest.mark.parametrize(("size", "dynamic"), [(48 << 10, 0), (64 << 10, 64 << 10)])
def test_cuda_takes_slm_beyond_48_kib_from_the_launch(size, dynamic, driver):
    j.compile(copier(slm=size), "cuda")(floats(2, 3), floats(2, 3), 1.0)
    assert (driver.launched[0], driver.calls["cuFuncSetAttribute"]) == (dynamic, bool(dynamic))
    with pytest.raises(j.EmitError, match="needs 262144 bytes of SLM, and the device has 232448"):
        j.compile(copier(slm=256 << 10), "cuda")


class Exported:
    """A numpy array that shows only DLPack, and may claim to be on a GPU, as the pretend driver's memory is."""

    def __init__(self, array, device=(1, 0), is_old=False):
        self.array, self.device, self.is_old = array, device, is_old

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, stream=None, **newer):
        if newer and self.is_old:
            raise TypeError
        self.stream = stream
        return self.array.__dlpack__(**newer)


def test_cuda_takes_device_arrays_without_a_copy_on_the_callers_stream(driver):
    run, src, dst = j.compile(copier(), "cuda"), floats(2, 3), floats(2, 3)
    exported, described = Exported(src, (2, 0)), SimpleNamespace(__cuda_array_interface__=dst.__array_interface__)
    described.__cuda_array_interface__["stream"] = 9
    run.on(SimpleNamespace(cuda_stream=7))(exported, described, 2.0)
    assert (dst == 2 * src).all() and driver.launched[1:] == (7, src.ctypes.data, dst.ctypes.data)
    assert (exported.stream, driver.calls["cuStreamSynchronize"], driver.calls["cuCtxSynchronize"]) == (7, 1, 0)
    run(exported, dst, 3.0)  # A numpy array beside it is copied, so the call waits.
    assert (dst == 3 * src).all() and driver.launched[1:3] == (1, src.ctypes.data) and run.seconds > 0
    with pytest.raises(j.UsageError, match="axis 0 of dst must have size 2, got 3"):
        run(exported, Exported(floats(3, 3), (2, 0)), 1.0)
    with pytest.raises(j.UsageError, match="nor on the first GPU"):
        run(Exported(src, (2, 1)), dst, 1.0)


@pytest.mark.parametrize("is_old", [False, True])
def test_host_c_takes_dlpack(is_old):
    run, src, dst = runner(copier([None, None]), "c"), floats(3, 2).T, floats(2, 6)
    run(Exported(src, is_old=is_old), factor=2.0, dst=Exported(dst[:, 1::2], is_old=is_old))
    assert (dst[:, 1::2] == 2 * src).all() and (dst[:, ::2] == floats(2, 6)[:, ::2]).all()
    with pytest.raises(j.UsageError, match="cannot be passed" if is_old else "dst is read-only"):
        run(src, Exported(np.broadcast_to(src, (2, 3)), is_old=is_old), 1.0)
    with pytest.raises(j.UsageError, match="in cuda memory, and the kernel was compiled for c"):
        run(Exported(src, (2, 0)), src, 1.0)


def test_opencl_takes_arrays_of_the_callers_context_without_a_copy():
    run, cl, arrays = runner(copier([None, None]), "opencl"), *map(pytest.importorskip, ["pyopencl", "pyopencl.array"])
    context = cl.Context([opencl.open_queue().device])
    both = arrays.to_device(cl.CommandQueue(context), floats(4, 3))
    run(both[:2], both[2:], 2.0)
    run(both[2:], host := floats(2, 3), 2.0)
    assert (both.get()[2:] == 2 * floats(2, 3)).all() and (host == 4 * floats(2, 3)).all()
    with pytest.raises(j.UsageError, match="different OpenCL contexts"):
        run(both[:2], arrays.to_device(opencl.open_queue(), host), 1.0)


@pytest.mark.parametrize("cores", [2, 3, 40])
def test_host_c_runs_each_group_once_on_several_cores(cores):
    require("c")
    build = j.Builder("count", threads=2)
    counts, shared = build.buffer("counts", j.s32, [2, 3, 5, 2]), build.shared("shared", j.s32, [2])
    shared[j.thread_id(0)] = 1
    build.barrier()
    counts[j.group_id(2), j.group_id(1), j.group_id(0), j.thread_id(0)] += shared[1 - j.thread_id(0)]
    j.compile(build.finish(), cores=cores)(array := np.zeros((2, 3, 5, 2), np.int32), grid=(5, 3, 2))
    assert (array == 1).all()
    counts.atomic_add((0, 0, 0, 0), 1)
    assert "one core" in j.compile(build.finish(), cores=cores).remarks[0]
