"""The `empress` command: its arguments, and what happens when one of them fails."""

import argparse
import importlib
import io
import os
import pkgutil
import re
import sys
from collections.abc import Sequence
from typing import Any

import empress.cli
from empress.core.errors import EmpressError


class _Command(argparse.ArgumentParser):
    """Lets options stand between optional arguments, as in `tag STORE --run R NAME VALUE`."""

    _is_parsing = False

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        if self._is_parsing:  # the intermixed form makes two passes through here
            return super().parse_known_args(args, namespace)
        self._is_parsing = True
        try:
            return self.parse_known_intermixed_args(args, namespace)
        finally:
            self._is_parsing = False


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(
        prog="empress",
        description="Look into the stores that simulations write with Empress.",
        epilog="`empress COMMAND --help` says more about each command.",
    )
    root.add_argument("--version", action="version", version=f"empress {empress.__version__}")
    commands = root.add_subparsers(
        title="commands", metavar="COMMAND", dest="command", required=True, parser_class=_Command
    )
    for found in sorted(
        pkgutil.iter_modules(empress.cli.__path__), key=lambda m: m.name != "looking"
    ):
        if register := getattr(
            importlib.import_module(f"empress.cli.{found.name}"), "register", None
        ):
            register(commands)
    return root


def _joined(argv: Sequence[str]) -> list[str]:
    """`--box -8:0` as `--box=-8:0`, or argparse would take the value for an option."""
    joined: list[str] = []
    for word in argv:
        if joined and joined[-1] in ("--box", "--steps", "--time") and re.match(r"-\d", word):
            word = f"{joined.pop()}={word}"
        joined.append(word)
    return joined


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(_joined(sys.argv[1:] if argv is None else argv))
    if getattr(arguments, "token_file", None):
        os.environ["EMPRESS_TOKEN_FILE"] = arguments.token_file  # wherever a URL gets opened
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = arguments.handler(arguments)
        sys.stdout.flush()
    except EmpressError as error:
        print(f"empress: {error}", file=sys.stderr)
        return 1
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (OSError, UnicodeError) as error:
        print(f"empress: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return status or 0
