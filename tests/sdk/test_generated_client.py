"""A client that openapi-python-client makes from the schema."""

import subprocess
import sys
from importlib import import_module
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.support.manifests import job


@pytest.mark.install
def test_it_submits_fails_and_pages(web, api, tmp_path, monkeypatch):
    """The generator wants another typer than ours, so it gets a folder of its own."""
    install = ["pip", "install", "--quiet", "--no-compile", "--target=tools", "openapi-python-client==0.29.1"]
    subprocess.run([sys.executable, "-m", *install], cwd=tmp_path, check=True)
    (tmp_path / "schema.json").write_bytes(api.send("GET", "schema/").content)
    (tmp_path / "config.json").write_text('{"post_hooks": []}')
    options = ["--path=schema.json", "--config=config.json", "--meta=none", "--output-path=generated"]
    made = subprocess.run(
        [sys.executable, "-m", "openapi_python_client", "generate", *options],
        cwd=tmp_path,
        env={"PYTHONPATH": "tools"},
        capture_output=True,
        text=True,
    )
    said = made.stdout + made.stderr
    assert made.returncode == 0, said
    # The generator can neither send YAML nor read a stream of lines.
    left_out = said.count("content type application/yaml") + said.count("content_type application/x-ndjson")
    assert said.count("WARNING parsing") == left_out, said
    assert "Unable to" not in said
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path), str(tmp_path / "tools")])
    models = import_module("generated.models")
    create, listing = (import_module(f"generated.api.jobs.jobs_{each}").sync for each in ("create", "list"))

    def manifest(name, **fields):
        return models.JobManifestRequest.from_dict(job(name, minimum=1, queue="default", **fields))

    with import_module("generated").AuthenticatedClient(web.url, api.token) as client:
        one = create(client=client, body=manifest("one"))
        assert (type(one), one.name, one.phase) == (models.Job, "one", "Pending")
        several = create(client=client, body=[manifest("two"), manifest("three")])
        assert [each.name for each in several.results] == ["two", "three"]
        refused = create(client=client, body=manifest("bad", replicas=-1))
        assert (refused.code, refused.errors[0].field) == ("Invalid", "spec.tasks[0].replicas")
        first = listing(client=client, limit=2)
        [cursor] = parse_qs(urlsplit(first.next_).query)["cursor"]
        rest = listing(client=client, limit=2, cursor=cursor)
        assert ([each.name for each in first.results + rest.results], rest.next_) == (
            ["three", "two", "one"],
            None,
        )
