"""A kernel with the passes to run on it, and the file that stores one.

The file is jitir's text under a head of comments, so every command reads it as a kernel.
"""

from __future__ import annotations

import argparse
import json
import re
import shlex
from collections.abc import Iterable, Sequence
from typing import Any

import attrs

from jitir.errors import Location, ParseError, UsageError
from jitir.files import read_lines, to_text
from jitir.interp.samples import Sample
from jitir.ir.kernel import Kernel, Module
from jitir.ir.walk import statements
from jitir.passes import PASSES, Context, Pass, as_pipeline
from jitir.passes.apply_rules import RuleSet
from jitir.passes.registry import PassLike, listed, require_options
from jitir.plugins import user_code
from jitir.rules.rule import Rule
from jitir.tools.fuzz.coverage import UserCode

CASE_VERSION = 1
_FIRST_LINE = re.compile(r"//\s*jitir case ([0-9]{1,9})")
_FIELD = re.compile(r"//\s*(passes|options|seed|inputs):(.*)")
_FIELD_TYPES = {"passes": list, "options": dict, "seed": int, "inputs": dict}


@attrs.frozen
class Step:
    spelling: str  # As `--passes` takes it.
    run: Pass
    code: UserCode = attrs.field(factory=lambda: UserCode(None), eq=False)

    @property
    def rules(self) -> tuple[Rule, ...]:
        return self.run.rules if isinstance(self.run, RuleSet) else ()


def steps_of(given: str | Iterable[PassLike]) -> tuple[Step, ...]:
    return tuple(
        Step(item if isinstance(item, str) and ":" in item else each.name, each, _code_of(item))
        for item in listed(given)
        for each in as_pipeline([item])
    )


def _code_of(item: PassLike) -> UserCode:
    found = user_code(item, f"cannot load the pass {item}") if isinstance(item, str) and ":" in item else item
    return UserCode(found.rewrite if isinstance(found, Pass) else found)


@attrs.frozen
class Case:
    program: Module
    steps: tuple[Step, ...]
    options: dict[str, str] = attrs.Factory(dict)
    seed: int = 0  # Picks the inputs on which behaviour is compared.
    inputs: Sample | None = None  # Inputs that showed a difference, which are tried first.

    @property
    def passes(self) -> str:
        return ",".join(step.spelling for step in self.steps) or "none"

    def with_options(self, options: dict[str, str]) -> Case:
        return attrs.evolve(self, options=self.options | checked_options(self.steps, options))

    @property
    def size(self) -> int:
        return sum(1 for kernel in kernels_of(self.program) for _ in statements(kernel))


def kernels_of(program: Module) -> list[Kernel]:
    return [*program.kernels, *filter(None, [program.host])]


def checked_options(steps: Sequence[Step], options: dict[str, str]) -> dict[str, str]:
    """Raises `UsageError` for an option that no pass takes, or a value that one refuses: neither is a finding."""
    require_options([step.run for step in steps], options)
    for step in steps:
        try:
            if step.run.own_options(options):
                step.run(Kernel("empty", (), ()), Context(dict(options)))
        except UsageError:
            raise
        except Exception:  # A fault of the pass, which the judge will report.
            continue
    return options


def replay_command(path: str, case: Case, args: argparse.Namespace, hangs: bool) -> str:
    options = [("--replay", path), ("--passes", case.passes), ("--hang", hangs and f"{args.hang:g}")]
    options += [("--compare", args.compare), ("--inputs", args.inputs), *(("--import", name) for name in args.imports)]
    return shlex.join(["jitir", "fuzz", *(str(word) for option in options if option[1] for word in option)])


def case_text(case: Case, notes: Iterable[str]) -> str:
    fields = {"passes": [step.spelling for step in case.steps], "options": case.options, "seed": case.seed}
    lines = [f"jitir case {CASE_VERSION}"]
    lines += [f"{key}: {json.dumps(value)}" for key, value in (fields | {"inputs": case.inputs or {}}).items()]
    lines += ["", *(line for note in notes for line in note.splitlines())]
    return "".join(f"// {line}".rstrip() + "\n" for line in lines) + to_text(case.program)


def read_case(path: str, program: Module, passes: str | None) -> Case | None:
    """The case in a file that holds `program`, or None if it is a plain kernel. `passes` replaces its list."""
    lines = [(number, line.strip()) for number, line in read_lines(path) if line.strip()]
    if not (first := _FIRST_LINE.fullmatch(lines[0][1])):
        return None
    if int(first[1]) != CASE_VERSION:
        cause = f"this is a case of version {first[1]}, but this jitir reads version {CASE_VERSION}"
        raise ParseError(cause, Location(path, lines[0][0]))
    fields: dict[str, Any] = {key: type_() for key, type_ in _FIELD_TYPES.items()}
    for number, line in lines[1:]:
        if not (match := _FIELD.fullmatch(line)):
            break
        fields[match[1]] = _field(match[1], match[2], Location(path, number))
    # Loading a pass runs its module, and a file is no authority for that.
    if passes is None and not PASSES.keys() >= set(fields["passes"]):
        listed = shlex.quote(",".join(fields["passes"]))
        raise UsageError(
            f"it names passes that are not jitir's own; to run them, add --passes {listed}", Location(path, 0)
        )
    steps = steps_of(fields["passes"] if passes is None else passes)
    taken = {key: value for key, value in fields["options"].items() if any(step.run.takes(key) for step in steps)}
    return Case(program, steps, {}, fields["seed"], fields["inputs"] or None).with_options(taken)


def _field(key: str, text: str, loc: Location) -> Any:
    wanted = _FIELD_TYPES[key]
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, wanted):
        raise ParseError(f"{key} must be a JSON {'object' if wanted is dict else wanted.__name__}", loc)
    texts = value.values() if isinstance(value, dict) and key == "options" else value if isinstance(value, list) else ()
    if not all(isinstance(item, str) for item in texts):
        raise ParseError(f"{key} must hold strings", loc)
    return value
