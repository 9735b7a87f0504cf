"""Who is calling, and what they may do. Everything is denied until granted.

A caller signs its own short-lived token, so the server holds only public keys. The gate turns a
token into a `Caller` for one space, and checks the RPC's rule. From there on the `Caller` answers
for each type and field.

Keys, grants, policies and peers are local settings: they are not entities and never replicate.
Changes to them take one lock and go into the audit trail. Each is in force on the server that made
it before the call returns, and on the others within a poll, where it also ends any open stream
that it no longer allows.
"""
