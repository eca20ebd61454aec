"""An extender is shown another operator's pod as it is, and may bind it."""

from contextlib import closing

import pytest

from tests.support.extender import Extender
from tests.support.kube import PODS
from tests.support.manifests import node
from tests.support.operators import Operators, external_pod


@pytest.mark.apiserver
def test_an_extender_filters_and_binds_another_operators_pod(kube, control, api):
    binds = []

    def bind(arguments):
        binds.append(arguments["PodUID"])
        body = {"metadata": {"name": arguments["PodName"]}, "target": {"name": arguments["Node"]}}
        kube.call("POST", f"{PODS}/{arguments['PodName']}/binding", body)
        return {}

    with closing(Extender()) as extender:
        extender.verbs = {
            "filter": lambda arguments: {"nodenames": [arguments["Pod"]["metadata"]["annotations"]["wants"]]},
            "bind": bind,
        }
        kube.add_nodes(node("n1"), node("n2"), node("n3"))
        control.configure(extenders=[extender.settings(nodeCacheCapable=True)])
        control.on_cluster(kube.config)
        operators = Operators(kube, api)
        operators.add(external_pod("picky", annotations={"wants": "n2"}))
        (pod,) = operators.bound("picky")
        assert (pod["spec"]["nodeName"], binds) == ("n2", [pod["metadata"]["uid"]])
