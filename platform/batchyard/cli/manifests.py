"""Commands on manifests that need no server."""

from typing import Annotated

import typer

from batchyard.manifests.files import read_files
from batchyard_client.commands.manifests import Recursive
from batchyard_client.commands.output import Format, print_data, warn
from batchyard_client.manifest_files import files_in

app = typer.Typer()


@app.command()
def validate(
    file: Annotated[str, typer.Argument(help="YAML or JSON, a folder of them, or - for standard input.")],
    recursive: Recursive = False,
) -> None:
    """Check manifests without a server, and print them as JSON with their defaults filled."""
    from batchyard.manifests.kinds import admit_all, warnings_of
    from batchyard.queues.admission import plain_queue
    from batchyard.queues.scheduling import Policy
    from batchyard.queues.tree_rules import check_tree

    admitted = admit_all(read_files(files_in([file], recursive=recursive)))
    queues = [each for each in admitted if each.kind == "Queue"]
    # A parent that the file lacks may exist on the server, so assume a queue with no quotas.
    parents = {each.manifest["spec"].get("parent") for each in queues} - {
        None,
        *(each.name for each in queues),
    }
    manifests = [*map(plain_queue, sorted(parents)), *(each.manifest for each in queues)]
    check_tree(Policy(manifests).tree, queues, total=None)
    for warning in warnings_of(admitted):
        warn(warning)
    print_data([each.manifest for each in admitted], Format.JSON)


@app.command()
def crds() -> None:
    """Print the custom resource definitions, for `kubectl apply -f -`."""
    from batchyard.manifests.crds import crds_yaml

    print(crds_yaml(), end="")
