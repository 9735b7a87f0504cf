"""The one write path.

admission  checks what needs no database: sizes, signature, grants
committer  gathers concurrent writes into one transaction
group      runs that transaction: for each write, `planning` checks it and `appending` stores it
"""
