"""Runs a kernel's CUDA source on the host, with g++ and cuda_shim.h."""

import ctypes
import os
import re
import subprocess
from pathlib import Path

import numpy as np

import jitir
from jitir.backends.dialects import CUDA
from jitir.backends.lanes.mapping import Mapping
from jitir.backends.runtime.cache import cached
from jitir.backends.runtime.compiled import Built, Compiled
from jitir.backends.runtime.passing import Parameters
from jitir.backends.source import source_of
from jitir.interp.run import runnable

HEADER = Path(__file__).with_name("cuda_shim.h")
# A misaligned access stops the process, as it would stop a GPU's kernel.
COMMAND = (
    "g++ -w -O0 -shared -fPIC -ffp-contract=off -fno-gnu-unique -fsanitize=alignment -fno-sanitize-recover -x c++ -"
)
ENTRY = """
static void **cells;
static void thread() {{ jitir_{name}({args}); }}
extern "C" const char *launch(void **given, unsigned *sizes, bool backwards) {{
  cells = given;
  return shim::launch(thread, {{sizes[0], sizes[1], sizes[2]}}, {{sizes[3], sizes[4], sizes[5]}}, backwards);
}}
"""


def on_shim(program, lanes=None, exact=True, backwards=False, edit=str):
    """As `jitir.compile`. With `backwards` the last thread runs ahead, and not the first. `edit` changes the source."""
    kernels = {}

    def launcher_of(signature):
        name, source = signature.kernel.name, source_of([signature.kernel], CUDA, Mapping(lanes, exact))
        entry = source.entries[0]
        declared = re.search(rf"void jitir_{name}\((.*?)\) {{", source.text, re.S)[1]
        types = [re.sub(r"(__restrict__)? *\w+$", "", each.strip()) for each in declared.split(",") if each != "void"]
        args = ", ".join(f"*({type_} *)cells[{at}]" for at, type_ in enumerate(types))
        text = HEADER.read_text() + edit(source.text) + ENTRY.format(name=name, args=args)

        def build(path):
            done = subprocess.run([*COMMAND.split(), "-o", path], input=text, capture_output=True, text=True)
            assert not done.returncode, done.stderr[:3000]

        function = ctypes.CDLL(os.fspath(cached([text, COMMAND], build))).launch
        function.restype, parameters = ctypes.c_char_p, Parameters(signature.kernel, entry)

        kernels[name] = parameters

        def launch(args, grid):
            values = zip(parameters.dtypes, parameters.values(args))
            cells = [np.array([v if dtype else v.memory.address + v.offset], dtype or np.uint64) for dtype, v in values]
            pointers, sizes = np.array([c.ctypes.data for c in cells], np.uint64), np.uint32([*grid, *entry.threads])
            if fault := function(pointers.ctypes, sizes.ctypes, backwards):
                raise jitir.RunError(fault.decode())

        return launch

    return Compiled("c", lambda queue: Built(*runnable(program, launcher_of), kernels))
