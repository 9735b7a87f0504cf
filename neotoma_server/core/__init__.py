"""What the log means. Nothing here has I/O, a clock, SQL or gRPC, so it reads as a specification.

State is a function of the *set* of observations, never of their order of arrival. That is what lets
peers converge by exchanging logs, and it rests on three things:

- Names are hashes. An entity's ID derives from its type and what identifies it (`identity`), so two
  instances that have never met give it the same one.
- Observations have one total order, taken from their signed bytes (`records.order_of`). Whatever
  "the latest" decides, it decides alike everywhere.
- The reducer keeps enough to take any observation at any time (`claims`, `fields`, `reducer`):
  superseded claims, removed elements, and mentions of observations that have yet to arrive.

Start with `kinds`, which says what each observation is, then `claims`.

Schemas are observations too (`schemas`), and say how each field reduces. They may change, and only
an origin checks values against them, so the reducer drops nothing that breaks one.

A revert takes observations out of the set (`reverts`), and so needs no reducer of its own.

Much of this is part of the stored format, which tests/vectors freezes.
"""
