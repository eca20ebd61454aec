"""The Python SDK for Batchyard. The `batchyard` command is built on it, in `commands`."""

from batchyard_client.client import Client
from batchyard_client.errors import (
    ApiError,
    Conflict,
    Forbidden,
    Invalid,
    NotFound,
    Problem,
    TooLarge,
    TooMany,
    Unavailable,
)

__all__ = [
    "ApiError",
    "Client",
    "Conflict",
    "Forbidden",
    "Invalid",
    "NotFound",
    "Problem",
    "TooLarge",
    "TooMany",
    "Unavailable",
]
__version__ = "0.1.0"
