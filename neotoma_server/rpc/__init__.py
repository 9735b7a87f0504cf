"""gRPC. Servicers only translate; the dispatcher authenticates, checks access and logs."""
