"""What the commands of every adapter share. It imports no adapter.

`neotoma._main` gathers each module's `COMMANDS`, and runs the one that was asked for with an
`Invocation`. That holds the shared options, opens the client on first use, closes it at the end,
and prints for a program or for a person as `--json` says.

    sections    how a module offers its commands
    invocation  one run of a command
    options     the arguments and options that several topics take
    output      lines and tables, with stored text made harmless
    progress    a bar on standard error
    agents      making an agent's key, for `key` and `mcp-setup`
"""
