from typing import Any

from django import forms


class PlainForm(forms.Form):
    """`{{ form.NAME.as_field_group }}` draws a field with its label, its help and its errors."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.label_suffix = ""
        for name, field in self.fields.items():
            self.add_field(name, field)

    def add_field(self, name: str, field: forms.Field) -> None:
        field.template_name = "batchyard/parts/field.html"  # type: ignore[attr-defined]
        self.fields[name] = field
