"""From the numbers in another program's file to physical values, by the rules of netCDF4."""

from typing import Any

import numpy as np
from msgspec import Struct

from empress.core.columns import Array

_DEFAULT_FILLS = {  # bytes have none: all their values are needed
    "int16": -32767,
    "uint16": 65535,
    "int32": -2147483647,
    "uint32": 4294967295,
    "int64": -9223372036854775806,
    "uint64": 18446744073709551614,
    "float32": 9.969209968386869e36,
    "float64": 9.969209968386869e36,
}
_NETCDF_MARKS = ("_NCProperties", "_nc3_strict", "_Netcdf4Dimid", "_Netcdf4Coordinates")


class Decoding(Struct, frozen=True, omit_defaults=True):
    """Numbers are text, for JSON has no infinity. The packing's types set the result's."""

    unsigned: bool = False
    missing: tuple[str, ...] = ()
    default_fill: str | None = None  # what NetCDF leaves in the cells that nobody wrote
    low: str | None = None
    high: str | None = None
    scale: tuple[str, str] | None = None
    offset: tuple[str, str] | None = None

    @classmethod
    def of(cls, dataset: Any) -> "Decoding":
        """What the attributes of an h5py dataset say."""
        if dataset.dtype.kind not in "iuf":
            return cls()
        stored, attributes = np.dtype(dataset.dtype.name), dataset.attrs
        unsigned = stored.kind == "i" and text(attributes, "_Unsigned") in ("true", "True")

        def exact(name: str) -> list[str]:
            """An attribute that the dataset's type cannot hold is ignored."""
            given = numbers(attributes, name)
            with np.errstate(all="ignore"):
                typed = given.astype(stored)
            if not np.array_equal(given, typed, equal_nan=True):
                return []
            return list(map(str, typed.view(f"u{stored.itemsize}") if unsigned else typed))

        def packing(name: str) -> tuple[str, str] | None:
            given = numbers(attributes, name)
            return (given.dtype.name, str(given[0])) if len(given) == 1 else None

        fill, limits = exact("_FillValue"), exact("valid_range")
        if len(limits) != 2:
            limits = [*exact("valid_min"), ""][:1] + [*exact("valid_max"), ""][:1]
        return cls(
            unsigned,
            tuple(sorted({*fill, *exact("missing_value")} - {"nan"})),
            None if fill else _default_fill(dataset, stored, unsigned),
            limits[0] or None,
            limits[1] or None,
            packing("scale_factor"),
            packing("add_offset"),
        )

    @property
    def declares_mask(self) -> bool:
        return bool(self.missing or self.low or self.high)

    def decode(self, stored: Array) -> tuple[Array, Array | None]:
        """The physical values, and the mask if any cell is masked."""
        values = stored.astype(stored.dtype.newbyteorder("="), copy=False)
        if self.unsigned:
            values = values.view(f"u{values.itemsize}")
        mask = self._mask(values)
        scale, offset = (p and np.dtype(p[0]).type(p[1]) for p in (self.scale, self.offset))
        with np.errstate(all="ignore"):
            if self.scale and self.offset:
                is_identity = scale == 1 and offset == 0
                values = values.astype(self.scale[0]) if is_identity else values * scale + offset
            elif self.scale and scale != 1:
                values = values * scale
            elif self.offset and offset != 0:
                values = values + offset
        return np.asarray(values), mask

    def _mask(self, values: Array) -> Array | None:
        tests = [(np.equal, number) for number in (*self.missing, self.default_fill)]
        mask = None
        for test, number in (*tests, (np.less, self.low), (np.greater, self.high)):
            if number is not None and (found := test(values, values.dtype.type(number))).any():
                mask = found if mask is None else mask | found
        return mask


def _default_fill(dataset: Any, stored: np.dtype[Any], unsigned: bool) -> str | None:
    """Only NetCDF has one. In plain HDF5, 65535 is a value like any other."""
    marked = (dataset.attrs, dataset.file.attrs)
    if stored.name not in _DEFAULT_FILLS or not any(
        name in attributes for attributes in marked for name in _NETCDF_MARKS
    ):
        return None
    fill = stored.type(_DEFAULT_FILLS[stored.name])
    return str(fill.view(f"u{stored.itemsize}") if unsigned else fill)


def _attribute(attributes: Any, name: str) -> Array:
    try:
        return np.ravel(attributes[name] if name in attributes else [])  # noqa: SIM401
    except (OSError, TypeError, ValueError):  # of a type that h5py cannot read
        return np.empty(0)


def numbers(attributes: Any, name: str) -> Array:
    """An attribute's numbers; none if it is absent or holds something else."""
    found = _attribute(attributes, name)
    return found if found.dtype.kind in "iuf" else np.empty(0)


def texts(attributes: Any, name: str) -> list[str]:
    found = _attribute(attributes, name).tolist()
    return [printable(each) for each in found if isinstance(each, str | bytes)]


def text(attributes: Any, name: str) -> str | None:
    return next(iter(texts(attributes, name)), None) or None


def printable(given: str | bytes) -> str:
    decoded = given.decode(errors="backslashreplace") if isinstance(given, bytes) else given
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in decoded)
