from tests.support.manifests import job, queue


def test_a_default_queue_exists_and_stays(api):
    assert [each["name"] for each in api.get("queues/")["results"]] == ["default"]
    assert api.send("DELETE", "queues/default/").status == 409


def test_a_queue_is_created_replaced_and_patched(api):
    created = api.ok("POST", "queues/", queue("team", capability={"cpu": "500m"}), 201)
    assert created["spec"]["capability"] == {"cpu": "0.5"}
    assert api.send("POST", "queues/", queue("team")).status == 409
    api.ok("PUT", "queues/team/", queue("team", capability={"cpu": 2, "memory": "1Gi"}))
    api.ok("PATCH", "queues/team/", {"spec": {"capability": {"cpu": None, "pods": 5}}})
    assert api.get("queues/team/")["spec"]["capability"] == {"memory": "1Gi", "pods": "5"}


def test_a_bad_edit_changes_nothing(api):
    api.apply(queue("team", capability={"cpu": 2}))
    assert "a name cannot change" in api.send("PUT", "queues/team/", queue("other")).refusal[1]
    assert api.send("PATCH", "queues/team/", {"spec": {"capability": {"cpu": "lots"}}}).status == 400
    assert api.get("queues/team/")["spec"]["capability"] == {"cpu": "2"}


def test_a_queue_is_deleted_only_without_unfinished_jobs_and_their_history_stays(api):
    [job_id] = api.apply(queue("team"), job(queue="team"))
    assert api.send("DELETE", "queues/team/").status == 409
    api.cancel(job_id)
    api.ok("DELETE", "queues/team/", status=204)
    assert api.send("GET", "queues/team/").refusal == (404, "there is no queue team")
    assert api.job(job_id)["queue"] == "team"
