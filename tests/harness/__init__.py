"""Real servers and a real Postgres on loopback, for the tests and the benchmarks."""
