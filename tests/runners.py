"""One way to run a kernel on the interpreter and on each back end, which skips where that is absent."""

import functools
import os
import shutil

import pytest

import jitir
from jitir.backends.runtime import cuda, opencl

BACKENDS = ("c", "opencl", "cuda")
EVERYWHERE = ("interpreter", *BACKENDS)
_OPENERS = {"opencl": opencl.open_queue, "cuda": cuda.open_device, "nvrtc": cuda.open_nvrtc}


def require(name):
    if name == "c" and not shutil.which(os.environ.get("CC", "cc")):
        pytest.skip("there is no C compiler")
    try:
        if name in _OPENERS:
            _OPENERS[name]()
    except jitir.UsageError as error:
        pytest.skip(str(error))


def runner(program, backend):
    require(backend)
    return functools.partial(jitir.run, program) if backend == "interpreter" else jitir.compile(program, backend)


def on_sub_groups(program, lanes=16):
    require("opencl")
    try:
        return jitir.compile(program, "opencl", lanes=lanes)
    except jitir.UsageError as error:
        pytest.skip(str(error))
