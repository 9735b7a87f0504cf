"""What lets a user check the server, and take their data from it.

checkpoints   signed tree heads, and proofs against them
evidence      the proofs for one entity or field
exporting     the log and the sources, as an archive
verifying     `log_checks` and `state_checks` over one moment of a space
"""
