"""The Python SDK for Batchyard. The `batchyard` command is built on it, in `commands`."""

from batchyard_client.client import Client
from batchyard_client.errors import (
    ApiError,
    Conflict,
    Forbidden,
    Gone,
    Invalid,
    NotFound,
    Problem,
    TimedOut,
    TooLarge,
    TooMany,
    Unauthorized,
    Unavailable,
)
from batchyard_client.flows import Flow
from batchyard_client.job_builder import job_manifest
from batchyard_client.jobs import Job
from batchyard_client.sweep_builder import sweep_manifest

__all__ = [
    "ApiError",
    "Client",
    "Conflict",
    "Flow",
    "Forbidden",
    "Gone",
    "Invalid",
    "Job",
    "NotFound",
    "Problem",
    "TimedOut",
    "TooLarge",
    "TooMany",
    "Unauthorized",
    "Unavailable",
    "job_manifest",
    "sweep_manifest",
]
__version__ = "0.2.0"
