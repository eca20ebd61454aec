"""Commands that change users, groups and roles. `get` lists them."""

import sys
from typing import Annotated, Any

import typer

from batchyard_client import Client
from batchyard_client.commands.output import printable, warn

app = typer.Typer()
user_app = typer.Typer(no_args_is_help=True, help="Manage users. For site admins.")
group_app = typer.Typer(no_args_is_help=True, help="Manage groups. For site admins.")
role_app = typer.Typer(no_args_is_help=True, help="Give and take roles in a queue. For its admins.")
app.add_typer(user_app, name="user")
app.add_typer(group_app, name="group")
app.add_typer(role_app, name="role")

Email = Annotated[str | None, typer.Option(help="The user's address.")]
Members = Annotated[list[str], typer.Argument(metavar="USER...")]
Queue = Annotated[str, typer.Option("--queue", "-q", help="The role applies here and in all queues below.")]
UserHolder = Annotated[str | None, typer.Option("--user", help="The user who has the role.")]
GroupHolder = Annotated[str | None, typer.Option("--group", help="The group that has the role.")]


@user_app.command("create")
def create_user(
    name: str,
    email: Email = None,
    admin: Annotated[bool, typer.Option("--admin", help="Make the user a site admin.")] = False,
    password: Annotated[
        bool, typer.Option("--ask-password", help="Ask for a password, without which nobody can log in.")
    ] = False,
) -> None:
    """Create a user. Those who log in by single sign-on are created when they first do."""
    secret = _read_password() if password else None
    created = Client().users.create(name, email=email, admin=admin, password=secret)
    print(f"user {created.username} created")


@user_app.command("set")
def set_user(
    name: str,
    email: Email = None,
    admin: Annotated[bool | None, typer.Option("--admin/--no-admin", help="Whether a site admin.")] = None,
) -> None:
    """Change a user's address, or whether they are a site admin."""
    if email is None and admin is None:
        raise typer.BadParameter("give --email, --admin or --no-admin")
    _change_user(name, "changed", email=email, admin=admin)


@user_app.command("password")
def set_password(name: str) -> None:
    """Set a user's password. It is asked for, or read from standard input if that is no terminal."""
    _change_user(name, "has a new password", password=_read_password())


@user_app.command()
def disable(name: str) -> None:
    """End a user's sessions, revoke their tokens and keep them out. Their submitted jobs go on."""
    _change_user(name, "disabled", active=False)


@user_app.command()
def enable(name: str) -> None:
    """Let a disabled user log in again."""
    _change_user(name, "enabled", active=True)


@user_app.command()
def revoke_tokens(name: str) -> None:
    """Revoke all of a user's tokens."""
    revoked = Client().users.revoke_tokens(name)
    print(f"tokens of user {name} revoked: {revoked}")


@user_app.command()
def delete_secrets(name: str) -> None:
    """Delete all of a user's secrets, as when they have left."""
    print(f"secrets of user {name} deleted: {Client().users.delete_secrets(name)}")


@group_app.command("create")
def create_group(name: str) -> None:
    """Create a group. `batchyard delete group NAME` deletes one."""
    Client().groups.create(name)
    print(f"group {name} created")


@group_app.command()
def add(group: str, users: Members) -> None:
    """Put users in a group, one after the other."""
    groups = Client().groups
    for user in users:
        groups.add(group, user)
        print(f"user {user} is in group {group}")


@group_app.command()
def remove(group: str, users: Members) -> None:
    """Take users out of a group, one after the other."""
    groups = Client().groups
    for user in users:
        groups.remove(group, user)
        print(f"user {user} is no longer in group {group}")


@role_app.command()
def grant(
    role: Annotated[str, typer.Argument(help="viewer, submitter or admin.")],
    queue: Queue,
    user: UserHolder = None,
    group: GroupHolder = None,
) -> None:
    """Give a user or a group a role, in place of the one that it has in the queue."""
    holder = _holder(user, group)
    for warning in Client().memberships.grant(role, queue, user=user, group=group).warnings:
        warn(warning)
    print(f"{holder} is {role} in queue {queue}")


@role_app.command()
def revoke(queue: Queue, user: UserHolder = None, group: GroupHolder = None) -> None:
    """Take away the role that a user or a group was given in the queue."""
    holder = _holder(user, group)
    given = Client().memberships.revoke(queue, user=user, group=group)
    print(f"{holder} is no longer {given.role} in queue {queue}")


def _holder(user: str | None, group: str | None) -> str:
    if (user is None) == (group is None):
        raise typer.BadParameter("give either --user or --group")
    return printable(f"group {group}" if user is None else f"user {user}")


def _change_user(name: str, outcome: str, **arguments: Any) -> None:
    Client().users.change(name, **arguments)
    print(f"user {name} {outcome}")


def _read_password() -> str:
    """It is never an argument, which other users of the machine could read."""
    if sys.stdin.isatty():
        return str(typer.prompt("Password", hide_input=True, confirmation_prompt=True))
    return sys.stdin.readline().rstrip("\r\n")
