"""The model of an admitted JobTemplate, and of the parameters that templates and flows declare."""

from typing import Any, Literal, NotRequired

from batchyard.manifests.model import Model, ObjectMeta

ParameterType = Literal["string", "integer", "number", "boolean", "list"]


class Parameter(Model):
    """A value that the submitter gives, and that the manifest refers to as `${{ params.NAME }}`."""

    name: str
    """Unique in the template or flow."""
    type: ParameterType
    """If it is not written, the default's type, or `string`."""
    description: NotRequired[str]
    """Help for the submitter."""
    choices: NotRequired[list[Any]]
    """The only values that are allowed."""
    default: NotRequired[Any]
    """Without a default, a value must be given."""


class JobTemplateSpec(Model):
    """Beside `parameters` it has the fields of a job's spec as written, since any may hold a reference."""

    parameters: list[Parameter]
    """The values that a submitter gives."""


JobTemplateSpec.__pydantic_config__ = {"extra": "allow", "use_attribute_docstrings": True}  # type: ignore[attr-defined]


class JobTemplateManifest(Model):
    """A JobTemplate as admitted. A job's defaults are filled only when a job is made from it."""

    apiVersion: str
    """As written, because a job in Volcano's form has Volcano's defaults."""
    kind: Literal["JobTemplate"]
    """The kind of manifest."""
    metadata: ObjectMeta
    """The name is unique among its owner's templates in the namespace."""
    spec: JobTemplateSpec
    """The job to make, and its parameters."""
