"""The options that say how to reach a cluster, and the function that connects with them."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from fleetpack.model.names import DEFAULT_NAMESPACE

if TYPE_CHECKING:
    from fleetpack.cluster.client import Cluster


@dataclass(frozen=True)
class Connection:
    kubeconfig: Path | None = None
    context: str | None = None
    namespace: str = DEFAULT_NAMESPACE  # where fleetpack keeps its own objects
    request_timeout: float = 30.0


def connect(connection: Connection) -> "Cluster":
    """Load the credentials and return a client. Nothing is sent yet."""
    # Commands that stay offline don't pay for importing the HTTP stack.
    from fleetpack.cluster.client import Cluster
    from fleetpack.cluster.credentials import load_credentials
    from fleetpack.cluster.transport import Transport

    transport = Transport(
        lambda: load_credentials(connection.kubeconfig, connection.context),
        connection.request_timeout,
    )
    return Cluster(transport)
