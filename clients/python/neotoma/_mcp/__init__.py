"""`neotoma mcp`: the Model Context Protocol, as a client of the gRPC API.

Every call is made with the key of the host that asked, so the server's grants decide it, and
provenance names that host. The SDK is slow to import, so `credentials`, `hosts` and
`local_server`, which `mcp-setup` uses, do without it.
"""
