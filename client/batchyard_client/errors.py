"""The errors of the API. The server raises them to refuse a request, and the SDK when it is refused."""

from typing import Literal, NamedTuple

MAX_PROBLEMS = 50

ErrorCode = Literal[
    "Invalid", "Unauthorized", "Forbidden", "NotFound", "MethodNotAllowed", "Conflict", "NameInUse",
    "IdempotencyKeyReused", "Gone", "TooLarge", "UnsupportedMediaType", "TooMany", "QueueFull", "RateLimited",
    "Unavailable", "TimedOut",
]  # fmt: skip


class Problem(NamedTuple):
    """An error or a warning about some input."""

    message: str
    source: str = ""
    line: int | None = None
    field: str = ""

    def __str__(self) -> str:
        place = f"{self.source}:{self.line}" if self.source and self.line else self.source
        if self.line and not self.source:
            place = f"line {self.line}"
        return ": ".join(filter(None, (place, self.field, self.message)))


class ApiError(Exception):
    """`code` is the class's name, or names a case of it that a program may want to tell apart."""

    status = 400
    code: ErrorCode = "Invalid"

    def __init__(self, *problems: Problem | str, code: ErrorCode | None = None) -> None:
        self.problems = [Problem(each) if isinstance(each, str) else each for each in problems[:MAX_PROBLEMS]]
        self.code = code or self.code
        super().__init__("\n".join(map(str, self.problems)))


class Invalid(ApiError):
    pass


class Unauthorized(ApiError):
    status = 401
    code: ErrorCode = "Unauthorized"


class Forbidden(ApiError):
    status = 403
    code: ErrorCode = "Forbidden"


class NotFound(ApiError):
    status = 404
    code: ErrorCode = "NotFound"


class Conflict(ApiError):
    status = 409
    code: ErrorCode = "Conflict"


class Gone(ApiError):
    """A cursor is older than the changes that are kept."""

    status = 410
    code: ErrorCode = "Gone"


class TooLarge(ApiError):
    status = 413
    code: ErrorCode = "TooLarge"


class TooMany(ApiError):
    status = 429
    code: ErrorCode = "TooMany"


class Unavailable(ApiError):
    status = 503
    code: ErrorCode = "Unavailable"


class TimedOut(ApiError, TimeoutError):
    """The SDK has waited for as long as it was told to."""

    status = 408
    code: ErrorCode = "TimedOut"


def error_class(status: int) -> type[ApiError]:
    if status >= 500 or status < 400:
        return Unavailable
    kinds = (Unauthorized, Forbidden, NotFound, Conflict, Gone, TooLarge, TooMany)
    return next((each for each in kinds if each.status == status), Invalid)
