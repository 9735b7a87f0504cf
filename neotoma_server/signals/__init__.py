"""Tells watchers what has changed, in the order of the log, with no gap and no repeat.

Events are committed with their write, so the log is the only queue and a cursor is all that a
consumer needs to resume, on any server. Whatever is in memory only saves reads: a lost
announcement or a full buffer costs time, never an event, and no consumer can hold up a write.

A cursor carries the log's chain. One from a history that a restore has taken back is refused,
never silently continued.
"""
