"""What the models of all kinds share. Each kind's own are in the `spec` module of its package.

A model describes a manifest as admission returns it: in Batchyard's form, with its defaults filled.
Models are `TypedDict`s, so a manifest stays a plain dict and mypy checks its keys. `manifests.schema` gives
them to pydantic, which takes a field's docstring as its description. No model imports pydantic, because
that would slow the start of the client commands. `manifests.crds` makes the custom resource definitions
from them, so a description must suit whoever writes a manifest, too.
"""

from typing import Annotated, Any, Literal, NotRequired

from typing_extensions import TypedDict  # pydantic cannot read typing's before Python 3.12

PreemptionPolicy = Literal["PreemptLowerPriority", "Never"]
ANY_FIELDS = {"x-kubernetes-preserve-unknown-fields": True}


class AnyForm:
    """Marks a value that users may write in other forms than the admitted one, such as `10m` for 600.

    A custom resource definition then leaves its type for admission to check.
    """

    @staticmethod
    def __get_pydantic_json_schema__(schema: Any, handler: Any) -> Any:
        return dict(ANY_FIELDS) if handler.mode == "validation" else handler(schema)


Seconds = Annotated[float, AnyForm]
WholeSeconds = Annotated[int, AnyForm]
Quantity = Annotated[str, AnyForm]


class Model(TypedDict):
    pass


Model.__pydantic_config__ = {"extra": "forbid", "use_attribute_docstrings": True}  # type: ignore[attr-defined]


class TemplateMeta(Model):
    """The metadata that a template gives to each object that is made from it."""

    labels: NotRequired[dict[str, str]]
    """Kubernetes labels. Absent if there are none."""
    annotations: NotRequired[dict[str, str]]
    """Kubernetes annotations. Absent if there are none."""


class ObjectMeta(Model):
    """An object's name, labels and annotations."""

    name: str
    """As written, or as generated from `generateName`."""
    generateName: NotRequired[str]
    """The prefix of a generated name. Only jobs and flows can have one."""
    namespace: NotRequired[str]
    """Where its pods run. Queues and priority classes have none."""
    labels: NotRequired[dict[str, str]]
    """Kubernetes labels. Absent if there are none."""
    annotations: NotRequired[dict[str, str]]
    """Kubernetes annotations. Absent if there are none."""


class JobConfigMap(Model):
    """A ConfigMap that is created for one job, and deleted when the job ends."""

    name: str
    """What the job's pod templates call it. Its name in the cluster also holds the job's name and id."""
    data: dict[str, str]
    """Text, by key."""
    binaryData: NotRequired[dict[str, str]]
    """Bytes in base64, by key."""
