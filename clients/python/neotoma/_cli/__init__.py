"""The commands that are calls of the Python client, one module for each topic.

A command is a function. It takes an `Invocation`, which gives it the client and prints its result,
and then its own options, which Typer reads from the annotations. Its docstring is its help. To add
one, write it in its topic's module and name it in `COMMANDS` at that module's foot. Only a new
module has to be listed in `neotoma._main`.

Text becomes values, and results become JSON, in `neotoma._documents`. What is left here is the
options, and the wording for people.

Every module here is imported at each start. So whatever loads gRPC, protobuf or Rich is imported
where it is used, and a command waits only for what it needs.
"""
