"""Peers. Each direction of a link is a sender's log going, batch by batch, to a receiver.

cursors      where a receiver stands, and how restores and changed grants are noticed
sending      the next batch for a peer; `audience` decides what it may see
receiving    checks a batch, and commits it with its cursor
sources      the content of what was cited, which follows the writes
answering    the side that is dialled
dialling     a connection on which the peer has proved its key; `link` runs both directions on it
supervisor   keeps each link running in exactly one server process
"""
