"""Every error that Empress raises. A message names the thing, the value and the remedy."""

import importlib
from collections.abc import Iterable
from types import ModuleType

import msgspec


class EmpressError(Exception):
    """The base of all errors that Empress raises."""


class UsageError(EmpressError, ValueError):
    """An argument is wrong, or a call came at the wrong moment. Nothing was changed."""


class QueryError(UsageError):
    """A query's text is malformed, or compares things that cannot be compared."""


class NotFoundError(EmpressError, KeyError):
    """There is no such store, run, variable, step, tag or column."""

    __str__ = EmpressError.__str__  # KeyError would show the message in quotes


class RunExistsError(EmpressError):
    """The run exists, and `resume=True` was not given."""


class ConflictError(EmpressError):
    """Ranks disagree with each other, or a transaction with what is already committed."""


class AbortedError(EmpressError):
    """The transaction was aborted everywhere, and nothing of it will ever be seen."""

    def __init__(self, message: str, ranks: tuple[int, ...] = ()) -> None:
        super().__init__(message)
        self.ranks = ranks
        """The ranks that raised or fell silent, where any did."""


class OutcomeUnknownError(EmpressError):
    """The transaction is whole or absent, but this process could not find out which."""


class UnwrittenError(EmpressError):
    """A read covers cells that nobody wrote."""


class StorageError(EmpressError):
    """The file system refused an operation."""


class DamagedError(StorageError):
    """A file of the store is missing, truncated, swapped or corrupt."""


class FormatError(EmpressError):
    """The folder is not a store, or is one that this release cannot read."""


class Failure(msgspec.Struct, frozen=True, tag=True):
    """An error as it travels to another process."""

    kind: str
    message: str

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        return cls(type(error).__name__, describe(error))

    def error(self) -> EmpressError:
        kind = globals().get(self.kind)
        ours = isinstance(kind, type) and issubclass(kind, EmpressError)
        return (kind if ours else EmpressError)(self.message)  # type: ignore[misc]


def describe(error: BaseException) -> str:
    """One error as text that can be sent and stored: ours as it is, others with their type."""
    text = str(error) if isinstance(error, EmpressError) else f"{type(error).__name__}: {error}"
    return text.removesuffix(": ").encode(errors="backslashreplace").decode()


def unknown(what: str, name: object, known: Iterable[str], place: str = "") -> NotFoundError:
    """The error for a name that does not exist, with the names that were probably meant."""
    import difflib

    names = sorted(known)
    folded = {candidate.casefold(): candidate for candidate in names}
    near = [folded[match] for match in difflib.get_close_matches(str(name).casefold(), folded)]
    if near:
        hint = f"did you mean {' or '.join(map(quoted, near))}?"
    elif names:
        hint = f"there is {', '.join(map(quoted, names[:12]))}{', ...' if names[12:] else ''}"
    else:
        hint = "there is none yet"
    return NotFoundError(f"no {what} {quoted(name)}{place and ' in ' + place}; {hint}")


def quoted(name: object) -> str:
    return f'"{name}"'


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise EmpressError(
            f"this needs {module}, which did not import ({error}); "
            f'in the Empress checkout, run: pip install ".[{extra}]"'
        ) from error
