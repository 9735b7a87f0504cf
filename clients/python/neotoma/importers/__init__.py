"""Files to observations.

A format's reader (`csv_table`) gives a `Table` of text cells. `rows` turns its rows into drafts by
the type's schema, and `load` checks them all and then writes them in batches.
"""
