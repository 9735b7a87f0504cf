"""`neotoma web`: the HTTP API and the inspector, both clients of the gRPC API.

The API acts only with its caller's bearer token, and never looks at a cookie. The inspector acts
with this process's key, and only for a browser that has signed in.
"""
