"""The commands of `neotoma-server` that work on a database directly."""
