"""Imports a data folder of the TypeScript Neotoma.

`folder` reads it, `fields` fits its values to the schemas here, `history` turns its records into
observations, and `migration` loads those and compares the outcome with what it showed.
"""
