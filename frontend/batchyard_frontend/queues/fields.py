"""Form fields for the values of a queue's spec."""

from typing import Any

from django import forms


class Names(forms.CharField):
    def prepare_value(self, value: Any) -> Any:
        return ", ".join(value) if isinstance(value, list) else value

    def to_python(self, value: Any) -> Any:
        return (value or "").replace(",", " ").split()

    def has_changed(self, initial: Any, data: Any) -> bool:
        return bool((initial or []) != self.to_python(data))


class Text(forms.CharField):
    def has_changed(self, initial: Any, data: Any) -> bool:
        return super().has_changed(None if initial is None else str(initial), data)


class Labels(forms.CharField):
    """Written as `key=value, key=value`."""

    def prepare_value(self, value: Any) -> Any:
        return labels_as_text(value) if isinstance(value, dict) else value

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


def labels_as_text(labels: dict[str, str]) -> str:
    return ", ".join(f"{key}={value}" for key, value in labels.items())
