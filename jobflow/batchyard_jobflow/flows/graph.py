"""How a flow's steps depend on and refer to each other."""

from graphlib import CycleError, TopologicalSorter

from batchyard.manifests.field import Field, nearest
from batchyard_jobflow.flows.spec import FlowSpec, StepSpec
from batchyard_jobflow.job_templates.parameters import refuse_reference
from batchyard_jobflow.job_templates.references import references_in

_FLOW_FACTS = ("flow.name", "flow.id")


def running_order(steps: list[StepSpec]) -> list[str]:
    """The steps' names, ordered by depth in the graph and then as they were written."""
    position = {step["name"]: number for number, step in enumerate(steps)}
    sorter = TopologicalSorter({step["name"]: step["dependsOn"] for step in steps})
    sorter.prepare()
    order: list[str] = []
    while ready := sorter.get_ready():
        order += sorted(ready, key=position.__getitem__)
        sorter.done(*ready)
    return order


def check_graph(written: list[Field], spec: FlowSpec) -> None:
    steps = {step["name"]: step for step in spec["steps"]}
    places = dict(zip(steps, written, strict=True))
    for name, step in steps.items():
        for other in step["dependsOn"]:
            if other not in steps:
                places[name]["dependsOn"].fail(
                    f"step {name} depends on {other[:100]}, but there is no such step{nearest(other, steps)}"
                )
    try:
        order = running_order(spec["steps"])
    except CycleError as error:
        cycle = error.args[1][::-1]
        places[cycle[0]]["dependsOn"].fail(f"makes a cycle: {' -> '.join(cycle)}")

    bits = {name: 1 << number for number, name in enumerate(order)}
    before = dict.fromkeys(order, 0)
    known = {*_FLOW_FACTS, *(f"params.{each['name']}" for each in spec["parameters"])}
    for name in order:
        for other in steps[name]["dependsOn"]:
            before[name] |= before[other] | bits[other]
        for reference, place in references_in(places[name]):
            match reference.split(".", 3):
                case ["steps", other, "phase" | "message"] | ["steps", other, "outputs", _]:
                    if other not in steps:
                        place.fail(f"refers to step {other}, but there is none{nearest(other, steps)}")
                    if not before[name] & bits[other]:
                        place.fail(f"refers to step {other}, on which step {name} does not depend")
                case ["item", *_] | ["index"]:
                    if "forEach" not in steps[name] or place.path[len(places[name].path)] == "forEach":
                        place.fail(f"refers to {reference}, which only the jobs of a step with forEach have")
                case _ if reference not in known:
                    refuse_reference(reference, place, known)
