"""Rate limits, as token buckets that hold a minute's worth."""

import ipaddress
import time
from urllib.parse import unquote

_MAX_BUCKETS = 50_000


class Allowances:
    def __init__(self) -> None:
        # What each has used, and when. The least recently used comes first.
        self._used: dict[tuple[str, ...], tuple[float, float]] = {}

    def take(self, bucket: tuple[str, ...], per_minute: int) -> bool:
        now = time.monotonic()
        used, then = self._used.pop(bucket, (0.0, now))
        used = max(0.0, min(used, per_minute) - (now - then) * per_minute / 60)
        is_allowed = used + 1 <= per_minute
        self._used[bucket] = used + is_allowed, now
        if len(self._used) > _MAX_BUCKETS:
            del self._used[next(iter(self._used))]
        return is_allowed


def network_of(peer: str) -> str:
    """From gRPC's "ipv4:HOST:PORT". One IPv6 customer has a whole /64 to choose from."""
    host = unquote(peer).partition(":")[2].rpartition(":")[0].strip("[]")
    try:
        address = ipaddress.IPv6Address(host)
    except ValueError:
        return host
    return str(address.ipv4_mapped or address.packed[:8].hex())
