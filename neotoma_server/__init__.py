"""The Neotoma server: the only program that touches the database.

`main` reads the command line, `workers` may start several processes, and in each `server` makes
the `parts` and serves the RPCs of `api`. A process holds nothing that cannot be lost, so any
number may share a database. Imports run only downwards, through the layers in pyproject.toml.
"""
