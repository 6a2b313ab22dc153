"""Reads and writes the report branch's CSV files, which people may open and add columns to.

Each row has an `id` and a `format`. These files are the only record of the past, so a file that
can't be read is refused rather than written anew.
"""

import csv
import io
from collections.abc import Iterable, Sequence

from fleetpack.report.document import printable
from fleetpack.support.errors import require_format
from fleetpack.support.records import DamagedRecordError

Row = dict[str, str]


def cell(text: str) -> str:
    """Return the text as a cell that no spreadsheet would run as a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def read_rows(path: str, content: bytes, newest_format: int) -> list[Row]:
    """Return the file's rows. Raises DamagedRecordError or NewerFormatError, which name `path`."""
    try:
        text = io.StringIO(content.decode("utf-8-sig"), newline="")
        headings, *lines = [line for line in csv.reader(text, strict=True) if line] or [["id"]]
    except (csv.Error, UnicodeDecodeError) as error:
        raise _damaged(path, str(error)) from error
    if "format" in headings:
        column = headings.index("format")
        formats = [int(n) for line in lines for n in line[column : column + 1] if n.isdecimal()]
        require_format(f"The report's {path}", max(formats, default=0), newest_format)
    if "id" not in headings or len(set(headings)) < len(headings):
        raise _damaged(path, "its first line must name each column once, and one of them id")
    for number, line in enumerate(lines, start=2):
        if len(line) != len(headings):
            raise _damaged(path, f"row {number} has {len(line)} cells, not {len(headings)}")
    return [dict(zip(headings, line, strict=True)) for line in lines]


def _damaged(path: str, why: str) -> DamagedRecordError:
    return DamagedRecordError(
        f"The report's {path} can't be read ({why}), and rewriting it would lose drains: "
        "repair it or restore it from the branch's history"
    )


def write_rows(own_columns: Sequence[str], rows: Sequence[Row]) -> bytes:
    """Return a file with our own columns, followed by any that somebody has added."""
    columns = list(dict.fromkeys((*own_columns, *(column for row in rows for column in row))))
    return to_csv(columns, rows).encode()


def to_csv(columns: Sequence[str], rows: Iterable[Row]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()
