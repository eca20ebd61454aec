"""A round: ask Prometheus, find each series' node, and write what has changed."""

import asyncio
import logging
import threading
import time
from collections.abc import Mapping
from math import inf

from django.conf import settings
from django.db import connection as database
from django.utils import timezone

from batchyard.cluster.back_end import back_end
from batchyard.cluster.interface import ClusterError, Object
from batchyard.cluster.kubernetes.connection import Connection
from batchyard.config.file import load_configuration
from batchyard.core.environment import SettingError
from batchyard.manifests.metric_names import NODE_LABELS
from batchyard.utilisation import nodes
from batchyard.utilisation.directory import Directory
from batchyard.utilisation.jobs import record_use
from batchyard.utilisation.prometheus import Answers, Prometheus, Sample, ask
from batchyard.utilisation.writes import plan_writes

logger = logging.getLogger(__name__)

_ADDRESS_SECONDS = 600


class Collector:
    """The annotations are all that a round goes by, so any worker can take the next one."""

    def __init__(self) -> None:
        self._busy = threading.Lock()
        self._addresses: dict[str, list[str]] = {}
        self._addresses_until = -inf
        self._told: set[str] = set()

    def start_round(self) -> None:
        """Starts a round on a thread, so that flows never wait for Prometheus, unless one is running."""
        if self._busy.acquire(blocking=False):
            threading.Thread(target=self._run_and_release, name="utilisation", daemon=True).start()

    def run_round(self) -> list[str]:
        """What went wrong. A problem is logged when it begins, and not again while it lasts."""
        problems: list[str] = []
        self._collect_for_jobs(problems)
        if not back_end().has_api_server:
            problems.append("BATCHYARD_PROMETHEUS_URL gives no readings of the local back end's nodes")
        else:
            try:
                asyncio.run(self._collect(problems))
            except (ClusterError, SettingError) as error:
                problems.append(f"nodes cannot be annotated: {error}")
        for problem in problems:
            if problem not in self._told:
                logger.warning("%s", problem)
        if self._told and not problems:
            logger.info("utilisation is being read again")
        self._told = set(problems)
        return problems

    def _run_and_release(self) -> None:
        try:
            self.run_round()
        except Exception:
            logger.exception("reading utilisation failed")
        finally:
            database.close()
            self._busy.release()

    def _collect_for_jobs(self, problems: list[str]) -> None:
        queries, now = load_configuration(settings.CONFIG_FILE).utilisation.job_queries, timezone.now()
        record_use(asyncio.run(_ask(queries, problems, " for jobs")).samples, now)

    async def _collect(self, problems: list[str]) -> None:
        configuration, now = load_configuration(settings.CONFIG_FILE), time.time()
        collection = configuration.utilisation
        labels = ", ".join(collection.node_labels)
        queries = {name: each.text.replace(NODE_LABELS, labels) for name, each in collection.queries.items()}
        samples, faults = await _ask(queries, problems)
        if not any(samples.values()):
            if not faults:
                problems.append("Prometheus has no series for any of the utilisation queries")
            return
        connection = Connection(settings.KUBECONFIG)
        try:
            known, names = await nodes.list_metadata(connection), collection.node_labels
            measured, strays = _by_node(samples, Directory(known, {}), names)
            if strays:
                addresses = await self._addresses_of(connection, known)
                measured, strays = _by_node(samples, Directory(known, addresses), names)
            problems += [
                f"no series of {name} names a node in its labels {labels}"
                for name in sorted(strays)
                if not any(name in values for values in measured.values())
            ]
            await nodes.annotate(
                connection, plan_writes(known, measured, now, collection, configuration.scheduler)
            )
        finally:
            await connection.close()

    async def _addresses_of(self, connection: Connection, known: list[Object]) -> dict[str, list[str]]:
        """Caches the nodes' addresses, which seldom change and cost a listing of whole nodes."""
        if time.monotonic() >= self._addresses_until or any(
            each["uid"] not in self._addresses for each in known
        ):
            self._addresses = await nodes.list_addresses(connection)
            self._addresses_until = time.monotonic() + _ADDRESS_SECONDS
        return self._addresses


async def _ask(queries: Mapping[str, str], problems: list[str], purpose: str = "") -> Answers:
    source = Prometheus(settings.PROMETHEUS_URL, settings.PROMETHEUS_TOKEN_FILE, settings.PROMETHEUS_CA_FILE)
    answers = await ask(source, queries)
    for fault in sorted(set(answers.faults.values())):
        names = ", ".join(sorted(name for name, each in answers.faults.items() if each == fault))
        problems.append(f"Prometheus gives no {names}{purpose}: {fault}")
    return answers


def _by_node(
    samples: Mapping[str, list[Sample]], directory: Directory, labels: tuple[str, ...]
) -> tuple[dict[str, dict[str, float]], set[str]]:
    """The highest value of each reading on each node, and the readings with a series that names no node."""
    measured: dict[str, dict[str, float]] = {}
    strays = set()
    for name, series in samples.items():
        for each in series:
            if node := directory.node_of(each.labels, labels):
                values = measured.setdefault(node, {})
                values[name] = max(each.value, values.get(name, -inf))
            else:
                strays.add(name)
    return measured, strays


COLLECTOR = Collector()
