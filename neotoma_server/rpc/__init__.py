"""gRPC itself: how handlers are declared, and what happens around each of them.

No handler runs before its request has parsed and its caller has passed the gate, and none sees a
gRPC context or chooses a status. However a call ends, it is counted once, and an unexpected error
reaches the caller only as the ID under which it was logged.
"""
