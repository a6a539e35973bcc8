"""All that is particular to oneDNN: its logs, what its text means, and the forms that its back end compiles."""

from jitir.onednn.rules import RULES, Violation, violations

__all__ = ["RULES", "Violation", "violations"]
