"""Cron fields as Volcano reads them, with robfig/cron. Our own kind reads them as Debian's cron does."""

import re

_EVERY_DAY = re.compile(r"\*(?:/0*1)?")
_STEP_FROM_A_WEEKDAY = re.compile(r"^([0-6]|[a-z]{3})/", re.IGNORECASE)


def in_debians_terms(fields: list[str]) -> list[str]:
    """The five fields that name the same times to Debian's cron."""
    minutes, hours, days, months, weekdays = ([term for term in each.split(",") if term] for each in fields)
    # Volcano's week ends with Saturday, so that a step never comes to a Sunday 7.
    weekdays = [_STEP_FROM_A_WEEKDAY.sub(r"\1-6/", term) for term in weekdays]
    days, weekdays = _day_terms(days, "1-31"), _day_terms(weekdays, "0-6")
    return [",".join(terms) or "," for terms in (minutes, hours, days, months, weekdays)]


def _day_terms(terms: list[str], whole_range: str) -> list[str]:
    """A day need match only one of the two fields, unless either is open.

    To Debian a field is open if it begins with a star. To Volcano it is if any term is a star with no step.
    """
    if any(map(_EVERY_DAY.fullmatch, terms)):
        return ["*"]
    return [term.replace("*", whole_range) for term in terms]
