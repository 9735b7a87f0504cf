"""The HTTP/JSON API. docs/web.md describes it."""
