"""The logic of every call, written once for both clients and free of network I/O.

An operation is a generator. It yields steps (see `steps`), is sent each step's result or thrown its
error, and returns the call's result. `Client` performs the steps by blocking, `AsyncClient` by
awaiting. To add a call, write its operation in the module of its topic, and name it in `calls`.
"""
