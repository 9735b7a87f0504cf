"""What strangers may do: submit, follow what they submitted, and talk about it.

A guest's write is one observation that names no entity, so it can make a new one but never change
another's. It is counted against the guests' rate only once it is known to be allowed.

A read-back token is the whole grant to one submission and its thread. Only its hash is stored, it
is checked on every read, and all that it shows passes through `OwnSubmission`.
"""
