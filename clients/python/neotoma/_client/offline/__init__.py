"""Checks of what an instance has signed. None of them needs a server, or trusts one.

Trust starts at the instance's public key, which vouches for a checkpoint: the root of the Merkle
tree over a log. An archive holds every write, so its check grows the tree again and compares roots.
Evidence holds a few writes, each with its path to the root. Both come in `part_files`, and are
checked a part at a time. Whatever is not as it was signed raises `Unsound`.
"""
