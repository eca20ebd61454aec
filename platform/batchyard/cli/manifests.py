"""Commands that take manifests."""

from typing import Annotated

import typer

from batchyard.cli.client import Client
from batchyard.cli.output import Format, print_data, warn
from batchyard.manifests.files import FILES_TYPE, files_in, read_file, write_bundle

app = typer.Typer()


@app.command()
def apply(
    files: Annotated[
        list[str],
        typer.Option("--file", "-f", help="YAML or JSON, a folder of them, or - for standard input."),
    ],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check everything and store nothing.")] = False,
) -> None:
    """Submit jobs and flows, and create or change the other kinds: all or nothing."""
    found, client = files_in(files), Client.from_environment()
    if len(found) == 1:
        content, source = found[0]
        answer = client.call(
            "POST", "apply/", content, dryRun=dry_run, source=source.encode(errors="replace")[-1000:]
        )
    else:
        answer = client.call("POST", "apply/", write_bundle(found), dryRun=dry_run, content_type=FILES_TYPE)
    for warning in answer["warnings"]:
        warn(warning)
    for each in answer["results"]:
        print(f"{each['kind'].lower()}/{each['name']} {each['action']}{' (dry run)' if dry_run else ''}")
    client.warn_unless_scheduling()


@app.command()
def validate(
    file: Annotated[str, typer.Argument(help="YAML or JSON, a folder of them, or - for standard input.")],
) -> None:
    """Check manifests without a server, and print them as JSON with their defaults filled."""
    from batchyard.manifests.kinds import admit_all, warnings_of
    from batchyard.queues.admission import plain_queue
    from batchyard.queues.scheduling import Policy
    from batchyard.queues.tree_rules import check_tree

    admitted = admit_all(read_file(file))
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
