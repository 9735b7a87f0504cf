"""Search: indexes that follow the committed log in the background, and queries on them."""
