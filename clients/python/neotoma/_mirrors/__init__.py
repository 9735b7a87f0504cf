"""Consumers that copy a scope out of the server: to a folder of Markdown, or to a webhook.

The server delivers nothing and keeps no queue, so a mirror is an ordinary watch with a cursor file.
It saves its cursor only once the copy is safe. After a crash it may repeat an event, but never
misses one.

    batches  the watch that both kinds follow
    folder   which pages an event makes stale
    pages    an entity's page, and the files that hold them
    webhook  signing and posting one event
"""
