"""How the two back ends differ, for code that has no connection. Ask for a property, not for a name."""

from typing import NamedTuple

from django.conf import settings


class BackEnd(NamedTuple):
    has_api_server: bool  # and so credentials, claims and real node objects
    pods_share_host: bool  # they have the server's network and user, and no Services or Secrets
    pods_end_with_scheduler: bool
    has_exact_logs: bool  # one read gives every run of a container, already cut to the cap


_BACK_ENDS = {
    "local": BackEnd(
        has_api_server=False, pods_share_host=True, pods_end_with_scheduler=True, has_exact_logs=True
    ),
    "kubernetes": BackEnd(
        has_api_server=True, pods_share_host=False, pods_end_with_scheduler=False, has_exact_logs=False
    ),
}


def back_end() -> BackEnd:
    return _BACK_ENDS[settings.CLUSTER]
