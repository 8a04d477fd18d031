"""The scheduler's files can be read one at a time, from the bottom up."""

import re
from graphlib import TopologicalSorter

from harness import ROOT


def test_no_files_of_the_scheduler_call_each_other_in_a_circle():
    sources = {
        path.name: re.sub(r"/\*.*?\*/", "", path.read_text(), flags=re.S)
        for path in (ROOT / "server" / "scheduler").glob("*.c")
    }
    owners = {
        function: name
        for name, text in sources.items()
        for function in re.findall(r"^(?!static)\w[\w *]*?(\w+)\([^;{]*\)\n\{", text, re.M)
    }
    uses = {
        name: {owners[word] for word in re.findall(r"\w+", text) if word in owners} - {name}
        for name, text in sources.items()
    }
    assert set(owners.values()) == set(sources) and "queue.c" in uses["submit.c"]
    TopologicalSorter(uses).prepare()  # which raises an error that names the circle
