"""`neotoma mcp`: the Model Context Protocol, as a client of the gRPC API.

Every call is made with the key of the host that asked, so the server's grants decide it, and
provenance names that host. A request comes in by one of the `transports`, and `service` hands it
to `resources` or to a tool. A tool is a function in `queries`, `writes` or `signals`, which `tools`
describes to the model and calls. To add one, write it and list it in `service.TOOLS`. Values and
replies are converted by `neotoma._documents`.

The SDK is slow to import, so `hosts` and `local_server`, which `mcp-setup` uses, do without it.
"""
