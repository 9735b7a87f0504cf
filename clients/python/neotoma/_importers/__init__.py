"""`neotoma import`: files to observations.

An importer reads a private copy of its file and comes to a `Plan`: observations, each with its
place in the file. The loader carries that out. It has the server check them all, leaves out those
that the log has, and writes the rest in batches. So a bad file stores nothing, and an import can be
run again.

    commands            the command, which chooses the importer and reports the outcome
    files               the copy, and its text
    plans               what an importer hands to the loader, and the report that it gets back
    loader, backlog     checking and writing; and the checked observations, on disk
    footprint           what was written, as the command that reverts it

A table goes from a format's reader, by way of a `Table` of cells, to a plan:

    formats             which format a file is in; CSV and JSON
    workbooks, parquet, calendars     xlsx, Parquet and iCalendar
    address_books       vCard, and the usual headings of contacts
    tables              the user's options, `Table`, and how its header is found
    columns, rows       which column is which field; and what each row says
    keys                the keys of several columns, and of rows that have none
    cells, proposals    numbers and dates as people write them; and the type that a column suggests
    refusals, set_aside     the command that would work; and the file of bad rows

The other systems' records become observations directly:

    mcp_memory          the file of the MCP reference memory server
    typescript_folder, typescript_history     a data folder of the TypeScript Neotoma

Documents and conversations are compared with what is stored, and so bypass the loader:

    texts               a file or a folder of them, and the report
    conversation_files  exports, logs and transcripts, as turns

A new format of table needs a reader, a case in `formats.open_table`, and its name in `--format`.
"""
