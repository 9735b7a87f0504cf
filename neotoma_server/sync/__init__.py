"""Peers. Each direction of a link is a sender's log going, batch by batch, to a receiver.

Writes travel as they were signed, and each side reduces them for itself. State does not depend on
the order of arrival, so peers that hold the same observations agree. Each side applies its own
grant: the sender to what it shows, and the receiver to what it takes.

The receiver alone keeps the cursor, and commits it with the batch. It ignores a batch that does
not answer that cursor, so any message may be lost or repeated. `cursors` says how a restore or a
changed grant is noticed. The content of sources follows the writes that cite it.

One side dials, and runs both directions on that connection once the other has proved its key. The
other only answers, in `api.replication`.
"""
