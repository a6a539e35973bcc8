"""A shell command of the user's, as the test that a reducer keeps true."""

from __future__ import annotations

import os
import re
import shlex
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from jitir.errors import EmitError
from jitir.files import to_text
from jitir.tools.fuzz.cases import Case

_KERNEL, _PASSES = "{}", "{passes}"


class CommandTest:
    """The command gets the kernel's file in place of `{}`, or else at its end, and the passes for `{passes}`."""

    def __init__(self, command: str, folder: Path, style: str, seconds: float) -> None:
        self.takes_passes = _PASSES in command
        self._command = command if _KERNEL in command else f"{command} {_KERNEL}"
        self._path, self._style, self._seconds = folder / "kernel.jir", style, seconds

    def __call__(self, case: Case) -> Case | None:
        with suppress(EmitError):
            return None if self.complaint(case) else case
        return None

    def complaint(self, case: Case) -> str | None:
        """None if the command exits 0."""
        self._path.write_text(to_text(case.program, self._style), encoding="utf-8")
        words = {_KERNEL: str(self._path), _PASSES: case.passes}
        line = re.sub("|".join(map(re.escape, words)), lambda match: shlex.quote(words[match[0]]), self._command)
        quiet = subprocess.DEVNULL
        process = subprocess.Popen(line, shell=True, stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True)
        try:
            status = process.wait(self._seconds)
        except subprocess.TimeoutExpired:
            return f"it ran for more than {self._seconds:g} s (see --hang)"
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)  # The shell's children too.
                process.wait()
        return f"it exits {status}" if status else None
