"""Admission: each manifest goes to the reader of its kind, which fills defaults or refuses it."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from pkgutil import resolve_name
from typing import Any, Generic, NamedTuple, cast

import orjson
from typing_extensions import TypeVar

from batchyard.core.encoding import dump_json
from batchyard.core.errors import MAX_PROBLEMS, Invalid, Problem
from batchyard.manifests.config_maps import fold_config_maps
from batchyard.manifests.field import Field, nearest, show
from batchyard.manifests.hooks import Hooks
from batchyard.manifests.metadata import with_new_suffix
from batchyard.manifests.registry import MANIFEST_KINDS

API_VERSION = "batchyard.io/v1"
_KINDS_NOT_READ = ("PodGroup", "Pod")  # these are no typing errors
_SEND_WITH_KUBECTL = (
    ". Batchyard does not create this kind of object: put it in a file of its own and run "
    "`kubectl apply -f FILE`. Where the cluster has Batchyard's CRDs, kubectl takes the whole file"
)

# The model of a kind, such as `JobManifest`. A bare `Admitted` may be of any kind.
Manifest = TypeVar("Manifest", bound=Mapping[str, Any], default=Any, covariant=True)


class Admitted(NamedTuple, Generic[Manifest]):
    manifest: Manifest  # complete, and in Batchyard's own form
    origin: Field  # as it was written, for pointing at in later refusals
    has_other_authors: bool = False  # if so, their permissions limit the job, as the submitter's do
    replaces: str = ""  # the id, in hex, of the stored object that the request names
    sent_with: Sequence[Mapping[str, Any]] = ()  # all the manifests that are applied together
    is_taken_over: bool = False  # another controller has accepted the job, so its queue may have closed since

    @property
    def kind(self) -> str:
        return str(self.manifest["kind"])

    @property
    def name(self) -> str:
        return str(self.manifest["metadata"]["name"])

    @property
    def has_generated_name(self) -> bool:
        return "generateName" in self.manifest["metadata"]

    @property
    def digest(self) -> str:
        """A generated name is left out, so that a request that is sent again has the same digest."""
        manifest = self.with_metadata(name="").manifest if self.has_generated_name else self.manifest
        return hashlib.sha256(dump_json(manifest, option=orjson.OPT_SORT_KEYS)).hexdigest()

    def with_metadata(self, **fields: str) -> "Admitted[Manifest]":
        manifest = {**self.manifest, "metadata": self.manifest["metadata"] | fields}
        return self._replace(manifest=cast(Manifest, manifest))

    def renamed(self) -> "Admitted[Manifest]":
        """A copy with a newly generated name."""
        return self.with_metadata(name=with_new_suffix(self.name))


class Applied(NamedTuple):
    kind: str
    name: str
    action: str  # created, configured, unchanged or pruned
    id: str | None = None
    before: Mapping[str, Any] | None = None  # these two are filled in only for a diff
    after: Mapping[str, Any] | None = None

    @property
    def identity(self) -> tuple[str, str]:
        return self.kind, self.id or self.name


class Stored(NamedTuple):
    """An object as it is now, for one user."""

    manifest: Mapping[str, Any]
    id: str | None = None  # the kinds whose names are unique have none
    remove: Callable[[], None] | None = None  # prunes it as that user, or raises an `ApiError`
    is_changeable: bool = False  # whether that user may replace it by its id

    @property
    def kind(self) -> str:
        return str(self.manifest["kind"])

    @property
    def name(self) -> str:
        return str(self.manifest["metadata"]["name"])

    @property
    def identity(self) -> tuple[str, str]:
        return self.kind, self.id or self.name


def action_between(before: Mapping[str, Any] | None, after: Mapping[str, Any]) -> str:
    return "created" if before is None else "unchanged" if before == after else "configured"


def admit(origin: Field, kinds: Iterable[str] = MANIFEST_KINDS, hooks: Hooks | None = None) -> Admitted:
    admitted = _admit(origin, kinds := list(kinds))
    if hooks:
        admitted = _admit(hooks.with_defaults(origin), kinds)
        if admitted.kind == "Job":  # hooks judge the namespace that the job will run in
            admitted = in_namespace(admitted, hooks.namespace_for(admitted.manifest["spec"]["queue"]))
        hooks.validate(origin, admitted.manifest)
    return admitted


def in_namespace(admitted: Admitted[Manifest], namespace: str) -> Admitted[Manifest]:
    """The manifest in that namespace, unless it was written with one."""
    if (
        admitted.manifest["metadata"]["namespace"] == namespace
        or admitted.origin["metadata"]["namespace"].text()
    ):
        return admitted
    return admitted.with_metadata(namespace=namespace)


def _admit(origin: Field, kinds: list[str]) -> Admitted:
    if not isinstance(origin.value, dict):
        origin.fail(f"a manifest is a mapping with apiVersion, kind and metadata, not {show(origin.value)}")
    name = origin["kind"].required().text()
    if name not in kinds:
        origin["kind"].fail(f"must be {' or '.join(kinds)}, not {show(name)}{_hint(origin, name, kinds)}")
    kind, version = MANIFEST_KINDS[name], origin["apiVersion"].required()
    if version.text() == "batch/v1":  # Kubernetes has a Job and a CronJob of its own
        version.fail(f"must be one of {', '.join(kind.api_versions)}, not 'batch/v1'{_SEND_WITH_KUBECTL}")
    version.choice(kind.api_versions)
    return Admitted(resolve_name(kind.admit)(origin), origin)


def _hint(origin: Field, name: str, kinds: list[str]) -> str:
    """What to do about a kind that is not taken here: a typing error, or an object for Kubernetes."""
    if name == "ConfigMap":
        return ". Write it in the job's spec.configMaps, or send both with `batchyard apply`"
    if name in MANIFEST_KINDS:
        return ""
    version = origin["apiVersion"].text(API_VERSION)
    meant = nearest(name, [each for each in kinds if version in MANIFEST_KINDS[each].api_versions])
    is_typing_error = version == API_VERSION or (meant and name not in _KINDS_NOT_READ)
    return meant if is_typing_error else _SEND_WITH_KUBECTL


def admit_all(
    origins: Iterable[Field], kinds: Iterable[str] = MANIFEST_KINDS, hooks: Hooks | None = None
) -> list[Admitted]:
    """Refuses with the first fault of every faulty manifest."""
    admitted: dict[tuple[str, str | None, str], Admitted] = {}
    problems: list[Problem] = []
    for origin in fold_config_maps(list(origins)):
        try:
            each = admit(origin, kinds, hooks)
            namespace = each.manifest["metadata"].get("namespace")
            while admitted.setdefault((each.kind, namespace, each.name), each) is not each:
                if not each.has_generated_name:
                    origin["metadata"]["name"].fail(f"{each.kind} {each.name} is given twice")
                each = each.renamed()
        except Invalid as error:
            problems += error.problems
            if len(problems) >= MAX_PROBLEMS:
                break
    if problems:
        raise Invalid(*problems)
    return list(admitted.values())


def warnings_of(admitted: Iterable[Admitted]) -> list[Problem]:
    documents = {id(each.origin.document): each.origin.document for each in admitted}
    return list(dict.fromkeys(warning for document in documents.values() for warning in document.warnings))
