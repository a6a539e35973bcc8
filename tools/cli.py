"""The `jitir` command. Only the module of the chosen command is loaded."""

from __future__ import annotations

import argparse
import os
import sys
import traceback
import warnings
from collections.abc import Sequence
from importlib import import_module

from jitir.errors import JitirError
from jitir.plugins import user_code
from jitir.tools.commands import BAD_INPUT, COMMANDS, CRASHED, INTERRUPTED, PIPE_CLOSED


def _parser(chosen: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="jitir", description="Rewrite GPU JIT IR under a register budget.")
    parser.set_defaults(imports=[], passes=None, option=[])
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if name == chosen:
            module = import_module(f"jitir.tools.commands.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser


def _load_user_code(args: argparse.Namespace) -> None:
    """Before any file is read, since it may use what they register. The current folder counts, as for `python -m`."""
    pipelines = args.passes if isinstance(args.passes, list) else [args.passes or ""]
    passes = [name.strip() for name in ",".join(pipelines).split(",") if ":" in name]
    if (args.imports or passes or ":" in "".join(args.option)) and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    for name in args.imports:
        user_code(name, f"cannot import {name}")
    for name in passes:
        user_code(name, f"cannot load the pass {name}")


def _show_warning(message: object, *_: object, **__: object) -> None:
    print(f"jitir: warning: {message}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    try:
        args = _parser(words[0] if words else None).parse_args(words)
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            _load_user_code(args)
            status: int = args.run(args)
        sys.stdout.flush()
        return status
    except JitirError as error:
        print(f"jitir: error: {error}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        print("jitir: interrupted", file=sys.stderr)
        return INTERRUPTED
    except MemoryError:
        print("jitir: error: out of memory", file=sys.stderr)
        return BAD_INPUT
    except OSError as error:
        if sys.__stdout__ and sys.stdout is sys.__stdout__:  # Python would try to flush it again on the way out.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.__stdout__.fileno())
        if isinstance(error, BrokenPipeError):
            return PIPE_CLOSED
        print(f"jitir: error: {error.filename or 'output'}: {error.strerror or error}", file=sys.stderr)
        return BAD_INPUT
    except Exception:  # Python's own status, 1, would say that the kernels differ.
        traceback.print_exc()
        return CRASHED
