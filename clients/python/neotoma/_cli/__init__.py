"""The `neotoma` command: an adapter over the Python client, one module for each topic.

Modules that load gRPC, protobuf or Rich are imported where they are used, so that a command waits
only for what it needs.
"""
