"""The Neotoma server."""
