import http.client
import json
import socket
from urllib.parse import urlsplit

import psutil
import pytest
import urllib3

from tests.support.manifests import job
from tests.support.waiting import eventually


def half_sent(api, manifest):
    """A submission that holds a thread. Returns what sends the rest, and gives the status."""
    connection, body = http.client.HTTPConnection(urlsplit(api.url).netloc), json.dumps(manifest).encode()
    headers = {"Authorization": f"Bearer {api.token}", "Content-Type": "application/json"}
    connection.request("POST", "/api/v1/jobs/", body[:1], headers | {"Content-Length": len(body)})

    def finish():
        connection.send(body[1:])
        with connection.getresponse() as answer:
            return answer.status

    return finish


def test_a_busy_web_server_is_alive_and_drains_on_sigterm(server):
    api = server.start(BATCHYARD_WEB_WORKERS="1")
    job_id = api.submit(job(script="echo up; exec sleep 999"))
    followed = urllib3.PoolManager().request(
        "GET",
        f"{api.url}/api/v1/jobs/{job_id}/logs/?follow=true",
        headers={"Authorization": f"Bearer {api.token}"},
        preload_content=False,
    )
    assert followed.read(3) == b"up\n"
    silent = socket.create_connection(("127.0.0.1", urlsplit(api.url).port))
    in_flight = [half_sent(api, job(f"j{number}", gpu=999)) for number in range(40)]  # more than its threads
    idle = http.client.HTTPConnection(urlsplit(api.url).netloc, timeout=30)
    idle.request("GET", "/healthz")
    assert idle.getresponse().read() == b"ok\n"

    web = next(
        each
        for each in psutil.Process(server.process.pid).children()
        if each.name() == "yard-web" or "web" in each.cmdline()
    )
    web.terminate()
    with pytest.raises(urllib3.exceptions.ProtocolError):
        followed.read()
    assert (idle.sock.recv(1), silent.recv(1)) == (b"", b"")
    assert [finish() for finish in in_flight] == [201] * 40
    eventually(lambda: "the web process stopped with status 0" in server.output)
    assert "Traceback" not in server.output
