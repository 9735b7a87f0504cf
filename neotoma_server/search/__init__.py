"""Search: indexes that follow the committed log in the background, and queries on them.

A write does no indexing. It only notes that its space is due, and the indexer later takes each
index along the log in short steps, any of which may be repeated or lost. A search waits a bounded
time for the indexes to reach the head, and says how far they had come. Only an erasure changes
them at once, in its own transaction.

There is always the keyword index and, given a model, a vector index too. Both are divided by
entity type, so what a caller may not read affects neither their hits nor their scores. Where a
schema declares a sequence, `sequences` lets an entity's neighbours and speaker count too.
"""
