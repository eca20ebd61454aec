"""The configuration file's `extenders`, which are written as kube-scheduler's are."""

import ssl
from contextlib import suppress
from urllib.parse import urlsplit

from batchyard.manifests.durations import read_seconds
from batchyard.manifests.field import Field
from batchyard.manifests.metadata import dns_label
from batchyard.manifests.pod_template import check_unique_names
from batchyard.manifests.quantities import check_resource_name
from batchyard_scheduler.extenders.settings import Endpoint, ExtenderSettings

_VERBS = ("filterVerb", "prioritizeVerb", "preemptVerb", "bindVerb")
_LONGEST_TIMEOUT = 30  # a cycle waits for the answer


def read_extenders(field: Field) -> tuple[ExtenderSettings, ...]:
    entries = field.items()
    extenders = tuple(_extender(entry, str(number)) for number, entry in enumerate(entries, 1))
    check_unique_names(
        [entry["name"].holding(each.name) for entry, each in zip(entries, extenders, strict=True)], "extender"
    )
    for entry in [each for each in entries if each["bindVerb"].text()][1:]:
        entry["bindVerb"].fail("only one extender can bind")
    return extenders


def tls_context(endpoint: Endpoint) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=endpoint.ca_file or None)
    if endpoint.cert_file:
        context.load_cert_chain(endpoint.cert_file, endpoint.key_file or None)
    if endpoint.is_insecure:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def _extender(entry: Field, default_name: str) -> ExtenderSettings:
    entry.only(
        "name", "urlPrefix", *_VERBS, "weight", "httpTimeout", "nodeCacheCapable", "managedResources",
        "ignorable", "enableHTTPS", "tlsConfig",
    )  # fmt: skip
    filter_verb, prioritize_verb, preempt_verb, bind_verb = verbs = [entry[each].text() for each in _VERBS]
    if not any(verbs):
        entry.fail(f"needs one of {', '.join(_VERBS)}")
    managed = [each.only("name", "ignoredByScheduler") for each in entry["managedResources"].items()]
    for each in managed:
        check_resource_name(each["name"], each["name"].required().text())
        if "/" not in each["name"].value:
            each["name"].fail("must be an extended resource, such as example.com/fpga")
    return ExtenderSettings(
        dns_label(entry["name"], default_name),
        filter_verb,
        prioritize_verb,
        preempt_verb,
        bind_verb,
        weight=entry["weight"].integer(1, low=1, high=1000),
        managed_resources=tuple(each["name"].value for each in managed),
        ignored_resources=tuple(
            each["name"].value for each in managed if each["ignoredByScheduler"].boolean()
        ),
        is_ignorable=entry["ignorable"].boolean(),
        endpoint=_endpoint(entry),
    )


def _endpoint(entry: Field) -> Endpoint:
    url, scheme = entry["urlPrefix"].required().text().rstrip("/"), ""
    with suppress(ValueError):
        parts = urlsplit(url)
        scheme = parts.scheme if parts.hostname and parts.port != 0 else ""
    if scheme not in ("http", "https"):
        entry["urlPrefix"].fail("must be an address that starts with http:// or https://")
    tls = entry["tlsConfig"].only("caFile", "certFile", "keyFile", "insecure")
    if scheme != "https" and (entry["enableHTTPS"].boolean() or tls):
        entry["urlPrefix"].fail("must start with https:// when enableHTTPS or tlsConfig is set")
    timeout = read_seconds(entry["httpTimeout"], 5)
    if not 0 < timeout <= _LONGEST_TIMEOUT:
        entry["httpTimeout"].fail(f"must be above 0 and at most {_LONGEST_TIMEOUT}s")
    endpoint = Endpoint(
        url,
        timeout,
        entry["nodeCacheCapable"].boolean(),
        tls["caFile"].text(),
        tls["certFile"].text(),
        tls["keyFile"].text(),
        tls["insecure"].boolean(),
    )
    try:
        if tls:
            tls_context(endpoint)
    except OSError as error:
        tls.fail(f"its files cannot be used: {error.strerror or error}")
    return endpoint
