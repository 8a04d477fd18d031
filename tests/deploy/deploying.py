"""What the tests of deployment share."""

import os
import resource
import signal
import socket
import subprocess
from contextlib import contextmanager

import graphs
import numpy as np
from harness import DIGITS, PATIENCE_S, ROOT, Server

# Each make that a test starts is a user's own, and takes nothing from the one that runs the tests.
ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if name not in ("MAKEFLAGS", "MAKELEVEL", "ARGS", "BUILD", "INFERD")
}


def shell(*words, status=0, env=ENVIRONMENT, **options):
    """Runs a command to its end, checks its status unless that is None, and returns its output."""
    result = subprocess.run(
        list(map(str, words)), capture_output=True, text=True, errors="replace", env=env, **options
    )
    assert status in (None, result.returncode), (result.stdout + result.stderr)[-6000:]
    return result.stdout + (result.stderr if result.returncode else "")


@contextmanager
def background(log_path, *words, **options):
    with log_path.open("wb") as log:
        process = subprocess.Popen(list(map(str, words)), stdout=log, stderr=log, **options)
    try:
        yield process
    finally:
        process.terminate()
        process.wait(PATIENCE_S)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def clone(folder):
    """What is committed, as a stranger would get it."""
    shell("git", "clone", "--quiet", ROOT.as_uri(), folder)
    return folder


def check_digit(server):
    reply = server.post("/v1/models/digits:classify", (DIGITS / "sample.png").read_bytes())
    assert reply.json()["results"][0][0][0] == "7"


def save_model_that_needs_openblas(folder):
    """A repository that any user may read, whose model multiplies doubles."""
    product = "(double[N,64] x) => (double[N,64] y) { y = MatMul(x, w) }"
    graphs.save(folder, "doubles", graphs.model(product, w=2 * np.eye(64)))
    return folder


def check_openblas(server):
    x = np.arange(128.0).reshape(2, 64)
    assert (server.infer("doubles", {"x": x})["y"] == 2 * x).all()


class Buildah:
    """A store of images of its own. Its containers share this machine's network and processes."""

    def __init__(self, folder):
        store = ["--root", folder / "store", "--runroot", folder / "run", "--storage-driver", "vfs"]
        self.command = ["buildah", *map(str, store)]

    def __call__(self, *words, **options):
        return shell(*self.command, *words, **options).strip()

    def bare_container(self):
        # As after a login, a program may raise its limit on files. Buildah would hold it to 1,024.
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        container = self("from", f"--ulimit=nofile=1024:{most_files}", "scratch")
        self("add", "--quiet", container, os.environ["BARE_SYSTEM"], "/")
        return container

    def runner(self, container, *flags):
        """The words that go in front of a command, to run it in the container."""
        return [*self.command, "run", "--isolation=chroot", *map(str, flags), container, "--"]


def innermost(process):
    """The id of what a chain of wrappers has started."""
    pid = str(process.pid)
    while child := shell("pgrep", "--parent", pid, status=None).strip():
        pid = child
    return int(pid)


class ContainedServer(Server):
    """One whose wrapper is buildah, which would answer SIGTERM by killing it."""

    def stop(self):
        if self.process.poll() is None:
            os.kill(innermost(self.process), signal.SIGTERM)
            self.process.wait(PATIENCE_S)
        super().stop()
