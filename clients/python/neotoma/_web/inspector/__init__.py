"""The inspector: pages rendered here, and a small script that keeps them up to date.

`app` routes a signed-in browser's request to a function in `entities`, `conflicts` or `activity`.
That is given a `Visit`, through which it asks the server and renders a template. An open page hears
how far the log has come, and fetches itself again when it is behind.
"""
