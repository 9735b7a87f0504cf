"""The rules, as pure functions: no I/O, clock, SQL or gRPC."""
