"""What both ends of a connection must agree on: all that the server may import, with `v1`.

Keys, the bytes that are signed, IDs and Merkle proofs follow docs/wire.md, and test vectors hold
every client to them. Errors, limits and channel options are here because the server is a client
of its peers. Nothing here imports the rest of the library.
"""
