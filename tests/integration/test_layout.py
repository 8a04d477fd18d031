"""Includes point one way, as docs/architecture.md says."""

import graphlib
import re
from collections import defaultdict
from pathlib import PurePosixPath

from harness import ROOT

PUBLIC_HEADER = "engine/engine.h"

INCLUDES = [
    (path.relative_to(ROOT).as_posix(), target)
    for top in ("engine", "server")
    for path in sorted((ROOT / top).rglob("*"))
    if path.suffix in (".c", ".h", ".cu", ".cuh")
    for target in re.findall(r'^#include "(\w+/[^"]+)"', path.read_text(), re.M)
]


def layer(path):
    """The public header lies below the folders whose types it declares, and model.c above."""
    return path if path == PUBLIC_HEADER else str(PurePosixPath(path).parent)


def test_no_folders_include_each_other():
    needs = defaultdict(set)
    for source, target in INCLUDES:
        assert (ROOT / target).is_file(), f"{source} includes {target}"
        needs[layer(source)] |= {layer(target)} - {layer(source)}
    order = list(graphlib.TopologicalSorter(needs).static_order())  # a cycle raises, with its path
    assert order.index("engine/base") < order.index("server/protocol") < order.index("server")


def test_the_server_and_the_engine_meet_in_one_header():
    crossing = {
        (source.split("/")[0], target)
        for source, target in INCLUDES
        if source.split("/")[0] != target.split("/")[0]
    }
    assert crossing == {("server", PUBLIC_HEADER)}
