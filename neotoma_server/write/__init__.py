"""The one write path.

    admission -> commit [ validation -> log -> reduction -> replies ] COMMIT -> signals, search

Admission checks what needs no database: sizes, signature, grants. The committer then gathers a
space's waiting writes into one transaction, which locks that space's head. Under the lock, each
write is validated, takes the next positions, and is reduced into a `Workspace`, which holds the
entities that it touches and the rows to store. The log, the derived state, the events and the reply
commit together, so none is ever seen without the others. An ordinary group takes the lock only
within that commit; see `commit`.

Reducing a claim is one step, whatever the entity's history. What can undo earlier observations
replays the entities that it touches instead; see `replay`, `reverts` and `erasure`.

Peers' writes, archives and a rebuild enter at `log` and skip validation. Nothing from there on may
refuse: it notes an objection on the outcome, which only an origin acts on.
"""
