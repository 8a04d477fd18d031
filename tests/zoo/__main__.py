import argparse
from pathlib import Path

from tests import zoo

parser = argparse.ArgumentParser(prog="python -m tests.zoo", description=zoo.__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("names", nargs="*", metavar="name", help=", ".join(zoo.MODULES))
arguments = parser.parse_args()
if unknown := set(arguments.names) - set(zoo.MODULES):
    parser.error(f"no such model: {', '.join(sorted(unknown))}")
for name in arguments.names or zoo.MODULES:
    print(zoo.export(arguments.folder, name), flush=True)
