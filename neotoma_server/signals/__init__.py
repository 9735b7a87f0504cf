"""Tells subscribers of each change once it is durable. Scope is the only filter."""
