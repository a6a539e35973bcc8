"""Mutation fuzzing of the parser. Any text must give a kernel that prints and reads back, or an error with a place."""

from __future__ import annotations

import random
import re
from contextlib import suppress

from jitir.errors import EmitError, JitirError
from jitir.files import STYLES, parse_all, to_text
from jitir.ir.compare import same
from jitir.ir.kernel import Module
from jitir.ir.verify import verify
from jitir.tools.fuzz.judge import Finding, OutOfTime, Tally, cpu_limit, crash

PARSER = "parser"
_TOKEN = re.compile(r"[0-9]+|[A-Za-z_]+|\s+|.", re.DOTALL)
_NUMBERS = ("0", "1", "3", "33", "65537", str(1 << 31), str(1 << 63), str(1 << 64), "9" * 5000, "1e999", "0x", "-1")
_STRAYS = (*'(){}[]<>,.:=@$%-?\\"\n\r\t\0', "//", "é", "٣", "²", "(nil)", "(" * 3000, "-" * 3000, "nan", "ptr", "bool")
_MOST_CHANGES = 3


def mutated_text(program: Module, rng: random.Random) -> str:
    text = to_text(program)
    with suppress(EmitError):
        text = to_text(program, rng.choice(STYLES))
    for _ in range(rng.randint(0, _MOST_CHANGES)):
        pieces = text.splitlines(keepends=True) if rng.randrange(4) == 0 else _TOKEN.findall(text)
        if pieces:
            at = rng.randrange(len(pieces))
            pieces[at] = _replacement(pieces[at], pieces, rng)
        text = "".join(pieces[: at + 1] if pieces and rng.randrange(30) == 0 else pieces)
    return text


def _replacement(piece: str, pieces: list[str], rng: random.Random) -> str:
    """Often a piece of the same class, so that the text gets past the grammar and reaches the type checks."""
    alike = [other for other in pieces if (other.isalpha(), other.isdigit()) == (piece.isalpha(), piece.isdigit())]
    odd = rng.choice(_NUMBERS if piece.isdigit() else _STRAYS)
    return rng.choice(("", piece * 2, piece + rng.choice(pieces), odd, piece + odd, *rng.choices(alike, k=4)))


def judge_text(text: str, seconds: float, tally: Tally | None = None) -> Finding | None:
    """In the tally, a text that the parser accepts counts as changed."""
    tally = tally or Tally()
    tally.given[PARSER] += 1
    try:
        with cpu_limit(seconds):
            try:
                program = parse_all(text)
            except JitirError as error:
                return None if error.loc else Finding("error", PARSER, message=f"it names no place: {error}")
            tally.changed[PARSER] += 1
            verify(program)
            if not same(program, parse_all(to_text(program))):
                return Finding("round-trip", PARSER, message="the kernel reads back as another")
    except OutOfTime:
        return Finding("hang", PARSER, message=f"it did not finish within {seconds:g} s")
    except Exception as error:
        return crash(PARSER, error)
    return None


def shrunk_text(text: str, finding: Finding, seconds: float) -> str:
    """Without the runs of lines that the finding does not need."""
    lines = text.splitlines(keepends=True)
    length = 0 if finding.kind == "hang" else len(lines)
    while length := length // 2:
        for start in reversed(range(0, len(lines), length)):
            shorter = lines[:start] + lines[start + length :]
            if judge_text("".join(shorter), seconds) == finding:
                lines = shorter
    return "".join(lines)
