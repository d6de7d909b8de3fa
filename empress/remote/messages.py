"""What a client and the service say to each other. Requests are MessagePack; tables are Arrow."""

import struct
from typing import Any

from msgspec import Struct

from empress.core.errors import EmpressError, Failure, StorageError
from empress.query.cover import Cover, Wanted
from empress.query.request import Query

ARROW = "application/vnd.apache.arrow.stream"
BINARY = "application/octet-stream"
CHECKSUM = "x-empress-xxh3"
LENGTH = struct.Struct("<Q")

PIECE_BYTES = 4 * 2**20
"""The most that one bulk request moves. Larger transfers are many requests, side by side."""

MOST_BOXES = 1024  # of one request
PRIVATE_COLUMNS = {"source"}  # paths on the server

Fill = bool | int | float | tuple[float, float] | None
"""A pair is a complex number. Never an array, which could unpack to any size."""


class RefusedError(EmpressError):
    """The service refused a request: for its token, or for one of the limits."""

    def __init__(self, message: str, status: int = 413) -> None:
        super().__init__(message)
        self.status = status


class LinkError(EmpressError):
    """The service cannot be reached, or its answer did not arrive whole."""


class Pin(Struct, frozen=True, array_like=True):
    """A run as of one record. `identity` tells it from a later run of the same name."""

    run: str
    identity: str
    head: int


class Ask(Struct, frozen=True, tag=True):
    """Some `columns` and `rows` of an answer; by default all if it is short, else none."""

    pins: tuple[Pin, ...]
    query: Query
    columns: tuple[str, ...] | None = None
    rows: tuple[int, int] | None = None


class Stream(Struct, frozen=True, tag=True):
    """The cells of a search, so many `rows` at a time, after `skip` batches that have come."""

    pins: tuple[Pin, ...]
    query: Query
    rows: int
    skip: int = 0


class Explain(Struct, frozen=True, tag=True):
    pins: tuple[Pin, ...]
    query: Query


class Sql(Struct, frozen=True, tag=True):
    pins: tuple[Pin, ...]
    text: str
    params: Any
    run: str | None


class Text(Struct, frozen=True, tag=True, forbid_unknown_fields=True):
    """A query as the command line takes it, for clients that speak only JSON. SQL works too."""

    text: str
    run: str | None = None
    var: str | None = None
    box: str | None = None
    steps: str | None = None
    params: dict[str, Any] = {}
    columns: tuple[str, ...] | None = None
    rows: tuple[int, int] | None = None
    format: str = "json"


class Read(Struct, frozen=True):
    """Boxes of one run. A first box that is too large for one piece is only measured."""

    pin: Pin
    boxes: list[Wanted]
    fill: Fill = None
    only_measure: bool = False


class Piece(Struct, frozen=True, array_like=True):
    """Precedes a box's values in C order, and then its mask, if it has them."""

    cover: Cover
    has_values: bool
    has_mask: bool = False


class Manifest(Struct, frozen=True):
    """The files of a run with their sizes, in an order in which they can safely appear."""

    pin: Pin
    files: dict[str, int]


def error_of(failure: Failure, status: int = 400) -> EmpressError:
    if failure.kind == RefusedError.__name__:
        return RefusedError(failure.message, status)
    kinds = {kind.__name__: kind for kind in StorageError.__subclasses__()}
    return kinds[failure.kind](failure.message) if failure.kind in kinds else failure.error()
