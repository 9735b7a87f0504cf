"""Every limit that a caller can meet. docs/limits.md lists the same."""

KIB = 1024
MIB = 1024 * KIB

# Writes
MAX_WRITE_OBSERVATIONS = 1000
MAX_WRITE_BYTES = 7 * MIB // 2
MAX_HEADER_BYTES = 64 * KIB
MAX_OBSERVATION_FIELDS = 1000
MAX_SUPERSEDES = 10_000
MAX_CLOCK_LEAD_US = 10 * 60 * 1_000_000

# Values. The slack lets a text of exactly 1 MiB fit with its framing.
MAX_VALUE_BYTES = MIB + 16
MAX_VALUE_DEPTH = 24
MAX_DECIMAL_CHARACTERS = 200

# Field names, map keys, entity keys, source names, locators and idempotency keys
MAX_NAME_BYTES = 512

# Schemas
MAX_SCHEMA_FIELDS = 1000
MAX_SCHEMA_BYTES = MIB
MAX_IDENTITY_RULES = 16
MAX_IDENTITY_RULE_FIELDS = 8
MAX_PATTERN_CHARACTERS = 1000

# Reducing. Changing this changes what the log means, and so needs a new format version.
MAX_SOURCES_PER_WRITER = 64

# Replies, which must fit gRPC's default of 4 MiB
MAX_REPLY_BYTES = 4 * MIB - KIB
MAX_PAGE_BYTES = 3 * MIB
DEFAULT_PAGE_SIZE = 100
MAX_PAGE_SIZE = 1000
MAX_EVENT_FIELDS = 1000
MAX_POSSIBLE_DUPLICATES = 10

# Calls. Requests somewhat over MAX_WRITE_BYTES are let in, to be refused with a reason.
MAX_REQUEST_BYTES = 16 * MIB
MAX_TOKEN_LIFETIME_SECONDS = 3600
MAX_SCOPE_ENTRIES = 1000
MAX_WAITING_WRITES = 2000
MAX_WAITING_WRITE_BYTES = 64 * MIB
