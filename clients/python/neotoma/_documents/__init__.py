"""What people and programs write, as the client's values; and the client's results, as JSON.

The server never converts a value, so whoever signs must. The command, MCP, HTTP, the importers and
the mirrors all do it here, and so agree on what a piece of input means and on what a result's keys
are.

    values      one value or time, from text or JSON, by its field's settings
    fields      the named values of a write or of a schema patch
    times       relative times and days in a zone, such as 1h and today
    grammar     the syntax of a condition
    conditions  the filters of a query, such as total>=20
    results     results as JSON for programs, and values as text for people
    advice      the call that mends what a write's reply warns of, as each interface spells it
    briefs      results for a model, which must be short

Nothing here calls a server: the adapter fetches a type's field settings and passes them in. Nor
does anything know a framework. Even `neotoma --help` imports these modules, so the client's own,
which load protobuf, are imported only by the functions that need them.
"""
