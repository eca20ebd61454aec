"""The account forms. The services validate their values."""

from collections.abc import Callable
from typing import Any

from django import forms

from batchyard.accounts.models import Scope, User
from batchyard.accounts.tokens import DEFAULT_DAYS, most_days_for
from batchyard.accounts.users import SHORTEST_PASSWORD, check_password, read_username, require_free_name
from batchyard.core.errors import ApiError
from batchyard.manifests.field import Field
from batchyard.queues.models import ROLES
from batchyard_frontend.forms import PlainForm

_LENGTH = f"At least {SHORTEST_PASSWORD} characters."


def _as_validator(check: Callable[[Field], object]) -> Callable[[str], None]:
    """A service stops at its first fault, so a form runs the same check for each of its fields."""

    def validate(value: str) -> None:
        try:
            check(Field(value))
        except ApiError as error:
            raise forms.ValidationError(error.problems[0].message) from None

    return validate


_NEW_PASSWORD = [_as_validator(check_password)]
_NEW_USERNAME = [_as_validator(lambda field: require_free_name(read_username(field)))]


def _name(label: str, **options: Any) -> forms.CharField:
    widget = forms.TextInput({"autocomplete": "off", "autocapitalize": "none"})
    return forms.CharField(label=label, widget=widget, **options)


def _password(label: str, autocomplete: str = "new-password", **options: Any) -> forms.CharField:
    widget = forms.PasswordInput({"autocomplete": autocomplete})
    return forms.CharField(label=label, strip=False, widget=widget, **options)


class TokenForm(PlainForm):
    name = _name("Name", help_text="What will use it.")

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


class DeviceCodeForm(PlainForm):
    code = _name("Code", help_text="As the login command has printed it.")


class _UnechoedText(forms.Textarea):
    def format_value(self, value: Any) -> None:
        return None


class SecretForm(PlainForm):
    name = _name("Name", help_text="An existing secret of this name is replaced.")
    variables = forms.CharField(
        label="Variables",
        widget=_UnechoedText({"rows": 3, "spellcheck": "false", "placeholder": "e.g. WANDB_API_KEY=value"}),
        help_text="One NAME=value on each line. The values are never shown again.",
    )

    def clean_variables(self) -> dict[str, str]:
        lines = [each.partition("=") for each in self.cleaned_data["variables"].splitlines() if each.strip()]
        if not all(found for _, found, _ in lines):
            raise forms.ValidationError("Each line must be like NAME=value.")
        return {key.strip(): value for key, _, value in lines}


class SetPasswordForm(PlainForm):
    """AXES_SENSITIVE_PARAMETERS names these fields, or a failed attempt would store them."""

    password = _password("New password", help_text=_LENGTH, validators=_NEW_PASSWORD)
    again = _password("New password again")

    def clean_again(self) -> str:
        if self.cleaned_data["again"] != self.data.get("password"):
            raise forms.ValidationError("The two passwords differ.")
        return str(self.cleaned_data["again"])


class OwnPasswordForm(SetPasswordForm):
    current = _password("Current password", "current-password")


class UserForm(PlainForm):
    username = _name("User name", validators=_NEW_USERNAME)
    email = forms.EmailField(label="Email", required=False)
    password = _password(
        "Password",
        required=False,
        help_text=f"{_LENGTH} Without one, they cannot log in.",
        validators=_NEW_PASSWORD,
    )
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
        prompt = [("", "Choose a queue")] if len(queues) > 1 else []
        self.fields["queue"].widget.choices = prompt + [(each, each) for each in sorted(queues)]
