import io

import pytest
from django.contrib.auth.models import Group
from django.core.management import CommandError, call_command

from batchyard.accounts.models import User
from tests.support.api import api_for
from tests.support.teams import pages_of

LIKE_ALICE = [
    "Alice",
    "ALICE",
    "\N{FULLWIDTH LATIN CAPITAL LETTER A}lice",
    "\N{CYRILLIC SMALL LETTER A}lice",
    "\N{GREEK CAPITAL LETTER ALPHA}lice",
    "al\N{LATIN SMALL LETTER DOTLESS I}ce",
    "alice\N{HANGUL FILLER}",
]


def test_no_road_makes_a_user_or_a_group_that_looks_like_another(api, alice):
    api.ok("POST", "groups/", {"name": "alice"}, 201)
    browser = pages_of("admin")
    for name in LIKE_ALICE:
        assert api.send("POST", "users/", {"username": name}).refusal == (
            409,
            "username: there is a user alice already",
        )
        assert api.send("POST", "groups/", {"name": name}).status == 409
        assert "username" in browser.post("/account/users/", {"username": name}).context["form"].errors
        with pytest.raises(CommandError, match="user alice already"):
            call_command("create_token", name)
        with pytest.raises(CommandError, match="user alice already"):
            call_command("createsuperuser", username=name, email="", interactive=False)
    assert (User.objects.count(), Group.objects.count()) == (2, 1)


def test_case_counts_for_nothing_in_any_alphabet_and_other_names_stay_free(api):
    for name in ("Straße", "Émile", "Νίκος", "Иван", "emile", "alice", "alice2"):
        api.ok("POST", "users/", {"username": name}, 201)
        assert api.send("POST", "users/", {"username": name.swapcase()}).status == 409


def test_stored_names_that_look_alike_go_on_working(api, alice):
    other = api_for("Alice")
    assert [each.get("me/")["username"] for each in (alice, other)] == ["alice", "Alice"]
    assert api.ok("PATCH", "users/Alice/", {"admin": True})["admin"] != api.get("users/alice/")["admin"]
    call_command("create_token", "Alice", stdout=io.StringIO())
    assert len(api.get("tokens/?user=Alice")["results"]) == 2
