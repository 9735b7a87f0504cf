from tests.proofs.owners import *  # noqa: F403
