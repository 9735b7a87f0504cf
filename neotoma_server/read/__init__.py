"""Answers questions. Each read sees one moment of one space."""
