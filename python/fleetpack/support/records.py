"""The values that fleetpack prints and stores, and the one way to read them back."""

from typing import TypeVar

import msgspec

from fleetpack.support.errors import FleetpackError, require_format

R = TypeVar("R")


class DamagedRecordError(FleetpackError):
    pass


class _Stamp(msgspec.Struct):
    format: int = 1


class Record(msgspec.Struct, rename="camel", frozen=True):
    """A value that is printed or stored. Its JSON has camelCase keys and every field.

    Released fields keep their names and meanings. A new field needs a default.
    """


def read_versioned(what: str, data: bytes | str, record: type[R], newest: int) -> R:
    """Decode a stored record. Raises NewerFormatError or DamagedRecordError, naming `what`.

    The format is read first, since a later release's record need not fit `record` at all.
    """
    try:
        require_format(what, msgspec.json.decode(data, type=_Stamp).format, newest)
        return msgspec.json.decode(data, type=record)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise DamagedRecordError(f"{what} is damaged ({error})") from error
