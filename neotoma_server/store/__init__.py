"""Tables and queries. What differs by engine lives in postgres.py and sqlite.py."""
