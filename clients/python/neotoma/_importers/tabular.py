"""Plans the import of a table, in any format."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from neotoma._importers.csv_table import read_csv
from neotoma._importers.files import Copy
from neotoma._importers.json_table import read_json
from neotoma._importers.options import ImportOptions
from neotoma._importers.plan import ImportReport, Load, Plan
from neotoma._importers.rows import RowReader
from neotoma._importers.table import Table
from neotoma.client import Client
from neotoma.drafts import schema_patch
from neotoma.errors import NeotomaError, invalid

# The options that only some formats have a use for.
_FORMATS_BY_OPTION = {
    "sheet": ("xlsx", "json"),
    "delimiter": ("csv", "tsv"),
    "header_row": ("csv", "tsv", "xlsx"),
}


@contextmanager
def open_table(file: Copy, options: ImportOptions) -> Iterator[Table]:
    name = options.format or file.likely_format()
    for option, formats in _FORMATS_BY_OPTION.items():
        if getattr(options, option) is not None and name not in formats:
            problem = f"The file is read as {name}, which has no use for it."
            raise invalid(f"--{option.replace('_', '-')}", f"{problem} --format chooses another.")
    match name:
        case "xlsx":
            from neotoma._importers.xlsx_table import open_xlsx  # openpyxl is slow to load.

            with open_xlsx(file, options) as table:
                yield table
        case "json" | "jsonl":
            yield read_json(file, options, is_lines=name == "jsonl")
        case _:
            yield read_csv(file, options, "\t" if name == "tsv" else None)


def import_table(client: Client, file: Copy, options: ImportOptions, load: Load) -> ImportReport:
    cited = {}
    if options.source_id is not None:
        client.source(options.source_id)
    elif options.keep_file:
        cited, options = file.as_attachment(), replace(options, source_id=file.source_id)
    with open_table(file, options) as table:
        proposal, patches = None, []
        try:
            reader = RowReader(table, client.schema(options.type).fields, options)
        except NeotomaError as error:
            if error.reason != "SCHEMA_NOT_FOUND":
                raise
            reader = RowReader(table, {}, options)
            proposal = reader.proposed_fields()
        if proposal and options.accept_schema:
            reader = RowReader(table, proposal, options)
            patches = [schema_patch(options.type, proposal)]
        report = load(
            Plan(
                name=table.name,
                items=reader.items(),
                patches=patches,
                cited=cited,
                locate=reader.locate,
            )
        )
    report.fields, report.notes = reader.field_names, table.notes
    report.set_source(options.source_id)
    report.proposed_schema = {"fields": proposal} if proposal else None
    return report
