"""What a user may say about the import of a table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import tzinfo


@dataclass(frozen=True, slots=True, kw_only=True)
class ImportOptions:
    type: str
    key_column: str | None = None
    source_column: str | None = None
    # The field for a column, by heading.
    mapping: Mapping[str, str] = field(default_factory=dict)
    ignored: Sequence[str] = ()
    accept_schema: bool = False

    # For rows that name no source. Default: the file's name.
    source: str | None = None
    # A stored source for every row to cite, instead of the file.
    source_id: str | None = None
    keep_file: bool = True

    format: str | None = None  # "csv", "tsv", "json", "jsonl" or "xlsx"
    encoding: str | None = None
    delimiter: str | None = None
    header_row: int | None = None
    # A workbook's sheet, or the member of a JSON object that holds the records.
    sheet: str | None = None
    exact_headers: bool = False
    allow_short_rows: bool = False
    total_rows: str | None = None  # "skip" or "keep"

    decimal_mark: str | None = None  # "." or ","
    date_order: str | None = None  # "dmy" or "mdy"
    timezone: tzinfo | None = None
    list_separator: str | None = None

    @property
    def named_columns(self) -> list[str]:
        """Those that the user says exist, which helps to find the header."""
        names = (self.key_column, self.source_column, *self.mapping, *self.ignored)
        return [name for name in names if name]
