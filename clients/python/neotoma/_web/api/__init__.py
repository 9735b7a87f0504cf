"""The HTTP/JSON API. docs/web.md describes it.

`rest` has a few short routes with plain JSON. `rpc` makes a route of every unary RPC from its
descriptor, so a new RPC needs nothing here. `openapi` describes both from what makes them.
"""
