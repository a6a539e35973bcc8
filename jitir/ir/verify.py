"""Checks of scope and structure. Types need none here, since an ill-typed node cannot be built."""

from __future__ import annotations

from jitir.errors import Location, VerifyError
from jitir.ir.expr import GRID_VARS, LOADS, Buffer, Expr, Symbol
from jitir.ir.kernel import Kernel, Module, as_module
from jitir.ir.order import postorder
from jitir.ir.stmt import STMT_CLASSES, Launch, Seq, unknown_node
from jitir.limits import MAX_BLOCK_NESTING


def verify(program: Kernel | Module) -> None:
    """Raise `VerifyError` unless each symbol is defined once, and used only inside its scope."""
    if isinstance(program, Kernel):
        _Verifier(program, None)
        return
    for kernel in as_module(program).kernels:
        _Verifier(kernel, None)
    if program.host:
        _Verifier(program.host, program)


class _Verifier:
    def __init__(self, kernel: Kernel, hosted: Module | None) -> None:
        self.hosted = hosted
        self.defined: set[Expr] = set(GRID_VARS)
        # A node is valid while the innermost block that defines a symbol of it is open.
        self.needs: dict[Expr, int] = {} if hosted else dict.fromkeys(GRID_VARS, 0)
        self.open = {0}
        self.blocks_seen = 0
        for param in kernel.params:
            self.define(param.symbol, 0, None)
        extents = kernel.extents
        self.use(extents, None)
        if any(node.summary & LOADS or node in GRID_VARS for node in postorder(extents)):
            raise VerifyError(f"the shapes and grid of {kernel.name} may depend on its parameters only")
        self.block(kernel.body, None, None)

    def define(self, symbol: Symbol, block: int, loc: Location | None) -> None:
        if symbol in self.defined:
            raise VerifyError(f"{symbol.name} is defined twice; use clone() to repeat a statement", loc)
        self.defined.add(symbol)
        self.needs[symbol] = block

    def use(self, exprs: tuple[Expr, ...], loc: Location | None) -> None:
        needs = self.needs
        for expr in exprs:
            if needs.get(expr) in self.open:
                continue
            for node in postorder((expr,), needs):
                if isinstance(node, Symbol):
                    raise VerifyError(f"{node.name} is not defined here", loc)
                blocks = [needs[child] for child in node.children]
                needs[node] = max(blocks, default=0) if self.open.issuperset(blocks) else -1
            if needs[expr] not in self.open:
                stale = next(n for n in postorder((expr,)) if isinstance(n, Symbol) and needs[n] not in self.open)
                raise VerifyError(f"{stale.name} is used outside its scope", loc)

    def block(self, body: Seq, counter: Symbol | None, loc: Location | None) -> None:
        self.blocks_seen += 1
        number = self.blocks_seen
        self.open.add(number)
        if len(self.open) > MAX_BLOCK_NESTING + 2:
            raise VerifyError(f"blocks nest more than {MAX_BLOCK_NESTING} deep", loc)
        if counter is not None:
            self.define(counter, number, loc)
        for stmt in body.stmts:
            if stmt.__class__ not in STMT_CLASSES:
                raise unknown_node(type(stmt), stmt.loc)
            self.use(stmt.exprs, stmt.loc)
            if blocks := stmt.blocks:
                for inner in blocks:
                    self.block(inner, stmt.binds, stmt.loc)
            elif (symbol := stmt.binds) is not None:
                self.define(symbol, number, stmt.loc)
            elif isinstance(stmt, Launch):
                self.launch(stmt)
        self.open.remove(number)

    def launch(self, stmt: Launch) -> None:
        if not self.hosted:
            raise VerifyError("only the host of a module can launch a kernel", stmt.loc)
        kernel = next((k for k in self.hosted.kernels if k.name == stmt.kernel), None)
        if kernel is None:
            raise VerifyError(f"there is no kernel named {stmt.kernel}", stmt.loc)
        if len(stmt.args) != len(kernel.params):
            raise VerifyError(f"{kernel.name} takes {len(kernel.params)} arguments, got {len(stmt.args)}", stmt.loc)
        for arg, param in zip(stmt.args, kernel.params):
            if _kind(arg) != _kind(param.symbol):
                raise VerifyError(f"{param.symbol.name} is {_kind(param.symbol)}, got {_kind(arg)}", stmt.loc)


def _kind(value: Expr) -> str:
    if isinstance(value, Buffer):
        return f"a {value.space.value} buffer of {value.elem or 'bytes'} and rank {value.rank}"
    return str(value.type)
