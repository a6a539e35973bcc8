"""Tables and figures, as the reports show them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from html import escape

import attrs

Cell = str | float | None


class Markup(str):
    """A cell that is HTML already."""


def figure(value: float) -> str:
    """Estimates are fractional, but only a small one needs its decimals."""
    return f"{value:.0f}" if 10 <= abs(value) < 1e15 else f"{value:.2g}"


def change(amount: float) -> str:
    """With its sign. Sums of estimates can differ by a trace, which is no change."""
    return f"{'-' if amount < 0 else '+'}{figure(abs(amount))}" if round(amount, 6) else "0"


def percent(part: float, whole: float) -> str:
    return f"{part / whole if whole else 0:.0%}"


def cut(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."


def aligned(figures: Mapping[str, str]) -> str:
    width = max(map(len, figures))
    return "\n".join(f"  {name:{width}}  {text}" for name, text in figures.items())


def _shown(cell: Cell) -> str:
    return "" if cell is None else cell if isinstance(cell, str) else figure(cell)


@attrs.frozen
class Table:
    """A heading that starts with `>` aligns its column to the right."""

    headings: Sequence[str]
    rows: Sequence[Sequence[Cell]]

    def _cells(self) -> list[list[tuple[str, bool]]]:
        """The headings and then each row, as texts and whether they align to the right."""
        rights = [heading.startswith(">") for heading in self.headings]
        headings = [heading.removeprefix(">") for heading in self.headings]
        return [list(zip(map(_shown, row), rights)) for row in (headings, *self.rows)]

    def text(self, indent: str = "  ") -> str:
        rows = self._cells()
        widths = [max(len(text) for text, _ in column) for column in zip(*rows)]
        lines = []
        for row in rows:
            padded = (text.rjust(width) if right else text.ljust(width) for (text, right), width in zip(row, widths))
            lines.append(indent + "  ".join(padded).rstrip())
        return "\n".join(lines)

    def html(self) -> str:
        lines = []
        for number, row in enumerate(self._cells()):
            tag = "td" if number else "th"
            texts = ((text if isinstance(text, Markup) else escape(text), right) for text, right in row)
            cells = (f'<{tag} class="{"right" if right else "left"}">{text}</{tag}>' for text, right in texts)
            lines.append(f"<tr>{''.join(cells)}</tr>\n")
        return f"<table>{''.join(lines)}</table>"
