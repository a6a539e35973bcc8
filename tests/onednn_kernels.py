"""Random kernels that oneDNN's text can hold: it reaches global memory only through sends."""

import attrs

import jitir as j
from jitir.testing import FEATURES

ONEDNN_FEATURES = FEATURES - {"memory", "dags"}


class _StoresInRegisters(j.Mutator):
    def visit_store(self, store):
        if store.buffer.space is j.Space.REGISTER:
            return store
        if store.type.is_float:
            return j.Call("use", [store.value])
        cell = j.Buffer("cell", store.type.size)
        clear = j.Store(cell, 0, j.broadcast(j.Imm(1, store.type.elem), store.type.lanes))
        use = j.Call("use", [store.offset, j.Load(store.type, cell)])
        return j.Seq([j.Alloc(cell), clear, attrs.evolve(store, buffer=cell, offset=0), use])


def for_onednn(kernel, simd):
    """It gets registers to spare for the temporaries of legal forms."""
    target = attrs.evolve(kernel.target, simd=simd, regs=kernel.target.regs + 64)
    params = [attrs.evolve(param, align=1) for param in kernel.params]  # The text cannot declare an alignment.
    return attrs.evolve(_StoresInRegisters().mutate(kernel), params=params, target=target)
