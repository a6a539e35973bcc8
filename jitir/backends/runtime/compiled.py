"""Turns a kernel or a module into a Python callable."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jitir.backends.dialects import dialect_named
from jitir.backends.lanes.mapping import Mapping
from jitir.backends.runtime.cuda import cuda_launcher
from jitir.backends.runtime.foreign import DEFAULT_STREAM, stream_handle, taken
from jitir.backends.runtime.host import host_launcher
from jitir.backends.runtime.opencl import device_mapping, open_queue, opencl_launcher
from jitir.backends.runtime.passing import Parameters
from jitir.backends.source import source_of
from jitir.errors import UsageError
from jitir.interp.arguments import Signature
from jitir.interp.memory import ForeignArray
from jitir.interp.run import Launcher, runnable
from jitir.ir.kernel import Kernel, Module

_MOST_CORES = 1024
_PLAIN = frozenset({np.ndarray, int, float})


class Built(NamedTuple):
    """A program for one device."""

    signature: Signature
    launcher: Launcher
    kernels: dict[str, Parameters]


class Compiled:
    """Takes the arguments of `jitir.run`, checks them, and runs the whole grid.

    It waits for the kernel, unless every array is on the device. `lanes` has the GPU threads for each thread of each
    kernel, and `remarks` say why.
    """

    def __init__(self, backend: str, build: Callable[[Any], Built]) -> None:
        """`build` takes an OpenCL queue, or None for the default device."""
        self._backend, self._build, self._built = backend, build, build(None)
        self._elsewhere: dict[tuple[Any, Any], Built] = {}
        self._stream = DEFAULT_STREAM
        entries = {name: parameters.entry for name, parameters in self._built.kernels.items()}
        self.lanes = {name: entry.lanes for name, entry in entries.items()}
        self.remarks = [f"{name}: {entry.remark}" for name, entry in entries.items() if entry.remark]

    def on(self, stream: Any) -> Compiled:
        """The same kernel, launched on a CUDA stream."""
        if self._backend != "cuda":
            raise UsageError("only the cuda back end has streams; an OpenCL kernel runs on the queue of its arrays")
        other = copy.copy(self)
        other._stream = stream_handle(stream)
        return other

    @property
    def seconds(self) -> float | None:
        """How long the latest CUDA launch of a kernel on numpy arrays took, without the copies."""
        return next((parameters.seconds for parameters in self._built.kernels.values()), None)

    def __call__(self, /, *args: Any, grid: Any = None, **named: Any) -> None:
        built = self._built
        if named or not _PLAIN.issuperset(map(type, args)):
            args = tuple(taken(arg, self._backend, self._stream) for arg in args)
            named = {name: taken(arg, self._backend, self._stream) for name, arg in named.items()}
            built = self._for_arrays([*args, *named.values()])
        built.launcher(*built.signature.bind(built.signature.in_order(args, named), grid))

    def _for_arrays(self, args: Sequence[Any]) -> Built:
        """An OpenCL program belongs to one context."""
        queues = [arg.queue for arg in args if isinstance(arg, ForeignArray) and arg.place == "opencl"]
        if not queues:
            return self._built
        if len({queue.context for queue in queues}) > 1:
            raise UsageError("the arrays belong to different OpenCL contexts")
        if (key := (queues[0].context, queues[0].device)) not in self._elsewhere:
            self._elsewhere[key] = self._build(queues[0])
        return self._elsewhere[key]


def compile(
    program: Kernel | Module,
    backend: str = "c",
    options: Sequence[str] = (),
    exact: bool = True,
    lanes: int | None = None,
    cores: int = 1,
) -> Compiled:
    """`jitir.compile`, but for fitting."""
    dialect = dialect_named(backend)
    if isinstance(options, str):
        raise UsageError(f"options must be a list of strings, as in {options.split()}")
    if not isinstance(cores, int) or not 1 <= cores <= (_MOST_CORES if backend == "c" else 1):
        raise UsageError(f"cores must be from 1 to {_MOST_CORES} for the c back end, and 1 for others; got {cores!r}")

    def build(queue: Any) -> Built:
        mapping, kernels = Mapping(lanes, exact, cores=cores), dict[str, Parameters]()
        launcher: Callable[..., Launcher] = host_launcher if backend == "c" else cuda_launcher
        if backend == "opencl":
            queue = queue or open_queue()
            mapping = device_mapping(queue.device, lanes, exact)
            launcher = partial(opencl_launcher, exact=exact, queue=queue)

        def launcher_of(signature: Signature) -> Launcher:
            source = source_of([signature.kernel], dialect, mapping)
            parameters = kernels[signature.kernel.name] = Parameters(signature.kernel, source.entries[0])
            return launcher(signature, source.text, parameters, options)

        return Built(*runnable(program, launcher_of), kernels)

    return Compiled(backend, build)
