"""Files to observations.

A tabular format's reader (`csv_table`, `json_table`, `xlsx_table`) gives a `Table` of cells, which
`rows` turns into observations by the type's schema. `mcp_memory` and `typescript` make theirs
directly. Each comes to a `Plan`, and `load` carries that out: it checks every observation, leaves
out those that the log has (`staging`), and writes the rest in batches.
"""
