"""Refusals that are the caller's to mend. The API, the pages and the CLI each word them their own way."""

from typing import NamedTuple

MAX_PROBLEMS = 50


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
    status = 400

    def __init__(self, *problems: Problem | str) -> None:
        self.problems = [Problem(each) if isinstance(each, str) else each for each in problems[:MAX_PROBLEMS]]
        super().__init__("\n".join(map(str, self.problems)))


class Invalid(ApiError):
    pass


class Forbidden(ApiError):
    status = 403


class NotFound(ApiError):
    status = 404


class Conflict(ApiError):
    status = 409


class TooLarge(ApiError):
    status = 413


class TooMany(ApiError):
    status = 429


class Unavailable(ApiError):
    status = 503


class TimedOut(ApiError, TimeoutError):
    """The SDK waited for as long as it was told to."""

    status = 408
