"""What the lease holder does in each tick: sync, reconcile, schedule, publish."""

import time
from contextlib import nullcontext
from functools import partial
from uuid import UUID

from django.conf import settings

from batchyard.cluster.back_end import back_end
from batchyard.controller.adoption.adopter import Adopter
from batchyard.controller.adoption.driver import AdoptedJobDriver
from batchyard.controller.autoscaling.controller import AutoscalingController
from batchyard.controller.binder.binder import Binder
from batchyard.controller.binder.operations import Expectations
from batchyard.controller.clock import Clock
from batchyard.controller.cycle import CycleRunner
from batchyard.controller.devices.controller import DeviceController
from batchyard.controller.drafts import DraftChecker
from batchyard.controller.extenders.client import ExtenderClient
from batchyard.controller.extenders.subjects import Subjects
from batchyard.controller.informer.informer import Informer
from batchyard.controller.installation import claim_cluster
from batchyard.controller.node_failures import NodeFailures
from batchyard.controller.objects.controller import ObjectController
from batchyard.controller.objects.kinds import served_kinds
from batchyard.controller.periodic import Interval, PeriodicTasks, sync_period
from batchyard.controller.publishers.calendar import CalendarSync
from batchyard.controller.publishers.pod_groups import PodGroupUpdater
from batchyard.controller.publishers.status import StatusPublisher
from batchyard.controller.reconciler.driver import Drivers
from batchyard.controller.reconciler.dry_runs import DryRunner
from batchyard.controller.reconciler.jobs import Reconciler
from batchyard.controller.reconciler.own_jobs import OwnJobDriver
from batchyard.controller.standby import Warm
from batchyard.controller.transfers.transfers import Transfers
from batchyard.controller.volcano.takeover import Takeover
from batchyard.core.garbage_collection import gc_paused
from batchyard.insights.queries import drop_abandoned_queries
from batchyard.jobs import store
from batchyard.jobs.access import cluster_priority_class
from batchyard.jobs.models import Artifacts, BindRequest, Job
from batchyard.jobs.pods.files import HelperSettings
from batchyard.jobs.pods.manifest import Target
from batchyard.leadership.lease import Term
from batchyard.leadership.models import Query
from batchyard.leadership.wakeups import send_soon
from batchyard.metrics.recorder import Recorder
from batchyard.queues.policy import current_policy
from batchyard.queues.scheduling import Policy
from batchyard.reports import use
from batchyard_scheduler.framework.plugin import Plugins
from batchyard_scheduler.framework.timing import Stopwatch
from batchyard_scheduler.scheduler import Scheduler

_DUE_PER_TICK = 5000
_UNHURRIED_PER_TICK = 100
_DRY_RUN_WAIT_SECONDS = 1.0


class Leader:
    """Holds whatever needs the lease. The scheduler and the informer do not, so they are passed in."""

    def __init__(
        self, term: Term, scheduler: Scheduler, informer: Informer, clock: Clock, warm: Warm | None = None
    ) -> None:
        self._term, self._scheduler, self._informer, self._clock = term, scheduler, informer, clock
        metrics = Recorder(term)
        scheduler.stopwatch = Stopwatch(time.perf_counter, metrics.observe)
        self._policy = Policy(())  # read anew in each tick
        target = Target(
            informer.installation,
            back_end().pods_share_host,
            informer.cache.namespaces.uids,
            lambda job: cluster_priority_class(self._policy, job, informer.cache.priority_classes.values),
            HelperSettings(settings.HELPER_IMAGE, settings.ARTIFACT_SECONDS),
        )
        self._adopter = adopter = Adopter(term, informer, clock)
        self._dry_runner, self._expectations = DryRunner(informer, target), Expectations(target, clock)
        self._transfers, patience = Transfers(informer, clock), scheduler.config.stuck_pod_seconds
        drivers = Drivers(
            OwnJobDriver(informer, self._dry_runner, self._expectations, self._transfers, patience),
            AdoptedJobDriver(informer, adopter, self._expectations, patience),
        )
        subjects = Subjects(informer, scheduler.cache, drivers, target)
        self._extenders = ExtenderClient(scheduler.config.extenders, informer.loop, subjects)
        self._autoscaling = AutoscalingController(scheduler, informer, metrics, clock)
        binding = Plugins([*self._autoscaling.binding_plugins, self._extenders, *scheduler.plugins.all])
        self._devices = DeviceController(term, scheduler.cache, informer, target)
        self._binder = Binder(term, informer, binding, self._devices, metrics)
        self._reconciler = Reconciler(term, scheduler, informer, self._binder, drivers, metrics, clock)
        drafts = DraftChecker(scheduler, DryRunner(informer, target))
        self._cycle = CycleRunner(term, scheduler, self._reconciler, self._extenders, drafts, metrics)
        self._status = StatusPublisher(term, scheduler, informer, adopter, self._autoscaling, metrics, clock)
        self._calendar = CalendarSync(term, scheduler, clock)
        self._takeover = takeover = Takeover(term, informer, adopter, target, clock)
        self._objects = ObjectController(
            term, informer.cluster, informer.loop, served_kinds() + takeover.kinds()
        )
        self._pod_groups = PodGroupUpdater(
            informer.cluster, informer.loop, adopter.grouper, lambda: takeover.is_serving, clock
        )
        failures = NodeFailures(term, scheduler.cache, clock)
        self._reconciler.observers += [lambda _, job: self._pod_groups.see(job), failures.see]
        self._before_cycle, self._periodic = PeriodicTasks(clock), PeriodicTasks(clock)
        self._before_cycle.every(sync_period() / 2, failures.sync)
        self._periodic.every(sync_period(), self._pod_groups.update)
        self._periodic.every(sync_period() / 2, self._devices.tidy)
        if settings.PROMETHEUS_URL:
            self._before_cycle.every(10, self._read_idle_jobs)
        self._periodic.every(600, self._tidy)
        for task, period in settings.PERIODIC_TASKS.items():
            self._periodic.every(period, partial(send_soon, task))
        self._deferral = Interval(clock, sync_period() * 0.9)
        self._listings = 0  # of pods, that have been acted on
        self._unsettled = warm.others if warm else None  # these are reconciled before the first decision
        self._unhurried = warm.running if warm else set()  # they are reconciled after the first decisions
        self._cluster_id = self._wrong_cluster = ""

    @property
    def problem(self) -> str:
        return self._informer.cache.problem or self._wrong_cluster

    def tick(self) -> None:
        """Applies what has changed and runs one cycle. Sets the wake event if work is left."""
        if self._unsettled is None:  # while the cluster is being listed
            with gc_paused():
                waiting = self._reconciler.load_backlog()
                self._unsettled = set(map(UUID, store.revisions())) - waiting
        self._informer.sync()
        if (cluster_id := self._informer.cache.cluster_id) != self._cluster_id:
            self._wrong_cluster = claim_cluster(cluster_id)
            self._cluster_id = "" if self._wrong_cluster else cluster_id
        if self.problem:
            self._reconciler.unseen_since = self._reconciler.unseen_since or self._clock.now()
            return
        self._objects.serve(cluster_id)
        with self._objects.yielding(), nullcontext() if self._listings else gc_paused():
            self._schedule()
        self._reconciler.unseen_since = None

    def drain(self, seconds: float) -> None:
        self._binder.drain(seconds)

    def close(self) -> None:
        self._cycle.close()
        self._objects.close()
        self._takeover.close()
        self._pod_groups.close()
        self._status.close()
        self._autoscaling.close()
        self._binder.close()
        self._devices.close()
        self._transfers.close()
        self._extenders.close()

    def _schedule(self) -> None:
        # Queries are read first, so that whatever was stored before a query counts in its answer.
        queries = list(Query.objects.filter(answer=""))
        self._find_work()
        self._policy = current_policy()
        self._scheduler.cache.set_queues(self._policy.tree.given)
        self._calendar.read(self._policy)
        self._takeover.catch_up()
        self._adopter.catch_up()
        self._reconciler.catch_up()
        self._informer.work.add_all(self._dry_runner.collect(_DRY_RUN_WAIT_SECONDS))
        self._reconciler.catch_up()
        self._before_cycle.run_due()
        self._autoscaling.before_cycle()
        self._cycle.run(queries, self._clock.now())
        self._autoscaling.after_cycle()
        if self._cycle.has_work_left or self._unhurried:
            self._informer.events.wake()
        self._calendar.store()
        self._status.publish()
        self._periodic.run_due()

    def _find_work(self) -> None:
        work, listings = self._informer.work, self._informer.cache.pods.listings
        if not self._listings:
            found = {*self._informer.cache.pods.strays, *(self._unsettled or ())}
            found.update(Job.objects.exclude(auxiliary="").values_list("id", flat=True))
            found.update(Artifacts.objects.filter(is_final=False).values_list("job_id", flat=True))
            work.add_all(found - self._unhurried)
            self._unsettled = set()
        elif self._unhurried:
            work.add_all(
                [self._unhurried.pop() for _ in range(min(_UNHURRIED_PER_TICK, len(self._unhurried)))]
            )
        if self._listings and self._listings != listings:
            work.add_all(BindRequest.objects.values_list("pod__job_id", flat=True).distinct())
            # An operation's result may have come and gone while the watch was down.
            work.add_all(self._expectations.forget_all())
        if self._deferral.has_elapsed() or self._listings != listings:
            work.promote_deferred()
        self._listings = listings
        due = Job.objects.filter(due_at__lte=self._clock.now()).order_by("due_at", "id")
        ids = list(due.values_list("id", flat=True)[:_DUE_PER_TICK])
        work.add_all(ids)
        if len(ids) == _DUE_PER_TICK:
            self._informer.events.wake()

    def _read_idle_jobs(self) -> None:
        cache, idle = (
            self._scheduler.cache,
            set(map(str, use.idle(use.IDLE_FOR).values_list("job", flat=True))),
        )
        for key in sorted(idle ^ cache.state.cluster_objects.idle_jobs.keys()):
            cache.set_cluster_object("idle_jobs", key, key in idle or None)

    def _tidy(self) -> None:
        pods = self._informer.cache.pods
        self._informer.work.add_all(pods.strays)  # some may be old enough to delete by now
        pods.drop_old_events()
        self._cycle.diagnoses.drop_unused()
        with self._term.fenced():
            drop_abandoned_queries()
