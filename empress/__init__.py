"""Transactional output and searchable metadata for MPI simulations."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from empress.api.care import gc as gc
    from empress.api.care import history as history
    from empress.api.care import rebuild as rebuild
    from empress.api.care import verify as verify
    from empress.api.exchange import export as export
    from empress.api.exchange import import_tags as import_tags
    from empress.api.indexing import index as index
    from empress.api.indexing import relink as relink
    from empress.api.lifecycles import TransferError as TransferError
    from empress.api.lifecycles import archive as archive
    from empress.api.lifecycles import purge as purge
    from empress.api.lifecycles import recall as recall
    from empress.api.plotting import plot_slice as plot_slice
    from empress.api.plotting import plot_statistic as plot_statistic
    from empress.api.relaying import relay as relay
    from empress.api.run import Run as Run
    from empress.api.served import serve as serve
    from empress.api.stitching import import_stitch as import_stitch
    from empress.api.store import Store as Store
    from empress.api.store import open as open
    from empress.api.transfers import correlate as correlate
    from empress.api.transfers import pull as pull
    from empress.api.writing import WritableRun as WritableRun
    from empress.api.writing import create as create
    from empress.api.writing import dedicated_servers as dedicated_servers
    from empress.client.step import Step as Step
    from empress.client.step import summarize as summarize
    from empress.client.step import tag as tag
    from empress.client.step import tag_boxes as tag_boxes
    from empress.client.step import write as write
    from empress.core.box import Box as Box
    from empress.core.errors import *  # noqa: F403
    from empress.core.table import Table as Table
    from empress.remote.messages import LinkError as LinkError
    from empress.remote.messages import RefusedError as RefusedError
    from empress.storage.purged import PurgedError as PurgedError

# Names load on first use, so that a query imports nothing of the writer, and no MPI.
_MODULES = {
    "api.care": "gc history rebuild verify",
    "api.exchange": "export import_tags",
    "api.indexing": "index relink",
    "api.lifecycles": "TransferError archive purge recall",
    "api.plotting": "plot_slice plot_statistic",
    "api.relaying": "relay",
    "api.run": "Run",
    "api.served": "serve",
    "api.stitching": "import_stitch",
    "api.store": "Store open",
    "api.transfers": "correlate pull",
    "api.writing": "WritableRun create dedicated_servers",
    "client.step": "Step summarize tag tag_boxes write",
    "core.box": "Box",
    "core.errors": (
        "AbortedError ConflictError DamagedError EmpressError FormatError NotFoundError "
        "OutcomeUnknownError QueryError RunExistsError StorageError UnwrittenError UsageError"
    ),
    "core.table": "Table",
    "remote.messages": "LinkError RefusedError",
    "storage.purged": "PurgedError",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}

__all__ = sorted(_HOMES)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'empress' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"empress.{_HOMES[name]}"), name)
    return value
