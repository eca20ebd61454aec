"""The account forms. They only collect values, which the services validate."""

from typing import Any

from django import forms

from batchyard.accounts.models import Scope, User
from batchyard.accounts.tokens import DEFAULT_DAYS, most_days_for
from batchyard.accounts.users import SHORTEST_PASSWORD
from batchyard.queues.models import ROLES
from batchyard_frontend.forms import PlainForm

_LENGTH = f"At least {SHORTEST_PASSWORD} characters."


def _name(label: str, **attributes: str) -> forms.CharField:
    widget = forms.TextInput({"autocomplete": "off", "autocapitalize": "none", **attributes})
    return forms.CharField(label=label, widget=widget)


def _password(label: str, autocomplete: str = "new-password", **options: Any) -> forms.CharField:
    widget = forms.PasswordInput({"autocomplete": autocomplete})
    return forms.CharField(label=label, strip=False, widget=widget, **options)


class TokenForm(PlainForm):
    name = _name("Name", placeholder="What will use it")

    def __init__(self, data: Any, user: User) -> None:
        super().__init__(data)
        most = most_days_for(user)
        lives = [("1", "In a day")]
        lives += [(str(days), f"In {days} days") for days in (7, 30, 90, 365) if not most or days <= most]
        lives += [] if most else [("never", "Never")]
        self.add_field("days", forms.ChoiceField(label="Expires", initial=DEFAULT_DAYS, choices=lives))
        if user.is_superuser:
            scopes = [(Scope.ALL, "Do all that you may"), (Scope.METRICS, "Only read the metrics")]
            self.add_field("scope", forms.ChoiceField(label="It may", choices=scopes, required=False))


class SetPasswordForm(PlainForm):
    """AXES_SENSITIVE_PARAMETERS names these fields, or a failed attempt would store them."""

    password = _password("New password", help_text=_LENGTH)
    again = _password("New password again")

    def clean_again(self) -> str:
        if self.cleaned_data["again"] != self.data.get("password"):
            raise forms.ValidationError("The two passwords differ.")
        return str(self.cleaned_data["again"])


class OwnPasswordForm(SetPasswordForm):
    current = _password("Current password", "current-password")


class UserForm(PlainForm):
    username = _name("User name")
    email = forms.EmailField(label="Email", required=False)
    password = _password("Password", required=False, help_text=f"{_LENGTH} Without one, they cannot log in.")
    admin = forms.BooleanField(label="Site admin", required=False)


class GroupForm(PlainForm):
    name = _name("Name")


class MemberForm(PlainForm):
    user = _name("User name")


class RoleForm(PlainForm):
    queue = forms.CharField(label="Queue", widget=forms.Select)
    kind = forms.ChoiceField(label="To", choices=[("user", "A user"), ("group", "A group")])
    name = _name("Name")
    role = forms.ChoiceField(
        label="Role", initial="submitter", choices=[(each, each.title()) for each in ROLES]
    )

    def __init__(self, data: Any, queues: list[str], chosen: str) -> None:
        super().__init__(data, initial={"queue": chosen})
        self.fields["queue"].widget.choices = [(each, each) for each in sorted(queues)]
