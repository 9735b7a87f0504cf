"""The search indexes' tables. They are written after the log, in transactions of their own."""
