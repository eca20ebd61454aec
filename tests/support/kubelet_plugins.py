"""A device plugin and a DRA driver for the real kubelet. Their few messages are encoded by hand."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import grpc

from tests.support.manifests import GPU

KUBELET = Path("/var/lib/kubelet")


def message(*fields):
    """Each field is a number with text or bytes."""
    encoded = b""
    for number, value in fields:
        value, length = value.encode() if isinstance(value, str) else value, b""
        size = len(value)
        while size > 127:
            length, size = length + bytes([size & 127 | 128]), size >> 7
        encoded += bytes([number << 3 | 2]) + length + bytes([size]) + value
    return encoded


def values(data, number):
    """Of one field, in a message whose fields all have a length."""
    found, at = [], 0
    while at < len(data):
        tag, size, shift = data[at], 0, 0
        while True:
            at += 1
            size, shift = size | (data[at] & 127) << shift, shift + 7
            if data[at] < 128:
                break
        found += [data[at + 1 : at + 1 + size]] * (tag >> 3 == number)
        at += 1 + size
    return found


@contextmanager
def _serving(socket, services):
    server = grpc.server(ThreadPoolExecutor(8))
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler(*each) for each in services.items()]
    )
    socket.parent.mkdir(parents=True, exist_ok=True)
    server.add_insecure_port(f"unix:{socket}")
    server.start()
    try:
        yield
    finally:
        server.stop(0).wait()
        socket.unlink(missing_ok=True)


def _unary(answer):
    return grpc.unary_unary_rpc_method_handler(lambda request, context: answer(request))


@contextmanager
def device_plugin(count):
    """Offers GPUs, and names those of a container in its environment, as NVIDIA's does."""
    over = threading.Event()

    def list_and_watch(request, context):
        yield message(*((1, message((1, f"GPU-{each}"), (2, "Healthy"))) for each in range(count)))
        over.wait()
        yield b""

    def allocate(request):
        names = (b",".join(values(each, 1)) for each in values(request, 1))
        return message(
            *((1, message((1, message((1, "NVIDIA_VISIBLE_DEVICES"), (2, each))))) for each in names)
        )

    methods = {
        "GetDevicePluginOptions": _unary(lambda request: b""),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(list_and_watch),
        "Allocate": _unary(allocate),
    }
    with _serving(KUBELET / "device-plugins/test.sock", {"v1beta1.DevicePlugin": methods}):
        with grpc.insecure_channel(f"unix:{KUBELET}/device-plugins/kubelet.sock") as channel:
            register = channel.unary_unary("/v1beta1.Registration/Register")
            register(message((1, "v1beta1"), (2, "test.sock"), (3, GPU)), timeout=30)
        try:
            yield
        finally:
            over.set()


@contextmanager
def dra_driver(name):
    """Yields the names of the claims that are prepared now."""
    socket, prepared, registered = KUBELET / f"plugins_registry/{name}.sock", set(), threading.Event()

    def answer(request, change):
        for claim in values(request, 1):
            change(values(claim, 3)[0].decode())
        return message(*((1, message((1, values(each, 2)[0]), (2, b""))) for each in values(request, 1)))

    info = message((1, "DRAPlugin"), (2, name), (3, str(socket)), (4, "v1.DRAPlugin"))
    services = {
        "pluginregistration.Registration": {
            "GetInfo": _unary(lambda request: info),
            "NotifyRegistrationStatus": _unary(lambda request: registered.set() or b""),
        },
        "k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin": {
            "NodePrepareResources": _unary(lambda request: answer(request, prepared.add)),
            "NodeUnprepareResources": _unary(lambda request: answer(request, prepared.discard)),
        },
    }
    with _serving(socket, services):
        assert registered.wait(60)
        yield prepared
