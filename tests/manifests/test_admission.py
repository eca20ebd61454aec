import copy
import random

import pytest

from batchyard.core.errors import Invalid
from batchyard.manifests.field import Field
from batchyard.manifests.kinds import admit, warnings_of
from tests.support.manifests import GPU, container, job, node, priority_class, queue, task


def test_defaults_are_filled():
    written = job(tasks=[{"template": {"spec": {"containers": [container()]}}}, task(replicas=4, minimum=2)])
    manifest = admit(Field(written)).manifest
    spec = manifest["spec"]
    assert (manifest["metadata"]["namespace"], spec["queue"], spec["minAvailable"]) == (
        "default",
        "default",
        3,
    )
    assert [(each["name"], each["replicas"], each["minAvailable"]) for each in spec["tasks"]] == [
        ("default0", 1, 1),
        ("worker", 4, 2),
    ]
    assert spec["tasks"][0]["template"]["spec"]["restartPolicy"] == "Never"


def required(**requirement):
    terms = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "size"} | requirement]}]}
    return {"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}}


REFUSALS = [
    (
        job() | {"kind": "job"},
        "kind: must be PriorityClass or Queue or Reservation or Group or QueueRole or Job or JobTemplate "
        "or JobFlow or "
        "CronJob or Node, not 'job'; did you mean Job?",
    ),
    (job() | {"apiVersion": "batch/v1"}, "apiVersion: must be one of batchyard.io/v1"),
    (job("My_Job"), "metadata.name: 'My_Job' is not a valid name"),
    (job("job\n"), "metadata.name: 'job\\n' is not a valid name"),
    (job("a" * 53, replicas=101), "-worker-100 would exceed 63 characters"),
    (job(spec={"tasks": []}), "spec.tasks: is required"),
    (job(spec={"minAvaliable": 1}), "spec.minAvaliable: is not a known field; did you mean minAvailable?"),
    (job(spec={"minAvailable": 2}), "spec.minAvailable: is 2, more than the replicas of all tasks (1)"),
    (job(tasks=[task(), task()]), "spec.tasks[1].name: duplicate task name 'worker'"),
    (job(replicas=-1), "spec.tasks[0].replicas: must be between 0 and"),
    (job(replicas=True), "replicas: must be a whole number, not true"),
    (job(replicas=0), "a job has from 1 to 20,000 pods"),
    (job(replicas=20_001), "have 20,001 replicas in all"),
    (job(minimum=2), "spec.tasks[0].minAvailable: is 2, more than the task's replicas (1)"),
    (job(pod={"containers": []}), "template.spec.containers: is required"),
    (job(pod={"containers": [container(), container()]}), "duplicate container name 'main'"),
    (job(pod={"restartPolicy": "Always"}), "restartPolicy: must be one of Never, OnFailure"),
    (job(pod={"schedulingGates": [{"name": "a"}]}), "schedulingGates: cannot be used"),
    (job(pod={"tolerations": [{"value": "a"}]}), "must be Exists when there is no key"),
    (job(pod=required(operator="Lt", values=["60%"])), "values: must be one whole number"),
    (job(pod=required(operator="In")), "values: is required"),
    (job(image=""), "containers[0].image: is required"),
    (job(comand=["a"]), "containers[0].comand: is not a known field; did you mean command?"),
    (job(command="ls -l"), "command: must be a list, not 'ls -l'"),
    (job(env=[{"name": "A", "value": 1}]), "env[0].value: must be text, not 1; put it in quotes"),
    (job(volumeMounts=[{"name": "data", "mountPath": "/d"}]), "the pod has no volume 'data'"),
    (job(memory="4GB"), "limits.memory: '4GB' is not a quantity"),
    (job(gpu=1.5), f"limits.{GPU}: must be a whole number"),
    (job(resources={"limits": {"gpu": 1}}), f"did you mean {GPU}?"),
    (job(resources={"requests": {GPU: 1}}), "needs an equal limit"),
    (
        job(resources={"requests": {"cpu": 2}, "limits": {"cpu": 1}}),
        "requests.cpu: 2 is above the limit of 1",
    ),
    (job(spec={"policies": [{"action": "AbortJob"}]}), "needs either an event or an exitCode"),
    (job(spec={"policies": [{"exitCode": 0, "action": "AbortJob"}]}), "exitCode: must be between 1 and"),
    (
        job(spec={"policies": [{"event": "PodFailed", "action": "Retry"}]}),
        "action: must be one of RestartJob",
    ),
    (job(spec={"policies": [{"event": "PodFailed", "action": "AbortJob"}] * 2}), "duplicate event PodFailed"),
    (job(spec={"policies": [{"events": ["*", "PodFailed"], "action": "AbortJob"}]}), "the event * cannot"),
    (job(spec={"minSuccess": 2}), "minSuccess: is 2, more than the replicas"),
    (job(spec={"plugins": {"pytroch": []}}), "is not a job plugin; did you mean pytorch?"),
    (job(spec={"plugins": {"mpi": []}}), "needs a task named master"),
    (job(spec={"plugins": {"pytorch": ["--prot=1"]}}), "is not a flag of this plugin; did you mean port?"),
    (job(spec={"plugins": {"pytorch": ["--port=1; id"]}}), "must be a whole number"),
    (job(spec={"volumes": [{"mountPath": "/a"}]}), "needs either volumeClaimName or volumeClaim"),
    (job(fields={"dependsOn": {"name": ["worker"]}}), "dependsOn: makes a cycle: worker -> worker"),
    (job(fields={"dependsOn": {"name": ["wroker"]}}), "there is no task wroker; did you mean worker?"),
    (queue("q", capability={"cpu": -1}), "spec.capability.cpu: -1 is negative"),
    (priority_class("high", None), "value: is required"),
]


@pytest.mark.parametrize(("manifest", "cause"), REFUSALS, ids=[cause[:40] for _, cause in REFUSALS])
def test_a_refusal_names_the_field_and_the_cause(manifest, cause):
    with pytest.raises(Invalid) as refusal:
        admit(Field(manifest))
    assert cause in str(refusal.value)


@pytest.mark.parametrize(
    ("manifest", "warning"),
    [
        (job(memory="512m"), "did you mean 512Mi?"),
        (job(spec={"runningEstimate": "1h"}), "spec.runningEstimate: has no effect"),
        (job(tasks=[task(replicas=4, minimum=2)], spec={"minAvailable": 1}), "so theirs do not apply"),
    ],
)
def test_what_is_accepted_but_not_done_earns_a_warning(manifest, warning):
    [given] = warnings_of([admit(Field(manifest))])
    assert warning in str(given)


def places_in(value):
    for key in (
        list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    ):
        yield value, key
        yield from places_in(value[key])


def test_any_value_in_any_place_is_admitted_or_refused_but_never_crashes():
    pod = required(operator="Gt", values=["1"]) | {"tolerations": [{"key": "a"}], "volumes": [{"name": "v"}]}
    rich = job(pod=pod, cpu=1, gpu=1, env=[{"name": "A", "value": "b"}], ports=[{"containerPort": 1}])
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": 1}}}
    more = {
        "plugins": {"mpi": ["--master", "a"], "svc": ["--inject-hosts-env"]},
        "volumes": [{"mountPath": "/v", "volumeClaim": claim}],
    }
    policies = {"policies": [{"events": ["PodFailed"], "action": "RestartJob", "timeout": "1m"}]}
    tasks = [task(name="a"), task(fields={"dependsOn": {"name": ["a"]}} | policies)]
    kai = queue("k", resources={"gpu": {"quota": 1, "limit": -1}}) | {"apiVersion": "scheduling.run.ai/v2"}
    kai["metadata"]["annotations"] = {
        "volcano.sh/hierarchy": "root/a/b",
        "volcano.sh/hierarchy-weights": "1/2/3",
    }
    samples = [
        job(tasks=tasks, spec=more),
        kai,
        rich,
        queue("q", capability={"cpu": 1}),
        priority_class("p", 1),
        node("n", taints=[]),
    ]
    odd_values = [None, "", "x", -1, 0, 1.5, 10**30, True, [], [None], [[]], {}, {"": None}]
    generator, outcomes = random.Random(2), set()
    for _ in range(3000):
        manifest = copy.deepcopy(generator.choice(samples))
        parent, key = generator.choice(list(places_in(manifest)))
        parent[key] = generator.choice(odd_values)
        try:
            outcomes.add(admit(Field(manifest)).kind)
        except Invalid:
            outcomes.add("refused")
    assert outcomes == {"Job", "Queue", "PriorityClass", "Node", "refused"}
