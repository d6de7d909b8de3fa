"""The commands that serve a store, and copy from one that is served."""

import argparse
import sys
from typing import Any

import empress
from empress.cli import options
from empress.core.text import size_text
from empress.storage.layout import store_path


def register(commands: Any) -> None:
    parser = options.command(commands, "serve", serve)
    add_listening(parser)
    limits = parser.add_argument_group("limits")
    limits.add_argument(
        "--max-seconds", metavar="S", type=_positive, default=60, help="for one query (60)"
    )
    limits.add_argument(
        "--max-result", metavar="MIB", type=_positive, default=256, help="of one answer (256)"
    )
    limits.add_argument(
        "--max-memory", metavar="MIB", type=_positive, default=4096, help="for one query (4096)"
    )
    limits.add_argument(
        "--max-stall", metavar="S", type=_positive, default=20, help="of a silent client (20)"
    )
    limits.add_argument(
        "--max-requests", metavar="N", type=_positive, default=128, help="at one time (128)"
    )
    limits.add_argument(
        "--first-come", action="store_true", help="do not put queries ahead of bulk reads"
    )

    parser = options.command(commands, "pull", pull)
    parser.add_argument("target", metavar="TARGET", help="the store to copy into")
    parser.add_argument("--where", metavar="CONDITION", help="only the chunks that meet this")
    options.add_filters(parser)
    parser.add_argument("--connections", metavar="N", type=int, default=8, help="side by side (8)")


def add_listening(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--port", metavar="N", type=int, default=0, help="by default, any free one")
    parser.add_argument(
        "--host", metavar="H", default="127.0.0.1", help="any other than loopback needs TLS"
    )
    parser.add_argument("--certificate", metavar="F", help="for TLS, in PEM")
    parser.add_argument("--key", metavar="F", help="the certificate's private key, if it is apart")


def _positive(text: str) -> float:
    if not 0 < (number := float(text)) < 2**31:
        raise argparse.ArgumentTypeError(f"{text} is not a positive number")
    return number


def listening(arguments: argparse.Namespace, token_file: str | None, what: str) -> dict[str, Any]:
    """The keywords that put a service on its port, and tell the user where it is."""
    from empress.remote import tokens

    path = token_file or tokens.default_file("serve")

    def ready(url: str) -> None:
        print(f"{what} at {url}\nthe token is in {path}", flush=True)

    given = {name: getattr(arguments, name) for name in ("host", "port", "certificate", "key")}
    return {"token": tokens.token_from(path), "ready": ready, **given}


def serve(arguments: argparse.Namespace) -> None:
    """Let others read a store over HTTP: from Python, from these commands, and in a browser.

    It only reads, listens on loopback, and always needs the token. A token file that does not
    exist is made, readable by its owner alone.

    examples:
      empress serve out.empress --port 8765 --token-file token
      ssh -L 8765:127.0.0.1:8765 cluster      # on the laptop; then, with a copy of the token:
      empress query http://127.0.0.1:8765 "chunks where max > 900" --token-file token
    """
    from empress.remote.limits import Limits

    limits = Limits(
        query_s=arguments.max_seconds,
        result_bytes=int(arguments.max_result * 2**20),
        memory_bytes=int(arguments.max_memory * 2**20),
        stall_s=arguments.max_stall,
        requests=max(1, int(arguments.max_requests)),
        premium_first=not arguments.first_come,
    )
    empress.open(store_path(arguments.store))  # before a token is made for no store
    empress.serve(
        arguments.store,
        limits=limits,
        **listening(arguments, arguments.token_file, f"serving {arguments.store}"),
    )


def pull(arguments: argparse.Namespace) -> None:
    """Copy runs, or only a query's hits, from a served store.

    Run it again to go on after an interruption, or to fetch the steps that are new.

    examples:
      empress pull http://127.0.0.1:8765 copy.empress --run blast --token-file token
      empress pull http://127.0.0.1:8765 hot.empress --run blast --where "max > 900"
    """
    filters = options.filters(arguments)
    moved_bytes = empress.pull(
        arguments.store,
        arguments.target,
        where=arguments.where,
        connections=arguments.connections,
        progress=sys.stderr.isatty(),
        **filters,
    )
    print(f"pulled {size_text(moved_bytes)} into {arguments.target}")
