"""Applying manifests of any kind."""

from collections.abc import Mapping, Sequence
from os import PathLike, fspath
from typing import Any, Literal

from batchyard_client.manifest_files import FILES_TYPE, files_in, write_bundle
from batchyard_client.model import Model
from batchyard_client.resource import Manifest, Resource, manifest_body


class Applied(Model):
    kind: str
    name: str
    action: Literal["created", "configured", "unchanged", "pruned"]
    id: str | None
    before: dict[str, Any] | None
    after: dict[str, Any] | None


class ApplyResult(Model):
    dry_run: bool
    results: list[Applied]
    warnings: list[str]


class Manifests(Resource):
    """All or nothing is stored.

    `prune` is a label selector: what matches it and is not among the manifests is deleted.
    `diff` gives each result its `before` and `after`.
    `code`, from `Client.code.upload`, goes to each job, flow, template and schedule that names none.
    """

    def apply(
        self,
        manifests: Manifest | Sequence[Mapping[str, Any]],
        *,
        dry_run: bool = False,
        diff: bool = False,
        prune: str | None = None,
        code: Mapping[str, Any] | None = None,
    ) -> ApplyResult:
        return self._apply(manifest_body(manifests), dry_run, diff, prune, code)

    def apply_files(
        self,
        *paths: str | PathLike[str],
        recursive: bool = False,
        dry_run: bool = False,
        diff: bool = False,
        prune: str | None = None,
        code: Mapping[str, Any] | None = None,
    ) -> ApplyResult:
        """Takes files, folders of them, or `-` for standard input. Errors name the file and the line."""
        files = files_in([fspath(each) for each in paths], recursive=recursive)
        if len(files) != 1:
            return self._apply(write_bundle(files), dry_run, diff, prune, code, content_type=FILES_TYPE)
        content, source = files[0]
        return self._apply(
            content, dry_run, diff, prune, code, source=source.encode(errors="replace")[-1000:]
        )

    def _apply(
        self,
        body: Any,
        dry_run: bool,
        diff: bool,
        prune: str | None,
        code: Mapping[str, Any] | None,
        **options: Any,
    ) -> ApplyResult:
        if code:
            options |= {"code": code["digest"], "commit": code.get("commit"), "dirty": code.get("dirty")}
        options |= {"dryRun": dry_run, "diff": diff or None, "prune": prune is not None or None}
        return ApplyResult(self._http.call("POST", "apply/", body, selector=prune, **options))
