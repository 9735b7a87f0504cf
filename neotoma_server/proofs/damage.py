"""How a check says what it has found."""

from neotoma.v1.proof_service_pb2 import Damage


class Damaged(Exception):
    def __init__(
        self, message: str, *, position: int = 0, source_id: str = "", entity_id: str = ""
    ) -> None:
        super().__init__(message)
        self.damage = Damage(
            position=position, source_id=source_id, entity_id=entity_id, message=message
        )
