from tests.cli.conftest import cli  # noqa: F401
from tests.client.conftest import connect  # noqa: F401
from tests.erasure.conftest import agent, here, owner, sites  # noqa: F401
from tests.mcp.conftest import host, new_host, portal  # noqa: F401
