"""OAuth 2.1 for `neotoma mcp --listen`, which is its own authorization server.

The SDK's handlers speak the protocol, and `routes` mounts them. A host says who it is (`clients`)
and sends the owner's browser to the `page`. There the owner proves who they are, and chooses a name
and grants. That makes a key in the data folder (`approvals`), with which this process signs the
host's calls. The host never holds the key, only `tokens` that name it.

Anybody may register or ask, so neither stores anything: a client's ID and a request for approval
carry their own content, under this server's seal (`seals`). Only the owner's approval takes room.
"""
