"""The Neotoma client."""
