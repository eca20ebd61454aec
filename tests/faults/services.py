"""A PostgreSQL, a Redis and a Kubernetes control plane of the run's own, to stop and start at will."""

import os
import secrets
import shutil
import signal
import threading
from pathlib import Path

import psycopg
import redis
import urllib3

from tests.faults.children import kill
from tests.faults.patience import wait_until


class Postgres:
    def __init__(self, children):
        self._children = children
        self._port, self._side_port = children.port(), children.port()
        self.url = _url(self._port)
        self._data = children.folder / "postgres"
        self._data.mkdir(mode=0o700)
        self._options = {"user": "postgres" if os.geteuid() == 0 else None, "cwd": self._data}
        if self._options["user"]:  # it refuses to run as root
            shutil.chown(self._data, "postgres")
        self._lock, self._connection = threading.Lock(), None
        initdb = [_program("initdb"), "--username=batchyard", "--auth=trust", "--encoding=UTF8", "--no-sync"]
        children.run("initdb", [*initdb, self._data], **self._options)

    def start(self, aside=False):
        """Aside, it is on a port that only the suite knows."""
        port = self._side_port if aside else self._port
        # Only processes die here, and what they have written outlives them without fsync.
        settings = [f"--port={port}", "--listen_addresses=127.0.0.1", "--unix_socket_directories="]
        command = [_program("postgres"), "-D", self._data, *settings, "--fsync=off"]
        self._process = self._children.start("postgres", command, **self._options)
        self._own_url = _url(port)
        wait_until("PostgreSQL answers", lambda: self.rows("SELECT 1"))

    def stop(self, crash=True):
        self._process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
        self._process.wait()

    def rows(self, query):
        """None if the query did not get through."""
        with self._lock:
            try:
                self._connection = self._connection or psycopg.connect(self._own_url, autocommit=True)
                cursor = self._connection.execute(query)
                return cursor.fetchall() if cursor.description else []
            except psycopg.OperationalError:
                self._disconnect()
                return None

    def sure_rows(self, query):
        return wait_until("PostgreSQL answers", lambda: (rows := self.rows(query)) is not None and [rows])[0]

    def age(self, interval):
        """Moves every stored time back, as if so long had passed."""
        for table, columns in self.sure_rows(
            "SELECT table_name, array_agg(column_name::text) FROM information_schema.columns "
            "WHERE table_schema = 'public' AND data_type = 'timestamp with time zone' GROUP BY table_name"
        ):
            changes = ", ".join(f'"{each}" = "{each}" - interval \'{interval}\'' for each in columns)
            self.sure_rows(f'UPDATE "{table}" SET {changes}')

    def close(self):
        self._disconnect()
        self.stop()  # a kill would leave its shared memory behind

    def _disconnect(self):
        if self._connection:
            self._connection.close()
        self._connection = None


def _url(port):
    return f"postgresql://batchyard@127.0.0.1:{port}/postgres"


def _program(name):
    debians = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), key=lambda path: float(path.parts[4]))
    return shutil.which(name) or debians[-1]


class Redis:
    def __init__(self, children):
        self._children, self._port = children, children.port()
        self.url = f"redis://127.0.0.1:{self._port}/0"

    def start(self):
        command = ["redis-server", "--bind", "127.0.0.1", "--port", self._port, "--save", ""]
        self._process = self._children.start("redis", command, cwd=self._children.folder)
        wait_until("Redis answers", lambda: self._obeys("PING"))

    def stop(self):
        kill(self._process)

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    def flush(self):
        wait_until("Redis is flushed", lambda: self._obeys("FLUSHALL"))

    def _obeys(self, command):
        try:
            with redis.Redis.from_url(self.url) as client:
                return client.execute_command(command)
        except redis.ConnectionError:
            return False


class ControlPlane:
    """As that of tests/bin/with-cluster, which puts the programs on the PATH."""

    def __init__(self, children):
        self._children, folder = children, children.folder
        store, peer = (f"http://127.0.0.1:{children.port()}" for _ in range(2))
        port, key = children.port(), folder / "sa.key"
        self.url, self.token = f"https://127.0.0.1:{port}", secrets.token_hex(16)
        self.authority = folder / "certs" / "apiserver.crt"
        (folder / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
        children.run("openssl", ["openssl", "genrsa", "-out", key, "2048"])
        etcd = {
            "data-dir": folder / "etcd",
            "unsafe-no-fsync": "true",
            "listen-client-urls": store,
            "advertise-client-urls": store,
            "listen-peer-urls": peer,
            "initial-advertise-peer-urls": peer,
            "initial-cluster": f"default={peer}",
        }
        children.start("etcd", ["etcd", *_flags(etcd)])
        self._options = {
            "etcd-servers": store,
            "cert-dir": self.authority.parent,
            "secure-port": port,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "endpoint-reconciler-type": "none",
            "service-cluster-ip-range": "10.96.0.0/16",
            "token-auth-file": folder / "tokens.csv",
            "authorization-mode": "RBAC",
            "service-account-issuer": "https://kubernetes.default.svc",
            "service-account-key-file": key,
            "service-account-signing-key-file": key,
            "kubelet-preferred-address-types": "InternalIP",  # our nodes have none, so it dials no kubelet
            "disable-admission-plugins": "ServiceAccount,TaintNodesByCondition",
        }

    def start(self):
        self._process = self._children.start("kube-apiserver", ["kube-apiserver", *_flags(self._options)])
        for path in ("/readyz", "/api/v1/namespaces/default"):
            wait_until("the API server is ready", lambda path=path: self._has(path), pause=0.2)

    def stop(self):
        kill(self._process)

    def _has(self, path):
        headers = {"Authorization": f"Bearer {self.token}"}
        try:
            with urllib3.PoolManager(ca_certs=self.authority, retries=False, timeout=10) as pool:
                return pool.request("GET", self.url + path, headers=headers).status == 200
        except urllib3.exceptions.HTTPError:
            return False


def _flags(options):
    return [f"--{name}={value}" for name, value in options.items()]
