"""Form fields for the values of a queue's spec."""

from typing import Any

from django import forms

from batchyard.queues.rules import PRIVILEGES

_NONE = "(none)"
_NOTHING = "nothing"


class Names(forms.CharField):
    """An empty field is unset, which is not the same as an empty list."""

    def prepare_value(self, value: Any) -> Any:
        return (", ".join(value) or _NONE) if isinstance(value, list) else value

    def to_python(self, value: Any) -> Any:
        names = (value or "").replace(",", " ").split()
        return [] if names == [_NONE] else names or None

    def has_changed(self, initial: Any, data: Any) -> bool:
        return bool(initial != self.to_python(data))


class Privileges(forms.MultipleChoiceField):
    """With nothing ticked it is unset. One further choice stands for the empty list."""

    widget = forms.CheckboxSelectMultiple

    def __init__(self, **options: Any) -> None:
        choices = [*PRIVILEGES.items(), (_NOTHING, "nothing of these, whatever its parent allows")]
        super().__init__(choices=choices, **options)

    def bound_data(self, data: Any, initial: Any) -> Any:
        return data or None

    def prepare_value(self, value: Any) -> Any:
        return [_NOTHING] if value == [] else value

    def clean(self, value: Any) -> Any:
        ticked = super().clean(value)
        if _NOTHING in ticked and len(ticked) > 1:
            raise forms.ValidationError("Select either some privileges or nothing of these, not both.")
        return [] if _NOTHING in ticked else ticked or None

    def has_changed(self, initial: Any, data: Any) -> bool:
        return super().has_changed(self.prepare_value(initial), data)


class Text(forms.CharField):
    def has_changed(self, initial: Any, data: Any) -> bool:
        return super().has_changed(None if initial is None else str(initial), data)


class Labels(forms.CharField):
    """Written as `key=value, key=value`."""

    def prepare_value(self, value: Any) -> Any:
        return _labels_as_text(value) if isinstance(value, dict) else value

    def to_python(self, value: Any) -> Any:
        pairs = [each.partition("=") for each in (value or "").split(",") if each.strip()]
        labels = {key.strip(): text.strip() for key, sign, text in pairs if sign}
        if len(labels) != len(pairs):
            raise forms.ValidationError("Write each label once, as key=value, with commas between.")
        return labels

    def has_changed(self, initial: Any, data: Any) -> bool:
        try:
            return bool((initial or {}) != self.to_python(data))
        except forms.ValidationError:
            return True


def worded(value: Any) -> str:
    if value in (None, "", {}):
        return "unset"
    if isinstance(value, dict):
        return _labels_as_text(value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    return (", ".join(value) or _NONE) if isinstance(value, list) else str(value)


def _labels_as_text(labels: dict[str, str]) -> str:
    return ", ".join(f"{key}={value}" for key, value in labels.items())
