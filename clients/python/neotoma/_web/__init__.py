"""`neotoma web`: the HTTP API and the inspector, both clients of the gRPC API.

`server` passes each request through the guard in `http`, and then to `api` or `inspector`. Both
reach the server through the one connection in `gateway`, under different identities. The API acts
only with its caller's bearer token, and never looks at a cookie. The inspector acts with this
process's key, and only for a browser that has signed in.
"""
