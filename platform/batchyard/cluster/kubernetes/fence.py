"""Sockets that send only while we may write to the cluster.

Kubernetes cannot make a creation depend on our lease. A leader that is frozen with requests on their way out
would, on waking, create pods that its successor has run and removed. So the check comes last: below the
connection pool, TLS and every buffer, where no other thread or task gets a turn before the system call.
"""

import socket
from collections.abc import Callable
from typing import Any

from aiohttp import AddrInfoType


def fenced_socket(may_write: Callable[[], bool], address: AddrInfoType) -> socket.socket:
    fenced = _FencedSocket(*address[:3])
    fenced.may_write = may_write
    return fenced


class _FencedSocket(socket.socket):
    may_write: Callable[[], bool]

    def send(self, *arguments: Any) -> int:
        return self._fenced(super().send, arguments)

    def sendmsg(self, *arguments: Any) -> int:
        return self._fenced(super().sendmsg, arguments)

    def _fenced(self, send: Callable[..., int], arguments: tuple[Any, ...]) -> int:
        if not self.may_write():
            raise ConnectionAbortedError("this scheduler is not sure that it still leads")
        return send(*arguments)
