"""Each command of the README, as written, in a fresh clone."""

import os
import re
import shutil
import signal
import subprocess
from contextlib import suppress

import pytest
import tf_cases
import tf_files
from deploying import ENVIRONMENT, clone, is_listening, shell
from harness import DIGITS, PATIENCE_S, ROOT, wait_for
from PIL import Image

DEFAULT_PORT = 8501
NUMBER = re.compile(r"-?\d+\.\d+(?:e[-+]?\d+)?")


def read_commands():
    """Pairs of a command and what it prints, which only `console` blocks show."""
    text = (ROOT / "README.md").read_text().replace("\\\n", "")
    for kind, block in re.findall(r"^```(sh|console)\n(.*?)^```", text, re.S | re.M):
        pattern = r"^(.+)()" if kind == "sh" else r"^\$ (.+)\n((?:[^$].*\n)*)"
        yield from re.findall(pattern, block, re.M)


class Terminal:
    """A server stays in the background, until another needs its port."""

    def __init__(self, folder):
        self.folder, self.server = folder, None
        self.env = ENVIRONMENT | {"PATH": f"{folder}/build:{os.environ['PATH']}"}

    def serve(self, command):
        self.interrupt()
        assert not is_listening(DEFAULT_PORT), f"something else has port {DEFAULT_PORT}"
        log_path = self.folder.parent / "server.log"
        with log_path.open("wb") as log:
            options = {"cwd": self.folder, "env": self.env, "start_new_session": True}
            self.server = subprocess.Popen(command, shell=True, stdout=log, stderr=log, **options)
        while "ready, with" not in log_path.read_text():
            with suppress(subprocess.TimeoutExpired):
                self.server.wait(1)
                pytest.fail(log_path.read_text()[-6000:])

    def run(self, command):
        return shell("bash", "-o", "pipefail", "-c", command, cwd=self.folder)

    def interrupt(self):
        if self.server and self.server.poll() is None:
            os.killpg(self.server.pid, signal.SIGINT)
            self.server.wait(PATIENCE_S)
            wait_for(lambda: not is_listening(DEFAULT_PORT), "the server to stop")


@pytest.fixture(scope="module")
def terminal(tmp_path_factory):
    folder = clone(tmp_path_factory.mktemp("readme") / "inferd")
    # The reader's own files.
    shutil.copy(DIGITS / "model.onnx", folder)
    tf_files.save(folder / "saved_model", [tf_cases.X, tf_files.node("y", "Relu", "x")])
    (folder / "photos").mkdir()
    Image.effect_mandelbrot((640, 480), (-2, -1, 1, 1), 50).save(folder / "photos" / "a.jpg")
    opened = Terminal(folder)
    yield opened
    opened.interrupt()


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        pytest.param(*pair, id=re.sub(r"\W+", "_", pair[0].split("#")[0].strip()))
        for pair in read_commands()
    ],
)
def test_command(terminal, command, expected):
    if "docker " in command and "Server" not in shell("sh", "-c", "docker version", status=None):
        pytest.skip("no Docker engine runs here")
    if re.search(r"^make run\b|inferd serve |^docker (run|compose .*up)", command):
        terminal.serve(command)
    elif command.startswith("curl "):
        assert terminal.server and terminal.server.poll() is None, "no server has been started"
        # A model that has just been fetched takes a moment to load, and curl exits with 0 anyway.
        printed = wait_for(lambda: '"error"' not in (reply := terminal.run(command)) and reply)
        if expected:
            assert NUMBER.sub("", printed) == NUMBER.sub("", expected)
            numbers = [list(map(float, NUMBER.findall(each))) for each in (printed, expected)]
            assert numbers[0] == pytest.approx(numbers[1], rel=1e-3)
    else:
        printed = terminal.run(command)
        assert not expected or NUMBER.sub("", printed) == NUMBER.sub("", expected)
