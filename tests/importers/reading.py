"""Reads a file as an import would, without a server."""

import io

from neotoma._client.values import from_values
from neotoma._importers.files import copied
from neotoma._importers.formats import open_table
from neotoma._importers.rows import RowReader
from neotoma._importers.tables import ImportOptions

FIELDS = {"price": {"type": "decimal"}, "due_date": {"type": "date"}}


def read(content, fields=FIELDS, name="file", **options):
    """Each row's values, or its faults as one text."""

    def rows(reader):
        return [
            "; ".join(map(str, row)) if isinstance(row, list) else from_values(row.facts.fields)
            for _, row in reader.items()
        ]

    return _with_reader(rows, content, fields, name, options)


def proposed(content, **options):
    proposal = _with_reader(RowReader.proposed_fields, content, {}, "file", options)
    return {name: settings.get("type") for name, settings in proposal.items()}


def _with_reader(use, content, fields, name, options):
    data = content.encode() if isinstance(content, str) else content
    options = ImportOptions(type="thing", **options)
    with copied(io.BytesIO(data), name) as file, open_table(file, options) as table:
        return use(RowReader(table, fields, options))
