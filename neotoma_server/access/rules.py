"""Who may begin each RPC. One that is not here stops the server from starting.

Which types and fields a call may then see or change is answered by its `Caller`.
"""

from enum import Enum, auto


class Rule(Enum):
    # Needs no token. Without one, the handler gets no caller.
    PUBLIC = auto()
    # Needs a space that lets guests do something. Every caller is taken as a guest.
    GUEST = auto()
    # As READER, or else a guest in a space that lets guests read some type.
    READER_OR_GUEST = auto()
    # Needs an active key.
    REGISTERED = auto()
    # Needs some grant in the space.
    MEMBER = auto()
    # Needs to be able to read some type.
    READER = auto()
    # Needs to be able to read every type.
    AUDITOR = auto()
    # Needs to be able to add something to the log.
    WRITER = auto()
    ADMIN = auto()
    # Needs to be an admin of every space.
    OPERATOR = auto()
    # Needs the key of an instance that is a peer of the space, and is not paused.
    PEER = auto()


_RPCS_BY_RULE = {
    Rule.PUBLIC: ["GetInfo", "Greet"],
    Rule.GUEST: ["ListGuestTypes", "Submit", "GetSubmission", "WatchSubmission", "Reply"],
    Rule.READER_OR_GUEST: [
        "GetEntity",
        "BatchGetEntities",
        "ListEntities",
        "CountEntities",
        "Watch",
    ],
    Rule.REGISTERED: ["WhoAmI", "RotateKey", "ListSpaces"],
    Rule.MEMBER: [
        "Write",
        "CheckObservations",
        "GetSchema",
        "ListSchemas",
        "ListSubscriptions",
        "DeleteSubscription",
        "GetCheckpoint",
    ],
    Rule.READER: [
        "ListEntityTypes",
        "LookUpEntities",
        "ListDuplicates",
        "Search",
        "GetObservation",
        "ListObservations",
        "DiffEntity",
        "ExplainField",
        "ListLinks",
        "Traverse",
        "ListTimeline",
        "ListMessages",
        "GetSource",
        "ListSources",
        "DownloadSource",
        "CreateSubscription",
        "GetDigest",
        "ProveObservation",
        "GetEvidence",
        "PreviewErasure",
    ],
    Rule.AUDITOR: ["Verify", "Export"],
    Rule.WRITER: ["UploadSource"],
    Rule.ADMIN: [
        "RegisterKey",
        "ListKeys",
        "SetKeyStatus",
        "UpdateGrants",
        "SetPolicy",
        "ListPolicies",
        "SetGuestLimits",
        "RevokeReadBack",
        "ListAuditEntries",
        "AddPeer",
        "UpdatePeer",
        "RemovePeer",
        "ListPeers",
        "SyncPeer",
        "ComparePeer",
        "Import",
    ],
    Rule.OPERATOR: ["CreateSpace"],
    Rule.PEER: [
        "Report",
        "Replicate",
        "Send",
        "MatchSources",
        "FetchSource",
        "SendSource",
        "ListEntityDigests",
    ],
}

RULES = {rpc: rule for rule, rpcs in _RPCS_BY_RULE.items() for rpc in rpcs}
