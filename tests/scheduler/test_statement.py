from tests.scheduler.world import World, job, node


def open_session():
    world = World([node("n1", gpu=4), node("n2", gpu=4)], [job("a", replicas=4, gpu=1)])
    return world, world.scheduler.open_session(now=0)


def state_of(snapshot):
    return (
        snapshot.free.tolist(),
        dict(snapshot.queue_usage.held("default")),
        dict(snapshot.allocation_of("a").pods),
    )


def test_a_rollback_returns_to_its_checkpoint_and_a_commit_keeps_the_rest():
    world, session = open_session()
    [task] = world.runs["a"].job.tasks
    with session.statement(world.runs["a"].job) as statement:
        statement.place(statement.job, task, "n1")
        kept, checkpoint = state_of(session.snapshot), statement.checkpoint()
        statement.place(statement.job, task, "n2")
        statement.rollback(checkpoint)
        statement.commit()
    assert state_of(session.snapshot) == kept
    assert [[each.node for each in decision.placements] for decision in session.decisions] == [["n1"]]


def test_a_statement_that_is_not_committed_leaves_no_trace():
    world, session = open_session()
    before = state_of(session.snapshot)
    with session.statement(world.runs["a"].job) as statement:
        statement.place(statement.job, world.runs["a"].job.tasks[0], "n1")
    assert (state_of(session.snapshot), session.decisions) == (before, [])


def test_a_decision_that_is_never_stored_leaves_the_cache_as_it_was():
    world, _ = open_session()
    before = state_of(world.cache.state)
    assert next(world.scheduler.cycle(0)).decisions
    assert state_of(world.cache.state) == before
    assert world.settle() == {"a": 4}
