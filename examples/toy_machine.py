"""jitir as the middle end of someone else's compiler: a small IR in, code for a toy machine out.

The machine has scalar registers and two-operand instructions, and nothing optimises its code after jitir.
"""

import operator
from collections import Counter
from dataclasses import dataclass

import jitir
from jitir import Op
from jitir.passes import optimize

# The compiler's own IR. An expression is a number, a name, or a tuple of an operator and its operands.


@dataclass
class Repeat:
    name: str
    count: object
    body: list


@dataclass
class When:
    test: object
    body: list


@dataclass
class Put:
    line: int
    array: str
    index: object
    value: object


def blur(width):
    """Sums each pixel of a tile with its neighbours in the row. `core` is a special register that picks the tile."""
    edge = ("*", ("+", ("*", ("core",), "height"), "y"), width)
    here = ("+", edge, "x")
    pixels = [("get", "src", ("+", here, step)) for step in (-1, 0, 1)]
    inside = ("&", (">", "x", 0), ("<", "x", width - 1))
    total = Put(1, "dst", here, ("+", ("+", pixels[0], pixels[1]), ("+", pixels[1], pixels[2])))
    return [Repeat("y", "height", [Repeat("x", width, [When(inside, [total])]), Put(2, "dst", edge, 0)])]


# The front end gives jitir the program, and says what the machine has and what that costs.

TOY = jitir.Target(
    "Toy",
    grf_bytes=4,
    regs=16,
    reserved=8,
    lacks=["mad", "add3", "packed-mask", "select"],
    prices=jitir.Prices(loop_control=3, mask_logic=1, multiply=1, divide=1, divide_by_constant=1),
    register_model="liveness",
)
OPERATORS = {"+": Op.ADD, "*": Op.MUL, "<": Op.LT, ">": Op.GT, "&": Op.AND}


def to_jitir(program):
    names = {"height": jitir.Var("height")}
    names |= {name: jitir.Buffer(name, space=jitir.Space.GLOBAL) for name in ("src", "dst")}

    def value(node):
        match node:
            case int():
                return jitir.Imm(node)
            case str():
                return names[node]
            case ("core",):
                return jitir.opaque("core", jitir.s32, cost=1)
            case ("get", array, index):
                return jitir.Load(jitir.s32, names[array], value(index) * 4)
            case (symbol, a, b):
                return jitir.Binary(OPERATORS[symbol], value(a), value(b))

    def statement(node):
        match node:
            case Repeat(name, count, body):
                names[name] = jitir.Var(name)
                return jitir.For(names[name], 0, value(count), 1, map(statement, body))
            case When(test, body):
                return jitir.If(value(test), map(statement, body))
            case Put(line, array, index, stored):
                return jitir.Store(names[array], value(index) * 4, value(stored), tags=[f"line={line}"])

    params = [jitir.Param(names["height"], range=(1, 1000)), names["src"], names["dst"]]
    return jitir.Kernel("blur", params, map(statement, program), TOY)


# The back end writes one instruction for each node. An instruction is its name, a result, and operands.


class Emitter(jitir.Visitor):
    def __init__(self):
        self.code, self.where = [], {}

    def operand(self, node):
        """A constant, or the register that holds the node's value."""
        self.visit(node)
        return self.where[node]

    def emit(self, name, node, *operands):
        self.code.append((name, register := f"r{len(self.code)}", *operands))
        self.where[node] = register

    def visit_imm(self, node):
        self.where[node] = node.value

    def visit_var(self, node):
        self.where.setdefault(node, node.name)

    def visit_binary(self, node):
        self.emit(node.op.value, node, self.operand(node.a), self.operand(node.b))

    def visit_cast(self, node):
        self.emit(f"to {node.type}", node, self.operand(node.a))

    def visit_apply(self, node):
        self.emit("move", node, node.options[0])

    def visit_load(self, node):
        self.emit("load", node, node.buffer.name, self.operand(node.offset))

    def visit_let(self, let):
        self.where[let.var] = self.operand(let.value)

    def visit_store(self, store):
        self.code.append(("store", store.tags, store.buffer.name, *map(self.operand, (store.offset, store.value))))

    def visit_if(self, branch):
        self.skippable(self.operand(branch.cond), lambda: self.visit(branch.then))

    def visit_for(self, loop):
        first, bound, step = map(self.operand, loop.exprs)
        self.emit("move", loop.var, first)
        counter, top = self.where[loop.var], len(self.code)

        def trip():
            self.visit(loop.body)
            self.code += [("+", counter, counter, step), ("jump unless", top, 0)]

        self.emit("<", None, counter, bound)
        self.skippable(self.where[None], trip)

    def skippable(self, test, write):
        self.code.append(None)
        at = len(self.code) - 1
        write()
        self.code[at] = ("jump unless", len(self.code), test)


def emit(kernel):
    emitter = Emitter()
    emitter.visit(kernel)
    return emitter.code


INSTRUCTIONS = {
    "move": lambda a: a,
    "to u32": lambda a: a % 2**32,
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "<": operator.lt,
    ">": operator.gt,
    ">=": operator.ge,
    "&&": operator.and_,
    "load": lambda array, offset: array[offset // 4],
}


def run(code, **registers):
    """Runs the code. Returns how many instructions that took, and the stores that each tag made."""
    at, steps, stores = 0, 0, Counter()
    while at < len(code):
        name, result, *operands = code[at]
        values = [registers[each] if isinstance(each, str) else each for each in operands]
        at, steps = at + 1, steps + 1
        if name == "jump unless":
            at = at if values[0] else result
        elif name == "store":
            values[0][values[1] // 4] = values[2]
            stores.update(result)
        else:
            registers[result] = INSTRUCTIONS[name](*values)
    return steps, stores


def main(width=40, height=6):
    plain = to_jitir(blur(width))
    better = optimize(plain, "reuse-loads,default", growth=1)
    assert not jitir.lacking_forms(better)
    src, images = [pixel * pixel % 251 for pixel in range(3 * height * width)], []
    for name, kernel in (("as written", plain), ("with jitir", better)):
        images.append([-1] * len(src))
        steps, stores = run(emit(kernel), core=2, height=height, src=src, dst=images[-1])
        print(f"{name}: {steps} instructions, and the stores {dict(stores)}")
    assert images[0] == images[1]


if __name__ == "__main__":
    main()
