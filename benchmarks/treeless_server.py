"""`neotoma-server` without its Merkle tree: the baseline for what the tree costs a write."""

from unittest.mock import patch

from neotoma_server.main import main
from neotoma_server.write import log


class _Counter:
    """Stands in for the tree's frontier. It hashes nothing, and gives nothing to store."""

    def __init__(self, size: int, _packed: bytes) -> None:
        self.size = size

    def add(self, _leaf: bytes) -> bytes:
        self.size += 1
        return b""

    def packed(self) -> bytes:
        return b""


if __name__ == "__main__":
    with patch.multiple(log, Frontier=_Counter, leaf_hash=lambda *_: b""):
        main()
