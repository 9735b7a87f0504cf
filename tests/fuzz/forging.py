"""What a broken or hostile instance could make: odd content under signatures that hold."""

from hashlib import sha256

from neotoma.merkle import leaf_hash
from neotoma.proofs.envelopes import microseconds
from neotoma.signing import ARCHIVE_TAG, ATTESTATION_TAG, CHECKPOINT_TAG, RECEIPT_TAG, WRITE_TAG
from neotoma.v1.archive_service_pb2 import ArchivePart
from neotoma.v1.proof_pb2 import Attestation, Checkpoint, EvidencePart, LoggedWrite
from neotoma.v1.write_pb2 import Receipt, WriteHeader
from neotoma_server.core.identity import entity_id_by_key


def odd_write(origin, observation, random, mutate):
    """Its one observation, its header or its receipt has been changed."""
    part = random.choice(["body"] * 4 + ["header", "receipt"])

    def encoded(name, message):
        return mutate.encoded(message) if name == part else message.SerializeToString()

    accepted = origin.accept(observation)
    write, signed_receipt = accepted.write, accepted.receipt
    header, receipt = (
        WriteHeader.FromString(write.header),
        Receipt.FromString(signed_receipt.receipt),
    )
    if observation.HasField("facts") and not receipt.resolutions[0].entity_id:
        receipt.resolutions[0].entity_id = entity_id_by_key(observation.entity_type, "by a rule")
    write.observations[0] = encoded("body", observation)
    header.observation_hashes[0] = sha256(write.observations[0]).digest()
    write.header = encoded("header", header)
    write.signature = origin.writer.sign(WRITE_TAG + write.header)
    receipt.write_id = sha256(WRITE_TAG + write.header).digest()
    signed_receipt.receipt = encoded("receipt", receipt)
    signed_receipt.signature = origin.key.sign(RECEIPT_TAG + signed_receipt.receipt)
    return accepted


def archive_and_evidence(origin, accepted, encoded=lambda message: message.SerializeToString()):
    """The parts of each, for a log of one observation. `encoded` may change what is signed."""
    key, logged = origin.key, LoggedWrite(accepted=accepted, indexes=[0], position=1)
    root = leaf_hash(sha256(accepted.receipt.receipt).digest(), 0, microseconds(logged.recorded_at))
    said = encoded(
        Checkpoint(instance_id=origin.instance_id, space=origin.space, size=1, root_hash=root)
    )
    checkpoint = {"checkpoint": said, "signature": key.sign(CHECKPOINT_TAG + said)}
    no_sources = sha256().digest()
    end = {"sources_hash": no_sources, "signature": key.sign(ARCHIVE_TAG + no_sources + said)}
    start = {"format_version": 1, "instance_key": key.public_key, "checkpoint": checkpoint}
    hashes = {"checkpoint_hash": said, "positions_hash": (1).to_bytes(8)}
    attested = encoded(Attestation(**{name: sha256(of).digest() for name, of in hashes.items()}))
    attestation = {"attestation": attested, "signature": key.sign(ATTESTATION_TAG + attested)}
    return (
        [ArchivePart(start=start), ArchivePart(write=logged), ArchivePart(end=end)],
        [
            EvidencePart(checkpoint=checkpoint),
            EvidencePart(write={"accepted": accepted, "inclusions": [{"position": 1}]}),
            EvidencePart(attestation=attestation),
        ],
    )
