"""Consumers that copy a scope out of the server: to a folder of Markdown, or to a webhook."""
