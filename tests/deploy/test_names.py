"""The deployment files ask of the product only what it has. test_release.py runs the chart's commands."""

import json
import re
import tomllib

import pytest
import typer
import yaml
from django.core.management import get_commands

from batchyard.cli.main import app
from tests.support.chart import CHART, DEPLOY

TOP = DEPLOY.parent
GUIDES = [TOP / "docs" / "operators" / f"{page}.md" for page in ("install", "maintenance", "monitoring")]
DOCKERFILE = (DEPLOY / "Dockerfile").read_text()
COMPOSE = yaml.safe_load((DEPLOY / "compose.yaml").read_text())
PROJECT = tomllib.loads((TOP / "pyproject.toml").read_text())
COMMANDS = [
    json.loads(re.search(r"^CMD (.*)", DOCKERFILE, re.MULTILINE)[1]),
    *(each["command"] for each in COMPOSE["services"].values() if each["image"].startswith("batchyard")),
]


def test_every_variable_is_one_that_the_product_reads():
    used = {
        name
        for file in (*DEPLOY.rglob("*"), *GUIDES)
        if file.is_file() and file.name != ".env"
        for name in re.findall(r"BATCHYARD_[A-Z_]+", file.read_text())
    }
    source = "".join(file.read_text() for file in (TOP / "platform").rglob("*.py"))
    assert used and {name for name in used if f'"{name}"' not in source} == set()


@pytest.mark.parametrize("arguments", COMMANDS, ids=" ".join)
def test_every_command_line_can_be_parsed(arguments):
    name, *rest = arguments
    typer.main.get_command(app).commands[name].make_context(name, list(rest))
    assert name == "serve" or rest[0] in get_commands()


def test_the_notes_and_the_manual_name_commands_that_exist():
    text = "".join(file.read_text() for file in (CHART / "templates" / "NOTES.txt", *GUIDES))
    named = set(re.findall(r"batchyard manage (\w+)", text))
    assert named and named <= get_commands().keys()


def test_all_name_the_packages_version():
    version, described = PROJECT["project"]["version"], yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert (described["appVersion"], COMPOSE["services"]["web"]["image"]) == (version, f"batchyard:{version}")


def test_the_builder_gets_all_that_the_wheel_is_made_of():
    let_in = set(re.findall(r"^!(.*)", (TOP / ".dockerignore").read_text(), re.MULTILINE))
    packages = PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    assert {each.partition("/")[0] for each in packages} | {PROJECT["project"]["readme"]} <= let_in


def test_the_image_and_the_chart_run_as_one_user_who_is_not_root():
    context = yaml.safe_load((CHART / "values.yaml").read_text())["pods"]["securityContext"]
    assert context["runAsUser"] > 0
    assert f"\nUSER {context['runAsUser']}:{context['runAsGroup']}\n" in DOCKERFILE
