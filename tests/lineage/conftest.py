from tests.erasure.conftest import agent, cli, here, owner, sites  # noqa: F401
