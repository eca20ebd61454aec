"""`${{ name }}` in a manifest. A value is looked up once, and is never read for references itself."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from batchyard.manifests.field import Field, show
from batchyard_client.manifest_files import MAX_BYTES

_PLACEHOLDER = re.compile(r"\$\$\{\{|\$\{\{(?:\s*([\w.-]{1,300})\s*\}\})?", re.ASCII)

Lookup = Callable[[str, Field], Any]  # gives a name's value, or fails at the field


class Value(NamedTuple):
    value: Any

    @property
    def text(self) -> str:
        return as_text(self.value)


class Composed(NamedTuple):
    """Text with references, in which what the author wrote is still apart from the values."""

    parts: tuple[str | Value, ...]
    place: Field

    @property
    def whole(self) -> Value | None:
        return self.parts[0] if len(self.parts) == 1 and isinstance(self.parts[0], Value) else None

    @property
    def text(self) -> str:
        return "".join(part if isinstance(part, str) else part.text for part in self.parts)


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def references_in(field: Field) -> Iterator[tuple[str, Field]]:
    if isinstance(field.value, str):
        yield from ((match[1], field) for match in _placeholders(field) if match[1])
    elif isinstance(field.value, list | dict):
        for child in field.items() if isinstance(field.value, list) else dict(field.entries()).values():
            yield from references_in(child)


def bind(field: Field, lookup: Lookup) -> Any:
    """A copy in which each text with references is `Composed`."""
    room = MAX_BYTES

    def visit(field: Field) -> Any:
        nonlocal room
        if isinstance(field.value, dict):
            return {key: visit(entry) for key, entry in field.entries()}
        if isinstance(field.value, list):
            return [visit(item) for item in field.items()]
        if not isinstance(field.value, str) or "${{" not in field.value:
            return field.value
        parts: list[str | Value] = []
        end = 0
        for match in _placeholders(field):
            part = Value(lookup(match[1], field)) if match[1] else "${{"
            if isinstance(part, Value) and (room := room - len(part.text)) < 0:
                field.fail(f"its values come to more than the limit of {MAX_BYTES // 2**20} MiB")
            parts += [field.value[end : match.start()], part]
            end = match.end()
        return Composed(tuple(part for part in (*parts, field.value[end:]) if part != ""), field)

    return visit(field)


def resolve(field: Field, lookup: Lookup) -> Any:
    """The field's value with its references replaced. A reference that stands alone keeps its type."""

    def plain(value: Any) -> Any:
        if isinstance(value, Composed):
            return value.whole.value if value.whole else value.text
        if isinstance(value, dict):
            return {key: plain(each) for key, each in value.items()}
        return [plain(each) for each in value] if isinstance(value, list) else value

    return plain(bind(field, lookup))


def _placeholders(field: Field) -> Iterator[re.Match[str]]:
    for match in _PLACEHOLDER.finditer(field.value):
        if match[0] == "${{":
            field.fail(
                f"{show(field.value[match.start() :][:40])} is not a reference such as "
                "${{ params.NAME }}; write $${{ for the characters themselves"
            )
        yield match
