from datetime import UTC, datetime

import pytest
from django.db import connection

pytestmark = [pytest.mark.postgres, pytest.mark.django_db]


@pytest.mark.parametrize("zone", ["UTC", "Asia/Kolkata"])
@pytest.mark.parametrize("microsecond", [0, 1, 500_000, 999_999])
@pytest.mark.parametrize("year", [1970, 2030, 9000])
def test_a_time_comes_back_as_it_was_stored_and_in_utc(year, microsecond, zone):
    time = datetime(year, 1, 2, 3, 4, 5, microsecond, UTC)
    with connection.cursor() as cursor:
        cursor.execute("SET LOCAL TIME ZONE %s", [zone])
        cursor.execute("SELECT %s::timestamptz", [time])
        [found] = cursor.fetchone()
    assert (found, found.tzinfo) == (time, UTC)
