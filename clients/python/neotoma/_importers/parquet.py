"""Reads a Parquet file, a batch at a time, as the records that its JSON export would have."""

import base64
import math
from datetime import date, time
from decimal import Decimal
from typing import Any

from neotoma._importers.files import Copy, bad_file
from neotoma._importers.tables import Records, Table, table_of_records
from neotoma._protocol.errors import excerpt

_BATCH_ROWS = 1000


def read_parquet(file: Copy) -> Table:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        advice = "Install the extra: pip install 'neotoma[parquet]'."
        raise bad_file(f"This is a Parquet file. {advice}") from None
    encoded: set[str] = set()

    def records() -> Records:
        number = 0
        try:
            reader = pyarrow.parquet.ParquetFile(file.open())
            if len(set(names := reader.schema_arrow.names)) < len(names):
                raise bad_file("Two of the Parquet file's columns have one name.")
            for batch in reader.iter_batches(_BATCH_ROWS, use_threads=False):
                for row in zip(*map(_values, batch.columns), strict=True):
                    number += 1
                    cells = dict(zip(names, row, strict=True))
                    encoded.update(name for name in names if isinstance(cells[name], bytes))
                    plain = {name: _plain(value) for name, value in cells.items()}
                    # A null is this format's empty cell, and clears nothing.
                    yield number, {name: v for name, v in plain.items() if v is not None}
        except (pyarrow.ArrowException, OSError, ValueError, KeyError, OverflowError) as error:
            problem = f"The Parquet file cannot be read from row {number + 1} on"
            raise bad_file(f"{problem}: {excerpt(str(error), 200)}.") from None

    table = table_of_records(file.name, records, "row", [])
    table.notes.extend(
        f"Column {excerpt(name)}: stored bytes as base64." for name in sorted(encoded)
    )
    return table


def _values(column: Any) -> list[Any]:
    import pyarrow

    if pyarrow.types.is_float32(column.type):  # Widened, its 1.6 would be 1.600000023841858.
        column = column.cast(pyarrow.string()).cast(pyarrow.float64())
    elif pyarrow.types.is_timestamp(column.type):  # Times are stored to the microsecond.
        column = column.cast(pyarrow.timestamp("us", column.type.tz), safe=False)
    values: list[Any] = column.to_pylist(maps_as_pydicts="strict")
    return values


def _plain(value: Any) -> Any:
    match value:
        case None | str() | int() | Decimal():
            return value
        case float() if math.isnan(value):  # It stands for a missing value in pandas.
            return None
        case float():
            return Decimal(repr(value)) if math.isfinite(value) else str(value)
        case list():
            return list(map(_plain, value))
        case dict():
            return {str(key): _plain(entry) for key, entry in value.items()}
        case bytes():
            return base64.b64encode(value).decode()
        case date() | time():
            return value.isoformat()
    return str(value)
