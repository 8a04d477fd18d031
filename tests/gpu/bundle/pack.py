"""pack.py BUNDLE PROGRAM MODULE: makes the one file that checks inferd on a machine with a GPU."""

import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
MOST_BYTES = 60_000_000

SUPPORT = ("harness.py", "tf_files.py", "tiny_models.py", "numpy_networks.py", "wire.py")

# The machine has these, from its driver or with PyTorch.
NVIDIA = re.compile(r"lib(cu|nv)")

# These go together, and are used only on a machine whose own are older. NVIDIA's libraries link
# some parts of the C library that we do not.
SYSTEM = re.compile(r"ld-|lib(c|m|mvec|dl|rt|util|pthread|stdc\+\+|gcc_s)\.so")
OTHER_PARTS_OF_LIBC = ("libdl.so.2", "librt.so.1", "libutil.so.1", "libpthread.so.0")

# It is loaded on demand, on a CPU for which inferd has no matrix product of its own.
BLAS = "libopenblas.so.0"


def needs(path):
    listing = subprocess.run(["ldd", path], capture_output=True, text=True, check=True).stdout
    return {Path(found).name: Path(found) for found in re.findall(r"(/\S+) \(0x", listing)}


def libraries(program, module):
    found = needs(program) | needs(module)
    folder = found["libc.so.6"].parent
    found |= {name: folder / name for name in (*OTHER_PARTS_OF_LIBC, BLAS)} | needs(folder / BLAS)
    return {
        f"{'libc' if SYSTEM.match(name) else 'lib'}/{name}": path
        for name, path in found.items()
        if not NVIDIA.match(name)
    }


def pack(bundle, program, module, compression=zipfile.ZIP_DEFLATED):
    files = {path.name: path for path in HERE.glob("*.py") if path.name != "pack.py"}
    files["__main__.py"] = files.pop("unpack.py")
    files |= {name: HERE.parents[1] / "support" / name for name in SUPPORT}
    files |= {"inferd": program, "libinferd-cuda.so": module} | libraries(program, module)
    with zipfile.ZipFile(bundle, "w", compression, strict_timestamps=False) as archive:
        archive.writestr("libc/version", os.confstr("CS_GNU_LIBC_VERSION"))
        for name, path in sorted(files.items()):
            archive.write(path, name)
    return os.path.getsize(bundle)


if __name__ == "__main__":
    size = pack(*sys.argv[1:])
    if size > MOST_BYTES:
        sys.exit(f"The bundle has {size} bytes, and the limit is {MOST_BYTES}.")
    name = Path(sys.argv[1]).name
    print(f"{sys.argv[1]} has {size / 1e6:.0f} MB. On a machine with a GPU: python3 {name}")
