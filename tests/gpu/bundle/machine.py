"""How to run inferd on this machine, and for how long."""

import os
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent


def nvidia_folders():
    """Where pip has put cuDNN, cuBLASLt and the rest of CUDA, as it does for PyTorch.

    A PyTorch for CUDA 12 has a cuDNN of the same name, which would hide one that works.
    """
    for site in map(Path, sys.path):
        folders = [*sorted(site.glob("nvidia/*/lib")), site / "torch" / "lib"]
        if any((folder / "libcublasLt.so.13").exists() for folder in folders):
            patterns = ("libcudnn*", "libcublas*", "libcudart*", "libnvrtc*")
            return [each for each in folders if any(any(each.glob(name)) for name in patterns)]
    return []


def glibc_version(text=None):
    return tuple(map(int, (text or os.confstr("CS_GNU_LIBC_VERSION")).split()[1].split(".")))


def search_path(folders):
    return ":".join(filter(None, [*map(str, folders), os.environ.get("LD_LIBRARY_PATH")]))


class Machine:
    """`command` and `env` run inferd: the bundle's own, unless another program is named."""

    def __init__(self, program, gpu):
        self.gpu, self.device = gpu, f"gpu:{gpu}"
        self.nvidia = nvidia_folders()
        self.deadline = float("inf")
        self.batch = 64  # the largest that is checked
        self.lacks = ()  # precisions
        self.command = [str(program or HERE / "inferd")]
        folders = self.nvidia if program else [HERE / "lib", *self.nvidia]
        self.env = {"LD_LIBRARY_PATH": search_path(folders)}
        if program:
            return
        module = os.environ.get("INFERD_GPU_MODULE", str(HERE / "libinferd-cuda.so"))
        self.env["INFERD_GPU_MODULE"] = module
        # The newer C library serves both our files and the machine's, such as its driver.
        if glibc_version() < glibc_version((HERE / "libc" / "version").read_text()):
            (loader,) = (HERE / "libc").glob("ld-*")
            path = search_path([HERE / "libc", *folders])
            self.command = [str(loader), "--library-path", path, *self.command]

    @property
    def seconds_left(self):
        return self.deadline - time.monotonic()

    def limit(self, *options):
        """Goes in front of a command, and ends it at the deadline."""
        return ["timeout", "--signal=KILL", *options, f"{max(self.seconds_left, 0.001):.3f}"]

    def run(self, command, env):
        return subprocess.run(
            [*self.limit(), *map(str, command)],
            env={**os.environ, **env},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )

    def inferd(self, *arguments, wrapper=()):
        return self.run([*wrapper, *self.command, *arguments], self.env)
