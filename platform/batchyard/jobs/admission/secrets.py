"""A job's `secrets`: the names of its owner's own. `jobs.access` checks that the owner has them."""

from batchyard.manifests.field import Field
from batchyard.manifests.metadata import dns_label

MAX_SECRETS = 10  # so that their variables fit in one Kubernetes Secret, which holds 1 MiB


def read_secrets(field: Field) -> list[str]:
    if len(entries := field.items()) > MAX_SECRETS:
        field.fail(f"has {len(entries):,} names; the limit is {MAX_SECRETS}")
    return list(map(secret_name, entries))


def secret_name(field: Field) -> str:
    """An error must not repeat a value that was given in the name's place."""
    if "=" in field.text():
        field.fail("takes a secret's name, and no value: make the secret with `batchyard secret set` first")
    return dns_label(field)
