"""The HTTP/JSON API. docs/http.md describes it."""
