import os
import pty
import random
import select
import signal
import subprocess
import sys
import termios

import psutil
import pytest

from batchyard_client.errors import ApiError, Conflict, NotFound, TooLarge, Unavailable
from tests.support.manifests import container, job, task
from tests.support.server import clean_environment
from tests.support.waiting import eventually

IDLE = "sleep 999"


class Terminal:
    """The real program on a terminal."""

    def __init__(self, yard, *arguments):
        self.ours, self.theirs = pty.openpty()
        termios.tcsetwinsize(self.ours, (31, 101))
        self.mode, self._text = termios.tcgetattr(self.theirs), b""
        self.process = subprocess.Popen(
            [sys.executable, "-m", "batchyard", *arguments],
            env=clean_environment() | yard.environment(),
            **dict.fromkeys(("stdin", "stdout", "stderr"), self.theirs),
        )

    def type(self, keys):
        os.write(self.ours, keys.encode())

    def read(self):
        while select.select([self.ours], [], [], 0)[0]:
            self._text += os.read(self.ours, 4096)
        return self._text.decode()

    def shows(self, text):
        eventually(self.read, lambda shown: text in shown)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_input_output_and_exit_code_pass_through(yard):
    yard.start(
        "trap exit TERM; echo mine > here; sleep 999 & wait", env=[{"name": "A", "value": "é"}], replicas=2
    )
    result = yard.cli("exec job -- sh -c 'cat; echo $A \"$1\" \"$2\" >&2; exit 7' - '' ' b'", b"\x00\xff\r\n")
    assert (result.exit_code, result.stdout_bytes, result.stderr) == (7, b"\x00\xff\r\n", "é   b\n")
    assert yard.cli("exec job --no-stdin -- cat - here", "unread").stdout == "mine\n"
    assert yard.cli("exec job", "echo $HOSTNAME").stdout == "job-worker-0\n"
    assert yard.sh("echo $HOSTNAME", index=1) == "job-worker-1\n"
    assert yard.cli("exec job -t -- sh -c 'test -t 0 && wc -c'", "abc").stdout.strip().endswith("3")

    much = random.Random(1).randbytes(6 * 2**20)  # more than all the buffers on the way
    assert yard.shell.exec("job", ["cat"], input=much) == (0, much, b"")
    if yard.is_local:  # containerd may never report the end of a command that leaves much input unread
        assert yard.shell.exec("job", ["sh", "-c", "head -c 3; exit 5"], input=much) == (5, much[:3], b"")
    with pytest.raises(ApiError, match="no-such-program"):
        yard.shell.exec("job", ["no-such-program"])
    with pytest.raises(TooLarge, match="send a script on its input"):
        yard.sh(":" * 8000)
    assert yard.cli("exec job -- true", by=yard.team.outsider) == "there is no job job"
    assert "only they or an admin of its queue" in yard.cli("exec job -- true", by=yard.team.viewer)


def test_a_terminal_has_its_size_and_ctrl_c_and_is_restored(yard):
    yard.start()
    terminal = Terminal(yard, "exec", "job", "--", "sh")
    try:
        terminal.type('until [ "$(stty size)" = "31 101" ]; do sleep 0.1; done; echo $TERM-$((1+1))\n')
        terminal.shows("xterm-2")
        termios.tcsetwinsize(terminal.ours, (40, 120))
        terminal.process.send_signal(signal.SIGWINCH)
        terminal.type('until [ "$(stty size)" = "40 120" ]; do sleep 0.1; done; echo resized-$((1+1))\n')
        terminal.shows("resized-2")
        terminal.type("sh -c 'echo sleeps-$((1+1)); exec sleep 999'\n")
        terminal.shows("sleeps-2")
        terminal.type("\x03")
        terminal.shows("^C")
        terminal.type("exit 9\n")
        assert terminal.process.wait(60) == 9
        assert termios.tcgetattr(terminal.theirs) == terminal.mode
    finally:
        terminal.process.kill()


def test_the_pod_and_the_container_can_be_chosen(local):
    def named(name):
        return container(IDLE, name, env=[{"name": "IN", "value": name}])

    pair = task(name="pair", replicas=2, pod={"containers": [named("a"), named("b")]})
    pair["template"]["metadata"] = {"annotations": {"kubectl.kubernetes.io/default-container": "b"}}
    job_id = local.team.submitter.submit(job(queue="team", tasks=[task(name="brief"), pair]))
    assert local.cli("exec job --wait --task pair -- true").exit_code == 0
    eventually(
        lambda: local.team.submitter.job(job_id)["pods"].items() >= {"succeeded": 1, "running": 2}.items()
    )
    assert local.sh("echo $HOSTNAME $IN") == "job-pair-0 b\n"
    assert local.cli("exec job --index 1 -c a -- sh -c 'echo $HOSTNAME $IN'").stdout == "job-pair-1 a\n"
    with pytest.raises(NotFound, match="no task piar; did you mean pair"):
        local.sh("true", task="piar")
    with pytest.raises(NotFound, match="no container batchyard-artifacts"):
        local.sh("true", container="batchyard-artifacts")
    with pytest.raises(Conflict, match="is Running, and has no running pod with task brief and index 0"):
        local.sh("true", task="brief", index=0)
    local.team.submitter.submit(job("big", queue="team", gpu=1))
    assert local.cli("exec big -- true") == "job big is Pending, and has no running pod"


def test_a_local_command_ends_with_its_stream_or_its_container(local, control):
    job_id = local.start()

    def started(*command):
        process = local.shell.start("job", [*command, "sh", "-c", "echo $$; exec sleep 999"])
        return process, int(next(iter(process)).data)

    process, pid = started()
    with process:
        assert is_running(pid)
    eventually(lambda: not is_running(pid))

    background = int(local.sh("sleep 999 & echo $!"))  # it holds the output open
    process, pid = started("env", "-i")
    assert is_running(background)
    local.team.submitter.cancel(job_id)
    with process:
        assert (list(process), process.exit_code) == ([], 137)
    eventually(lambda: not (is_running(pid) or is_running(background)))

    local.team.submitter.reaches(job_id, "Terminated")
    local.start()
    control.stop()
    with pytest.raises(Unavailable, match="the scheduler, which runs the local pods, cannot be reached"):
        local.sh("true")
