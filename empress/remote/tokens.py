"""Tokens: where they come from, and where they may be sent."""

import ipaddress
import logging
import os
import secrets

from empress.core.errors import UsageError
from empress.storage import disk


def default_file(name: str) -> str:
    """In the user's own folder for state, for the store may be read-only or shared."""
    folder = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return os.path.join(folder, "empress", f"{name}.token")


def token_from(path: str) -> str:
    """The token in a file, which is made, for its owner's eyes only, if it does not exist."""
    with disk.failing_to("use the token file", path):
        try:
            os.makedirs(os.path.dirname(os.path.abspath(path)), 0o700, exist_ok=True)
            with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
                print(secrets.token_urlsafe(32), file=file)
        except FileExistsError:
            if os.stat(path).st_mode & 0o077:
                logging.getLogger("empress").warning("others can read %s; chmod 600 it", path)
    return read_token(path)


def read_token(path: str) -> str:
    with (
        disk.failing_to("read the token file", path),
        open(path, encoding="utf-8-sig", errors="replace") as file,
    ):
        return checked(file.read(4096), f"the token in {path}")


def checked(token: object, what: str = "the token") -> str:
    """No message ever shows a token."""
    text = token.strip() if isinstance(token, str) else ""
    if not text or not text.isascii() or not text.isprintable():
        raise UsageError(f"{what} must be one line of printable ASCII text")
    return text


def of_client(token: object) -> str:
    if token is not None:
        return checked(token)
    if path := os.environ.get("EMPRESS_TOKEN_FILE"):
        return read_token(path)
    raise UsageError(
        "a served store needs its token: pass token=..., "
        "or set EMPRESS_TOKEN_FILE to a copy of the server's token file"
    )


def is_loopback(host: str) -> bool:
    """Anywhere else, a token travels only under TLS."""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
