"""The logic of every call, written once for the blocking and the asyncio client.

A call is an operation: a generator that does no network I/O. It yields steps (see `steps`), is sent
each step's result or thrown its error, and returns the call's result. The two `runners` perform the
steps, one by blocking and one by awaiting.

From the bottom up:

    values, field_settings, drafts    Python values, checked and encoded for the wire
    connection                        the address, key, token and TLS of one client
    steps, consumers, runners         requests, retries, pages and streams
    entities, writes, events, ...     one topic each: its operations, and the types that they return
    offline                           checks of archives and evidence, which need no server

To add a call, write its operation in the module of its topic, name it in `neotoma._calls`, and
export its types in `neotoma/__init__.pyi`.
"""
