from batchyard.reports.metering import roll_up
from tests.support.history import at, ran, set_time
from tests.support.manifests import job


def test_a_pod_on_a_dead_node_is_charged_only_until_it_should_have_stopped(api, monkeypatch):
    key = api.submit(job())
    stuck = ran(key, 0, None)
    set_time(monkeypatch, 5)
    roll_up()
    stuck.update(stuck_since=at(2))
    ran(key, 0, 20, gpu=10).update(stuck_since=at(3))  # its node was removed much later
    set_time(monkeypatch, 30)
    roll_up()
    assert api.get("usage/?from=2025-01-01&to=2025-12-31")["total"]["gpuHours"] == 32
