"""Every include points the way that docs/architecture.md says."""

import graphlib
import re
from collections import defaultdict
from fnmatch import fnmatch
from pathlib import PurePosixPath

import pytest
from harness import ROOT

PUBLIC_HEADER = "engine/engine.h"

# From the top down. A file includes only its own layer and those below it.
LAYERS = {
    "server": "commands transport protocol inference repository hub processing scheduler "
    "tracing metrics common",
    "engine": "cuda cpu runtime passes import ops graph image base",
}

# Of what lies below, these are out of bounds too: (those who include, what, exceptions).
NETWORK = ["microhttpd.h", "gnutls/*", "nghttp2/*", "sys/socket.h", "netdb.h"]
NEVER = [
    ("server/transport/*", ["server/protocol/*"], ["server/protocol/exchange.h"]),
    ("server/transport/*", ["server/scheduler/*", "server/processing/*"], []),
    ("server/protocol/*", [*NETWORK, "server/scheduler/*"], []),
    ("server/inference/*", [*NETWORK, "jansson.h", "zlib.h", "server/common/header.h"], []),
    ("server/repository/*", NETWORK, []),
    ("server/processing/*", [*NETWORK, "server/scheduler/*"], []),
    ("server/scheduler/*", NETWORK, []),
    ("engine/cuda/*", ["engine/cpu/*"], []),
    ("engine/c*", ["engine/passes/*", "engine/import/*"], []),
    ("engine/runtime/*", ["engine/import/*"], []),
    ("engine/passes/*", ["engine/import/*"], []),
]

# The folders in each of these stand side by side: none knows another, unless it is shared.
SIBLINGS = {"server/transport": [], "server/protocol": ["codec"], "engine/import": []}

INCLUDES = [
    (path.relative_to(ROOT).as_posix(), target)
    for top in LAYERS
    for path in sorted((ROOT / top).rglob("*"))
    if path.suffix in (".c", ".h", ".cc", ".cu", ".cuh")
    for target in re.findall(r'^#\s*include ["<]([^">]+)', path.read_text(), re.M)
]


def is_ours(path):
    return path.split("/")[0] in LAYERS


def depth(path):
    """Files at the top, such as main.c and model.c, lie above every layer."""
    top, *rest = path.split("/")
    return LAYERS[top].split().index(rest[0]) if len(rest) > 1 else -1


def sibling(path, parent):
    rest = path.removeprefix(f"{parent}/").split("/")
    return rest[0] if path.startswith(f"{parent}/") and len(rest) > 1 else None


def fault(source, target):
    """Why the include is wrong, or None."""
    for includer, targets, exceptions in NEVER:
        is_banned = any(fnmatch(target, pattern) for pattern in targets)
        if fnmatch(source, includer) and is_banned and target not in exceptions:
            return "out of bounds"
    if not is_ours(target):
        return None
    if source.split("/")[0] != target.split("/")[0]:
        return None if target == PUBLIC_HEADER else "across the border"
    if target == PUBLIC_HEADER:
        return "upward" if source.startswith(("engine/base/", "engine/image/")) else None
    for parent, shared in SIBLINGS.items():
        ours, theirs = sibling(source, parent), sibling(target, parent)
        if ours and theirs and theirs not in (ours, *shared):
            return "sideways"
    return "upward" if depth(target) < depth(source) else None


def test_every_include_points_the_right_way():
    assert len(INCLUDES) > 1000
    assert [(*include, fault(*include)) for include in INCLUDES if fault(*include)] == []


@pytest.mark.parametrize(
    ("source", "target", "reason"),
    [
        ("server/inference/inference.c", "server/protocol/exchange.h", "upward"),
        ("server/common/log.c", "server/metrics/metrics.h", "upward"),
        ("engine/ops/table.c", "engine/passes/passes.h", "upward"),
        ("engine/import/onnx/node.c", "engine/runtime/program.h", "upward"),
        ("server/transport/http/loop.c", "server/protocol/protocol.h", "out of bounds"),
        ("server/protocol/oip/reply.c", "microhttpd.h", "out of bounds"),
        ("server/inference/inference.c", "jansson.h", "out of bounds"),
        ("server/processing/image/step.c", "server/scheduler/task.h", "out of bounds"),
        ("server/protocol/oip/reply.c", "server/protocol/tfserving/tfserving.h", "sideways"),
        ("server/repository/scan/scan.c", "engine/graph/graph.h", "across the border"),
        ("server/processing/image/plan.c", "engine/image/file.h", "across the border"),
        ("engine/image/png.c", "engine/engine.h", "upward"),
        ("engine/model.c", "server/common/log.h", "across the border"),
    ],
)
def test_a_wrong_include_would_be_found(source, target, reason):
    assert fault(source, target) == reason


def test_no_folders_include_each_other():
    def folder(path):
        """The public header lies below the folders whose types it declares, and model.c above."""
        return path if path == PUBLIC_HEADER else str(PurePosixPath(path).parent)

    needs = defaultdict(set)
    for source, target in INCLUDES:
        if is_ours(target):
            assert (ROOT / target.replace(".pb-c.h", ".proto")).is_file(), (
                f"{source} includes {target}"
            )
            needs[folder(source)] |= {folder(target)} - {folder(source)}
    assert list(graphlib.TopologicalSorter(needs).static_order())  # a cycle raises, with its path


def test_the_manual_lists_the_layers_in_their_order():
    manual = (ROOT / "docs" / "architecture.md").read_text()
    layers = [f"{top}/{name}" for top, names in LAYERS.items() for name in names.split()]
    assert re.findall(r"^\| `((?:server|engine)/\w+)` \|", manual, re.M) == layers
