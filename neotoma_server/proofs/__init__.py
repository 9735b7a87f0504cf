"""What lets a user check the server, and take their data from it.

Every observation is a leaf of its space's Merkle tree, and a checkpoint is the instance's signature
on a root. Proofs, evidence and archives each lead back to one checkpoint and carry the exact signed
bytes, so they can be checked without the server.

Verification is the server's check of itself, over one moment of a space. It relies on nothing that
it has not checked: first the log, then the sources, and then the state that a replay of the log
gives. It reports the first damage that it finds, and changes nothing.
"""
