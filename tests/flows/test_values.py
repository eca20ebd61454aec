import subprocess

import pytest

from batchyard.cluster.local.variables import environment_for, expand
from tests.support.manifests import GPU, template

HOSTILE = "a  b'\"; echo $(HOME) `id` $HOME $$ ${{ params.x }} * \\\n#"


def submit(api, made, status=201, **parameters):
    return api.ok("POST", f"templates/{api.apply(made)[0]}/submit/", {"parameters": parameters}, status)


def output_of(job):
    """With Kubernetes' own expansion of variables."""
    [container] = job["manifest"]["spec"]["tasks"][0]["template"]["spec"]["containers"]
    variables = environment_for({}, container)
    command = [expand(each, variables) for each in container["command"] + container.get("args", [])]
    return subprocess.run(command, env=variables, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize(
    "command",
    [
        ["sh", "-c", "printf %s ${{ params.x }}"],
        ["sh", "-c", 'printf %s "${{ params.x }}"'],
        ["sh", "-c", "printf %s '${{ params.x }}'"],
        ["sh", "-c", '# it\'s a comment\nprintf %s "$(printf %s ${{ params.x }})"'],
        ["env", "/bin/bash", "-euo", "pipefail", "-c", "printf %s ${{ params.x }}"],
        ["sh", "-c", 'printf %s "$1"', "sh", "${{ params.x }}"],
        ["printf", "%s", "${{ params.x }}"],
        ["bash", "-Eeuo", "pipefail", "-c", "printf %s ${{ params.x }}"],
        ["bash", "-Eec", "printf %s ${{ params.x }}"],
        ["bash", "-c", "-e", "--", "printf %s ${{ params.x }}"],
        ["sh", "-c", 'printf %s "`printf %s ${{ params.x }}`"'],
        ["sh", "-c", ": $(((1 + 2) * 3)) \"((\" '(('; printf %s ${{ params.x }}"],
    ],
)
def test_a_value_stays_data(api, command):
    assert output_of(submit(api, template(parameters=[{"name": "x"}], command=command), x=HOSTILE)) == HOSTILE


def test_a_value_takes_the_type_of_its_field(api):
    parameters = [{"name": "n", "default": 2}, {"name": "rest", "default": ["a b", 1.5]}]
    n = "${{ params.n }}"
    made = template(
        parameters=parameters,
        replicas=n,
        gpu=n,
        command=["printf", "%s,", n, "$${{"],
        args="${{ params.rest }}",
    )
    job = submit(api, made, n="4")
    [task] = job["manifest"]["spec"]["tasks"]
    assert (task["replicas"], task["template"]["spec"]["containers"][0]["resources"]["limits"]) == (
        4,
        {GPU: "4"},
    )
    assert output_of(job) == "4,${{,a b,1.5,"


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({}, "parameters.size: is required"),
        ({"size": "huge"}, "must be one of small, large"),
        ({"size": "small", "szie": 1}, "did you mean size?"),
    ],
)
def test_a_bad_argument_is_named(api, given, cause):
    made = template(parameters=[{"name": "size", "choices": ["small", "large"]}])
    assert cause in submit(api, made, 400, **given)["detail"]


def test_a_template_is_its_owners_to_change(alice, bob):
    [key] = alice.apply(template())
    assert bob.apply(template(script="mine")) != [key]
    assert bob.send("DELETE", f"templates/{key}/").status in (403, 404)
    assert alice.send("POST", "templates/", template(script="again")).status == 409
    assert "better" in str(alice.ok("PUT", f"templates/{key}/", template(script="better"))["manifest"])


X = [{"name": "x"}]


def test_a_value_stays_data_beside_empty_args(api):
    made = template(parameters=X, script="printf %s ${{ params.x }}", args=None)
    assert output_of(submit(api, made, x=HOSTILE)) == HOSTILE


def test_a_value_stays_data_in_probes_and_hooks(api):
    handler = {"exec": {"command": ["sh", "-c", "printf %s ${{ params.x }}"]}}
    made = template(parameters=X, readinessProbe=handler, lifecycle={"preStop": handler})
    [container] = submit(api, made, x=HOSTILE)["manifest"]["spec"]["tasks"][0]["template"]["spec"][
        "containers"
    ]
    for each in (container["readinessProbe"], container["lifecycle"]["preStop"]):
        printed = subprocess.check_output(
            each["exec"]["command"], env=environment_for({}, container), text=True
        )
        assert printed == HOSTILE


def test_arithmetic_takes_whole_numbers_only(api):
    made = template(parameters=X, script='printf %s "$(( (${{ params.x }} + 1) * 2 ))"')
    assert output_of(submit(api, made, x="20")) == "42"
    assert "must be a whole number" in submit(api, made, 400, x="a[$(id)]")["detail"]


@pytest.mark.parametrize(
    "command",
    [
        ["perl", "-e", "1;", "-e", "print '${{ params.x }}'"],
        ["perl", "-t", "-e", "print '${{ params.x }}'"],
        ["ruby", "-r", "json", "-e", "puts '${{ params.x }}'"],
        ["node", "--eval=console.log('${{ params.x }}')"],
        ["node", "--title=${{ params.x }}", "-e", "console.log('${{ params.x }}')"],
        ["python3", "-cprint('${{ params.x }}')"],
    ],
)
def test_a_value_in_a_program_is_refused(api, command):
    answer = api.send("POST", "apply/", template(parameters=X, command=command))
    assert "would run a value as code" in answer.refusal[1]


def test_a_list_inside_a_command_is_refused(api):
    answer = api.send("POST", "apply/", template(parameters=X, command=["echo", ["${{ params.x }}"]]))
    assert "command[1]: must be text" in answer.refusal[1]


@pytest.mark.parametrize(
    ("kind", "text", "read"),
    [
        ("number", ".5", "0.5"),
        ("number", "1e-3", "0.001"),
        ("integer", "007", "7"),
        ("boolean", "True", "true"),
    ],
)
def test_text_is_read_as_people_type_it(api, kind, text, read):
    made = template(parameters=[{"name": "x", "type": kind}], script="printf %s ${{ params.x }}")
    assert output_of(submit(api, made, x=text)) == read


def test_a_script_for_the_images_entry_point_takes_only_plain_values(api):
    script = template(parameters=[{"name": "who"}], command=None, args=["-c", "echo hello ${{ params.who }}"])
    path = f"templates/{api.apply(script)[0]}/submit/"
    status, detail = api.send("POST", path, {"parameters": {"who": "a; id"}}).refusal
    assert (status, "name the shell in `command`" in detail) == (400, True)
    job = api.ok("POST", path, {"parameters": {"who": "world"}}, 201)
    assert (
        job["manifest"]["spec"]["tasks"][0]["template"]["spec"]["containers"][0]["args"][1]
        == "echo hello world"
    )
