"""Logging in, and choosing among servers."""

import os
import re
import socket
import sys
import time
import webbrowser
from contextlib import suppress
from typing import Annotated
from urllib.parse import urlsplit

import typer

from batchyard_client.client import Client
from batchyard_client.commands.output import Format, FormatOption, print_data, print_table, printable, warn
from batchyard_client.errors import ApiError, Invalid, Unauthorized
from batchyard_client.servers import LOCAL, SavedServers, Server
from batchyard_client.transport import Transport

app = typer.Typer()
server_app = typer.Typer(no_args_is_help=True, help="Choose among the servers that you have logged in to.")
app.add_typer(server_app, name="server")

Name = Annotated[str | None, typer.Argument(help="By default, the current server.")]
Queue = Annotated[str | None, typer.Option("--queue", "-q", help="The default queue of `run` there.")]
Image = Annotated[str | None, typer.Option(help="The default image of `run` there.")]
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")


@app.command()
def login(
    url: Annotated[str | None, typer.Argument(help="Its address or name. By default, the current.")] = None,
    name: Annotated[str | None, typer.Option(help="What to call it. By default, its host.")] = None,
    queue: Queue = None,
    image: Image = None,
    browser: Annotated[bool, typer.Option(help="Open the page, if this machine has a display.")] = True,
    with_token: Annotated[
        bool, typer.Option("--with-token", help="Read a token from standard input, with no browser.")
    ] = False,
) -> None:
    """Log in to a server by approving in any browser, and make it the current one."""
    server = _server_for(SavedServers(), url, name)
    if server.url.startswith("http:") and urlsplit(server.url).hostname not in _THIS_MACHINE:
        warn("this address is not https, so your token will cross the network unencrypted")
    if not (token := sys.stdin.readline().strip() if with_token else _approved_token(server.url, browser)):
        raise Invalid("standard input holds no token")
    user = Client(server.url, token).me().username
    saved = SavedServers()  # it may have changed while the user was in the browser
    saved.by_name[server.name] = _with_defaults(server._replace(token=token), queue, image)
    saved.current = server.name
    saved.save()
    print(f"You are logged in to {server.url} as {printable(user)}.")
    _warn_if_overruled()


@app.command()
def logout(name: Name = None) -> None:
    """Revoke a login's token, and forget it."""
    saved = SavedServers()
    if (name := name or os.environ.get("BATCHYARD_SERVER") or saved.current) == LOCAL:
        raise Invalid("you are not logged in; `batchyard up` has a token of its own")
    _revoke(server := saved.named(name))
    saved.by_name[name] = server._replace(token="")
    saved.save()
    print(f"You are logged out of {server.url}.")


@app.command()
def whoami(output: FormatOption = Format.TABLE) -> None:
    """Show the server, your name and your roles."""
    client = Client()
    me, server = client.me(), client.server
    if output is not Format.TABLE:
        print_data(me.raw, output)
        return
    facts = {
        "User": me.username + " (site admin)" * me.admin,
        "Server": server.url,
        "Roles": "" if me.admin else ", ".join(f"{role} in {queue}" for queue, role in me.roles.items()),
        "Expires": me.token_expires_at and f"{me.token_expires_at.astimezone():%Y-%m-%d %H:%M}",
        "Queue": server.queue,
        "Image": server.image,
    }
    print("\n".join(f"{key + ':':<9}{printable(value)}" for key, value in facts.items() if value))


@server_app.command("list")
def list_servers() -> None:
    """List the servers. The current one has a star."""
    saved = SavedServers()
    rows = (
        ("*" * (name == saved.current), name, each.url, "yes" if each.token else "no", each.queue, each.image)
        for name, each in saved.by_name.items()
    )
    print_table(("", "NAME", "ADDRESS", "LOGGED IN", "QUEUE", "IMAGE"), rows)


@server_app.command()
def use(name: Annotated[str, typer.Argument(help="`local` is `batchyard up` on this machine.")]) -> None:
    """Make a server the current one. BATCHYARD_SERVER chooses one for a single terminal."""
    saved = SavedServers()
    saved.current = name if name == LOCAL else saved.named(name).name
    saved.save()
    print(f"The current server is {name}.")
    _warn_if_overruled()


@server_app.command("set")
def set_defaults(name: Name = None, queue: Queue = None, image: Image = None) -> None:
    """Set a server's default queue or image. An empty value removes it."""
    if queue is None and image is None:
        raise typer.BadParameter("give --queue or --image")
    saved = SavedServers()
    server = saved.named(name or os.environ.get("BATCHYARD_SERVER") or saved.current)
    saved.by_name[server.name] = _with_defaults(server, queue, image)
    saved.save()
    print(f"server {server.name} changed")


@server_app.command()
def remove(name: str) -> None:
    """Log out of a server, and forget its defaults."""
    saved = SavedServers()
    if name == LOCAL:
        raise Invalid("`local` is `batchyard up` on this machine, and goes with its state folder")
    _revoke(saved.named(name))
    del saved.by_name[name]
    saved.current = LOCAL if saved.current == name else saved.current
    saved.save()
    print(f"server {name} removed")


def _server_for(saved: SavedServers, given: str | None, name: str | None) -> Server:
    if not given and saved.current not in saved.by_name:
        raise typer.BadParameter("give the server's address, such as https://yard.example.com")
    known = saved.by_name.get(given or saved.current)
    url = (
        known.url if known else (given if "://" in (given := given or "") else f"https://{given}").rstrip("/")
    )
    if not re.fullmatch(r"https?://[^\s/?#@]+(/[^\s?#]*)?", url):
        raise typer.BadParameter(f"{url} is not a server's address")
    if name == LOCAL:
        raise typer.BadParameter("`local` means `batchyard up` on this machine", param_hint="--name")
    known = known or saved.at(url)
    name = name or (known.name if known and known.name != LOCAL else urlsplit(url).netloc)
    return saved.by_name.get(name, Server(url, "", name))._replace(url=url)


def _approved_token(url: str, opens_browser: bool) -> str:
    http, machine = Transport(url), re.sub(r"[^A-Za-z0-9._-]", "-", socket.gethostname())[:64]
    begun = http.call("POST", "login/", {"machine": machine})
    page = printable(begun["verificationUrl"])
    print(
        f"Open this page in any browser, and approve the code {printable(begun['userCode'])}:\n\n    {page}\n"
    )
    sys.stdout.flush()
    # Without a display, Python would start a text browser in this very terminal.
    has_display = sys.platform != "linux" or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}
    if opens_browser and has_display and "SSH_CONNECTION" not in os.environ and page.startswith("http"):
        webbrowser.open(page)
    while not (issued := http.call("POST", "login/token/", {"deviceCode": begun["deviceCode"]})):
        time.sleep(begun["interval"])
    return str(issued["token"])


def _revoke(server: Server) -> None:
    if not server.token:
        return
    try:
        with suppress(Unauthorized):  # it has expired, or is revoked already
            Transport(server.url, server.token).call("POST", "logout/")
    except ApiError as error:
        warn(f"the token could not be revoked, so revoke it on your account page: {error}")


def _with_defaults(server: Server, queue: str | None, image: str | None) -> Server:
    return server._replace(
        queue=server.queue if queue is None else queue, image=server.image if image is None else image
    )


def _warn_if_overruled() -> None:
    for variable in ("BATCHYARD_URL", "BATCHYARD_TOKEN", "BATCHYARD_SERVER"):
        if os.environ.get(variable):
            warn(f"{variable} is set, and comes first for as long as it is")
