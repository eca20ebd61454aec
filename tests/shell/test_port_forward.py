import random
import shlex
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from batchyard_client.errors import Conflict, Invalid
from tests.support.server import clean_environment
from tests.support.waiting import eventually

ECHO = """
import shutil, socketserver
class Echo(socketserver.StreamRequestHandler):
    def handle(self):
        while data := self.rfile.read1():
            self.wfile.write(data)
socketserver.ThreadingTCPServer.request_queue_size = 100
server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Echo)
print(server.server_address[1], flush=True)
server.serve_forever()
"""


def start_echo(yard):
    """Returns the job's id and its port."""
    if yard.is_local:
        script = f"{shlex.join([sys.executable, '-S', '-c', ECHO])} & wait"
    else:
        script = "trap exit TERM; nc -ll -p 8000 -e cat & "
        script += "until netstat -ltn | grep -q 8000; do :; done; echo 8000; wait"
    job_id = yard.start(script)
    return job_id, int(yard.team.submitter.prints(job_id, "\n"))


def connect(port):
    return socket.create_connection(("127.0.0.1", port), timeout=60)


def echoed(connection, data):
    connection.sendall(data)
    return connection.makefile("rb").read(len(data))


def test_many_connections_pass_at_once_until_the_pod_stops(yard):
    job_id, port = start_echo(yard)
    errors = []
    with yard.shell.port_forward("job", port, on_error=errors.append) as forward:
        connections = [connect(forward.port) for _ in range(20)]
        texts = [random.Random(number).randbytes(50_000) for number in range(20)]
        with ThreadPoolExecutor(20 if yard.is_local else 2) as threads:  # busybox's nc has a short backlog
            assert list(threads.map(echoed, connections, texts)) == texts
        connections[0].sendall(b"last words")
        connections[0].shutdown(socket.SHUT_WR)
        assert connections[0].makefile("rb").read() == b"last words"
        assert errors == []

        with (
            yard.shell.port_forward("job", 1, on_error=errors.append) as other,
            connect(other.port) as refused,
        ):
            assert refused.recv(1) == b""
        assert "port 1" in str(errors[0])
        with pytest.raises(
            Invalid, match=f"port {forward.port} of 127.0.0.1 cannot be used: Address already"
        ):
            yard.shell.port_forward("job", port, forward.port)

        yard.team.submitter.cancel(job_id)
        with pytest.raises(Conflict, match="pod worker-0 of job job has stopped"):
            forward.ended.result(60)
    for each in connections:
        with each, suppress(ConnectionResetError):
            assert each.recv(1) == b""
    entries = yard.team.lead.get("audit/?action=port-forward")["results"]
    assert [each["after"]["port"] for each in entries] == [1, port]


def test_a_local_forward_reaches_only_the_pods_own_listeners(local):
    _, port = start_echo(local)
    local.start(name="other")
    errors = []
    with socket.create_server(("127.0.0.1", 0)) as servers:
        ports = [port, servers.getsockname()[1]]
        for each in ports:
            forward = local.shell.port_forward("other", each, on_error=errors.append)
            with forward, connect(forward.port) as connection:
                assert connection.recv(1) == b""
    assert list(map(str, errors)) == [f"no process of the pod listens on port {each}" for each in ports]

    local.shell.exec("other", ["sh", "-c", '"$@" >port 2>&1 &', "-", sys.executable, "-S", "-c", ECHO])
    port = int(
        eventually(lambda: local.shell.exec("other", ["cat", "port"]).stdout, lambda text: b"\n" in text)
    )
    with local.shell.port_forward("other", port) as forward, connect(forward.port) as connection:
        assert echoed(connection, b"from a shell") == b"from a shell"


def test_the_command_outlasts_a_restart_of_the_server_but_not_its_token(local):
    _, port = start_echo(local)
    assert [local.cli(f"port-forward job {each}").exit_code for each in ("0", "1:70000", "a:b")] == [2, 2, 2]
    assert "may enter it" in local.cli(f"port-forward job :{port}", by=local.team.viewer)
    with subprocess.Popen(
        [sys.executable, "-m", "batchyard", "port-forward", "job", f":{port}"],
        env=clean_environment() | local.environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as command:
        try:
            start, _, rest = command.stdout.readline().partition(" to ")
            assert rest == f"port {port} of worker-0\n"
            local.web.stop()
            local.web.start()
            eventually(lambda: len(local.team.lead.get("audit/?action=port-forward")["results"]) == 2)
            with connect(int(start.rpartition(":")[2])) as connection:
                assert echoed(connection, b"again") == b"again"
            [token] = local.team.submitter.get("tokens/")["results"]
            local.team.submitter.ok("DELETE", f"tokens/{token['id']}/", status=204)
            assert command.communicate(timeout=60)[0].endswith(
                "error: the token has expired or been revoked\n"
            )
            assert command.returncode == 1
        finally:
            command.kill()
