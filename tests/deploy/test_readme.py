"""Each command of the README, as written, by an ordinary user of a bare system.

One reader starts from a git URL. Another has only the package that the first one made.
"""

import os
import re
import shutil
import signal
import ssl
import subprocess
from contextlib import closing, suppress
from pathlib import Path

import pytest
import tf_cases
import tf_files
from deploying import ENVIRONMENT, innermost, is_listening, shell
from harness import DIGITS, PATIENCE_S, ROOT
from PIL import Image

DEFAULT_PORT = 8501
NUMBER = re.compile(r"-?\d+\.\d+(?:e[-+]?\d+)?")
FOLDER = "/home/reader/inferd"
TRUSTED = "/trusted.pem"


def commands_in(text):
    """Pairs of a command and what it prints, which only `console` blocks show."""
    for kind, block in re.findall(r"^```(sh|console)\n(.*?)^```", text, re.S | re.M):
        pattern = r"^(.+)()" if kind == "sh" else r"^\$ (.+)\n((?:[^$].*\n)*)"
        yield from re.findall(pattern, block, re.M)


def each(commands):
    names = [re.sub(r"\W+", "_", command.split("#")[0].strip()) for command, _ in commands]
    return pytest.mark.parametrize(("command", "expected"), commands, ids=names)


IN_A_CLONE, WITH_THE_PACKAGE = (
    list(commands_in(part)) for part in (ROOT / "README.md").read_text().split("with that package:")
)
WITH_THE_PACKAGE += [
    (command.removeprefix("build/"), expected)
    for command, expected in IN_A_CLONE
    if command.startswith(("curl ", "build/inferd "))
]


class Reader:
    """A user with sudo, on a system that has only the given packages. A server stays in the
    background, until another needs its port."""

    def __init__(self, buildah, log_path, *packages):
        container = buildah.bare_container()
        self.root, self.log_path, self.server = Path(buildah("mount", container)), log_path, None
        self.folder = self.root / FOLDER[1:]
        self.as_root = buildah.runner(container)
        shell(*self.as_root, "apt-get", "update")
        shell(
            *self.as_root, "apt-get", "install", "-y", "--no-install-recommends", "sudo", *packages
        )
        shell(*self.as_root, "useradd", "--create-home", "reader")
        (self.root / "etc/sudoers.d/reader").write_text("reader ALL=(ALL) NOPASSWD: ALL\n")
        # The way to the network is this machine's, so what it trusts must be trusted there.
        shutil.copy(ssl.get_default_verify_paths().cafile, self.root / TRUSTED[1:])
        variables = [f"--env={name}={TRUSTED}" for name in ("SSL_CERT_FILE", "PIP_CERT")]
        self.as_reader = buildah.runner(container, "--user=reader", *variables)

    def take_over(self, path):
        shell(*self.as_root, "chown", "-R", "reader:", path)

    def words(self, command, folder=FOLDER):
        return [*self.as_reader, "env", "-C", folder, "bash", "-o", "pipefail", "-c", command]

    def run(self, command, folder=FOLDER):
        return shell(*self.words(command, folder))

    def serve(self, command):
        self.close()
        assert not is_listening(DEFAULT_PORT), f"something else has port {DEFAULT_PORT}"
        with self.log_path.open("wb") as log:
            options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self.server = subprocess.Popen(self.words(command), env=ENVIRONMENT, **options)
        while "ready, with" not in self.log_path.read_text():
            with suppress(subprocess.TimeoutExpired):
                self.server.wait(1)
                pytest.fail(self.log_path.read_text()[-6000:])

    def close(self):
        if self.server and self.server.poll() is None:
            os.kill(innermost(self.server), signal.SIGINT)
            self.server.wait(PATIENCE_S)

    def follow(self, command, expected):
        if re.search(r"^make run\b|inferd serve ", command):
            self.serve(command)
        elif command.startswith("curl "):
            assert self.server and self.server.poll() is None, "no server has been started"
            printed = self.run(command)
            assert NUMBER.sub("", printed) == NUMBER.sub("", expected)
            numbers = [list(map(float, NUMBER.findall(text))) for text in (printed, expected)]
            assert numbers[0] == pytest.approx(numbers[1], rel=1e-3)
        else:
            print(self.run(command)[-2000:])


def add_own_files(reader):
    shutil.copy(DIGITS / "model.onnx", reader.folder)
    tf_files.save(reader.folder / "saved_model", [tf_cases.X, tf_files.node("y", "Relu", "x")])
    (reader.folder / "photos").mkdir()
    Image.effect_mandelbrot((640, 480), (-2, -1, 1, 1), 50).save(reader.folder / "photos/a.jpg")
    reader.take_over(FOLDER)


@pytest.fixture(scope="module")
def first(buildah, tmp_path_factory):
    log_path = tmp_path_factory.mktemp("first") / "server.log"
    with closing(Reader(buildah, log_path, "git", "make")) as reader:
        shell("git", "clone", "--quiet", "--bare", ROOT.as_uri(), reader.root / "srv/inferd.git")
        reader.take_over("/srv/inferd.git")
        reader.run("git clone file:///srv/inferd.git", folder="/home/reader")
        add_own_files(reader)
        yield reader


@pytest.fixture(scope="module")
def second(buildah, tmp_path_factory, first):
    first.close()
    log_path = tmp_path_factory.mktemp("second") / "server.log"
    with closing(Reader(buildah, log_path, "curl")) as reader:
        shutil.copytree(first.folder / "models", reader.folder / "models")
        (package,) = first.folder.glob("build/*.deb")
        shutil.copy(package, reader.folder)
        add_own_files(reader)
        yield reader


@each(IN_A_CLONE)
def test_in_a_clone(first, command, expected):
    first.follow(command, expected)


@each(WITH_THE_PACKAGE)
def test_with_the_package(second, command, expected):
    second.follow(command, expected)
