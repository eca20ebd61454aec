from batchyard.core.errors import Invalid, Problem
from batchyard_client.manifest_files import MAX_BYTES

MAX_DEPTH = 64
MAX_VALUES = 1_000_000  # with every alias expanded
MAX_EXPANDED_BYTES = 8 * MAX_BYTES
MAX_JOBS = 1000  # in one request

TOO_DEEP = f"is nested deeper than the limit of {MAX_DEPTH} levels"


def too_many_values(source: str, scale: int = 1) -> Invalid:
    return Invalid(
        Problem(f"holds more than the limit of {MAX_VALUES * scale:,} values", source or "the request")
    )
