"""Commands that change users, groups and roles. `get` lists them."""

import json
import sys
from typing import Annotated, Any
from urllib.parse import quote

import typer

from batchyard_client import Client
from batchyard_client.commands.output import printable, warn
from batchyard_client.errors import NotFound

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
    created = _call("POST", "users/", username=name, email=email, admin=admin, password=secret)
    print(f"user {created['username']} created")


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
    revoked = _call("POST", f"users/{_in_path(name)}/revoke-tokens/")["revoked"]
    print(f"tokens of user {name} revoked: {revoked}")


@group_app.command("create")
def create_group(name: str) -> None:
    """Create a group. `batchyard delete group NAME` deletes one."""
    _call("POST", "groups/", name=name)
    print(f"group {name} created")


@group_app.command()
def add(group: str, users: Members) -> None:
    """Put users in a group, one after the other."""
    for user in users:
        _call("POST", f"groups/{_in_path(group)}/members/", user=user)
        print(f"user {user} is in group {group}")


@group_app.command()
def remove(group: str, users: Members) -> None:
    """Take users out of a group, one after the other."""
    for user in users:
        _call("DELETE", f"groups/{_in_path(group)}/members/{_in_path(user)}/")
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
    for warning in _call("POST", "memberships/", queue=queue, role=role, user=user, group=group)["warnings"]:
        warn(warning)
    print(f"{holder} is {role} in queue {queue}")


@role_app.command()
def revoke(queue: Queue, user: UserHolder = None, group: GroupHolder = None) -> None:
    """Take away the role that a user or a group was given in the queue."""
    holder, client = _holder(user, group), Client()
    # The server takes a blank filter for none, so the answer is checked.
    found = client.http.each("memberships/", queue=queue, user=user, group=group)
    given = next(
        (each for each in found if (each["queue"], each["user"], each["group"]) == (queue, user, group)), None
    )
    if given is None:
        raise NotFound(f"{holder} has no role of its own in queue {queue}")
    client.http.call("DELETE", f"memberships/{given['id']}/")
    print(f"{holder} is no longer {given['role']} in queue {queue}")


def _holder(user: str | None, group: str | None) -> str:
    if (user is None) == (group is None):
        raise typer.BadParameter("give either --user or --group")
    return printable(f"group {group}" if user is None else f"user {user}")


def _change_user(name: str, outcome: str, **arguments: Any) -> None:
    _call("PATCH", f"users/{_in_path(name)}/", **arguments)
    print(f"user {name} {outcome}")


def _call(method: str, path: str, **arguments: Any) -> Any:
    body = json.dumps(arguments).encode() if arguments else None
    return Client().http.call(method, path, body)


def _in_path(name: str) -> str:
    """A URL drops `.` and `..`, and would then name the group where one of its members was meant."""
    if not name.strip("."):
        raise typer.BadParameter(f"{name!r} is not a name")
    return quote(name, safe="")


def _read_password() -> str:
    """It is never an argument, which other users of the machine could read."""
    if sys.stdin.isatty():
        return str(typer.prompt("Password", hide_input=True, confirmation_prompt=True))
    return sys.stdin.readline().rstrip("\r\n")
