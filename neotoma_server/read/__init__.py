"""Answers questions.

Each answer is a function of a `View` and a request. A view is one transaction's picture of one
space, with the caller's grants: what may not be read looks like what does not exist.

The present comes from the derived tables, and the database does the filtering, sorting and paging.
The past is replayed from the log, entity by entity; see `past`. Every reply is bounded in count and
in bytes, and whatever does not fit is behind a page token.
"""
