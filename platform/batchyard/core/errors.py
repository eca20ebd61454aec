"""The errors that the server raises are those that the SDK raises for its answers."""

from batchyard_client.errors import (
    MAX_PROBLEMS,
    ApiError,
    Conflict,
    Forbidden,
    Gone,
    Invalid,
    NotFound,
    Problem,
    TooLarge,
    TooMany,
    Unavailable,
)

__all__ = [
    "MAX_PROBLEMS",
    "ApiError",
    "Conflict",
    "Forbidden",
    "Gone",
    "Invalid",
    "NotFound",
    "Problem",
    "TooLarge",
    "TooMany",
    "Unavailable",
]
