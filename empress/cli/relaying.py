"""`empress relay`: carry a served store's watches, so that many watchers do not load it."""

import argparse
import os
from typing import Any

from empress.cli import options, serving
from empress.core.errors import UsageError
from empress.storage import layout


def register(commands: Any) -> None:
    parser = options.command(commands, "relay", relay)
    serving.add_listening(parser)
    add = parser.add_argument
    add("--advertise", metavar="URL", help="where others reach this relay, if not at --host")
    add("--trust", metavar="F", help="certificates to trust, beside the system's")
    add("--fan-out", metavar="N", type=int, default=4, help="relays right below this one (4)")
    add = parser.add_argument_group("the goal of the whole tree").add_argument
    add("--cost", help='by default "sum(sum(children, traffic))"')
    add(
        "--constraint",
        action="append",
        default=[],
        help='such as "sum(path, latency) <= 0.1"; there may be several',
    )
    add("--source-fan-out", metavar="N", type=int, help="relays right below the source (2)")


def relay(arguments: argparse.Namespace) -> None:
    """Join the tree of relays under a served store, and serve its watches.

    STORE is the URL of `empress serve`. Watch this relay's URL as you would the server's, with the
    same token. It listens on loopback, and anywhere else only under TLS.

    examples:
      empress relay http://127.0.0.1:8765 --port 8766 --token-file token
      empress watch http://127.0.0.1:8766 "chunks where max > 900" --token-file token
    """
    from empress.api.relaying import relay
    from empress.remote import tokens

    if not layout.is_url(arguments.store):
        raise UsageError(f"a relay joins the URL of `empress serve`, and not {arguments.store}")
    path = os.environ.get("EMPRESS_TOKEN_FILE") or tokens.default_file("serve")
    tokens.read_token(path)  # it must be the source's, so none is ever made here
    relay(
        arguments.store,
        trust=arguments.trust,
        advertise=arguments.advertise,
        fan_out=arguments.fan_out,
        cost=arguments.cost,
        constraints=arguments.constraint,
        source_fan_out=arguments.source_fan_out,
        **serving.listening(arguments, path, f"relaying {arguments.store}"),
    )
