"""Signs a story's writes, and says what records they come to."""

from neotoma.identity import observation_id_of
from neotoma.signing import sign_write
from neotoma.v1.write_pb2 import TIER_SIGNED, Writer
from neotoma_server.core.identity import entity_id_by_key, write_id_of
from neotoma_server.core.records import Record, WriteContext


def signed_with_records(story, observations, name, key, instance_id):
    """The records have the positions that they would take at the end of the story."""
    signed = sign_write(
        key, observations, instance_id=instance_id, space="default", written_at_us=story.now_us
    )
    writer = Writer(name=name, public_key=key.public_key, tier=TIER_SIGNED, origin=instance_id)
    write = WriteContext(
        write_id_of(signed.header), story.now_us, story.now_us, writer, story.now_us
    )
    records = []
    for index, observation in enumerate(observations):
        entity_id = observation.entity_id
        if observation.key:
            entity_id = entity_id_by_key(observation.entity_type, observation.key)
        position = len(story.records) + 1 + index
        observation_id = observation_id_of(write.write_id, index, entity_id)
        to_id = observation.link.to_entity_id or observation.unlink.to_entity_id
        records.append(
            Record(position, observation_id, entity_id, observation, write, index, to_id)
        )
    return signed, records
