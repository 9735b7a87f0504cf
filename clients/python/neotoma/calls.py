"""The calls that `Client` and `AsyncClient` share, one line each."""

from neotoma.binding import drained, paged, single, streamed
from neotoma.endpoint import Endpoint
from neotoma.operations import (
    access,
    archives,
    decisions,
    entities,
    erasing,
    events,
    explanations,
    following,
    graph,
    instance,
    proofs,
    queries,
    revisions,
    rotation,
    searching,
    sending,
    snapshot_exports,
    syncing,
    verifying,
    writes,
)
from neotoma.operations import history as log
from neotoma.operations import messages as message_operations
from neotoma.operations import peers as peer_operations
from neotoma.operations import policies as policy_operations
from neotoma.operations import schemas as schema_operations
from neotoma.operations import sources as source_operations
from neotoma.operations import spaces as space_operations
from neotoma.operations import subscriptions as registry


class Calls(Endpoint):
    info = single(instance.info)
    check_health = single(instance.check_health)
    trust = single(instance.trust)

    write = single(writes.write)
    store = single(writes.store)
    update = single(revisions.update)
    correct = single(revisions.correct)
    resolve = single(revisions.resolve)

    retract = single(decisions.retract)
    reinstate = single(decisions.reinstate)
    split = single(decisions.split)
    link = single(decisions.link)
    unlink = single(decisions.unlink)
    merge = single(decisions.merge)
    unmerge = single(decisions.unmerge)
    delete = single(decisions.delete)
    restore = single(decisions.restore)
    plan_erasure = drained(erasing.plan_erasure)
    erase = single(erasing.erase)

    get = single(entities.get)
    get_many = single(entities.get_many)
    list = paged(queries.list_entities)
    count = single(queries.count)
    entity_types = paged(queries.entity_types)
    search = single(searching.search)
    lookup = single(queries.lookup)
    duplicates = paged(queries.duplicates)

    observation = single(log.observation)
    history = paged(log.history)
    changes = paged(log.changes)
    diff = single(explanations.diff)
    why = single(explanations.why)

    links = paged(graph.links)
    traverse = single(graph.traverse)
    timeline = paged(graph.timeline)

    upload_source = single(source_operations.upload_source)
    download_source = drained(source_operations.download_source)
    source = single(source_operations.get_source)
    sources = paged(source_operations.list_sources)

    watch = streamed(events.watch)
    create_subscription = single(registry.create_subscription)
    subscriptions = paged(registry.list_subscriptions)
    delete_subscription = single(registry.delete_subscription)

    send = single(sending.send)
    messages = paged(message_operations.messages)
    inbox = paged(message_operations.inbox)
    watch_messages = streamed(following.watch_messages)
    watch_inbox = streamed(following.watch_inbox)

    define_schema = single(schema_operations.define_schema)
    schema = single(schema_operations.get_schema)
    schemas = single(schema_operations.list_schemas)
    field_settings = single(schema_operations.field_settings)

    token = single(access.token)
    whoami = single(access.whoami)
    register_key = single(access.register_key)
    keys = paged(access.list_keys)
    suspend_key = single(access.suspend_key)
    resume_key = single(access.resume_key)
    revoke_key = single(access.revoke_key)
    rotate_key = single(access.rotate_key)
    rotate_key_file = single(rotation.rotate_key_file)
    update_grants = single(access.update_grants)

    set_policy = single(policy_operations.set_policy)
    policies = paged(policy_operations.list_policies)
    guest_limits = single(policy_operations.guest_limits)
    set_guest_limits = single(policy_operations.set_guest_limits)
    revoke_read_back = single(policy_operations.revoke_read_back)

    add_peer = single(peer_operations.add_peer)
    change_peer = single(peer_operations.change_peer)
    pause_peer = single(peer_operations.pause_peer)
    resume_peer = single(peer_operations.resume_peer)
    remove_peer = single(peer_operations.remove_peer)
    peer = single(peer_operations.peer_status)
    peers = paged(peer_operations.list_peers)
    sync_peer = drained(syncing.sync_peer)
    compare_peer = drained(syncing.compare_peer)
    digest = single(syncing.digest)

    checkpoint = single(proofs.checkpoint)
    prove = single(proofs.prove)
    evidence = drained(proofs.evidence)
    verify = drained(verifying.verify)
    export_archive = drained(archives.export_archive)
    import_archive = single(archives.import_archive)
    export_snapshots = single(snapshot_exports.export_snapshots)

    create_space = single(space_operations.create_space)
    spaces = paged(space_operations.list_spaces)
    audit = paged(space_operations.audit)
