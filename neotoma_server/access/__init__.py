"""Who is calling, and what they may do. Everything is denied until granted."""
