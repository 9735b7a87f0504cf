"""What a user may say about an import, whatever the file's format."""

from dataclasses import dataclass
from datetime import tzinfo


@dataclass(frozen=True, slots=True, kw_only=True)
class ImportOptions:
    type: str
    key_column: str | None = None
    source_column: str | None = None
    # For rows that name no source. Default: the file's name.
    source: str | None = None
    # A stored source for every row to cite, such as the file itself.
    source_id: str | None = None
    exact_headers: bool = False
    allow_short_rows: bool = False
    total_rows: str | None = None  # "skip" or "keep"
    decimal_mark: str | None = None  # "." or ","
    date_order: str | None = None  # "dmy" or "mdy"
    timezone: tzinfo | None = None
    list_separator: str | None = None
    dry_run: bool = False
