"""The `batchyard` program of a full installation: the client's commands and the server's."""

from batchyard.core.environment import SettingError
from batchyard_client.commands.main import make_app, run_app

# The client lists the same names in `SERVER_COMMANDS`, to say how to get them.
COMMANDS = {
    "batchyard.cli.server": ["up", "serve", "manage"],
    "batchyard.cli.doctor": ["doctor"],
    "batchyard.cli.manifests": ["validate", "crds"],
    "batchyard.cli.simulate": ["simulate", "replay"],
}
app = make_app(COMMANDS)


def main() -> None:
    run_app(app, SettingError)
