"""Runs the benchmarks one after another, each on fresh services. It takes about an hour.

python benchmarks/everything.py [NAME...] [--runs N] [--openb FOLDER] [--scenarios FILE...]
"""

import argparse
import re
import subprocess
import sys
from operator import truediv
from pathlib import Path
from statistics import median

HERE = Path(__file__).parent
CLUSTER, SERVICES = (str(HERE.parent / "tests/bin" / each) for each in ("with-cluster", "with-services"))
NEEDS = {
    "race": [CLUSTER, SERVICES],
    "objects": [CLUSTER, SERVICES],
    "cycles": [],
    "scaling": [],
    "finishing": [CLUSTER, SERVICES],
    "short_jobs": [CLUSTER, SERVICES],
    "start": [],
    "rest": [SERVICES],
    "backlog": [CLUSTER, SERVICES],
    "isolation": [CLUSTER, SERVICES],
    "pages": [SERVICES],
    "flows": [SERVICES],
    "researchers": [SERVICES],
    "packing": [],
    "mixed_load": [],
}
_RACE_RESULT = re.compile(r"one gang (\d+) ms;.* = (\d+) pods/s; ([\d.]+) writes")


def command(name: str, *arguments: str) -> list[str]:
    return [*NEEDS[name], sys.executable, str(HERE / f"{name}.py"), *arguments]


def race(runs: int, *options: str) -> None:
    """The peers take turns, so that a busy minute slows all. Ratios are taken within a turn."""
    results: dict[str, list[list[float]]] = {"batchyard": [], "floor": [], "kube": []}
    for _ in range(runs):
        for peer, figures in results.items():
            line = subprocess.run(
                command("race", peer, *options), check=True, stdout=subprocess.PIPE, text=True
            ).stdout
            print(" ", line.strip(), flush=True)
            figures.append([float(each) for each in _RACE_RESULT.findall(line)[0]])
    for place, what in enumerate(("one gang, ms", "pods a second", "writes a pod")):
        ours, *others = ([each[place] for each in figures] for figures in results.values())
        against = (
            f"{peer} {median(theirs):g} ({median(map(truediv, ours, theirs)):.2f} times)"
            for peer, theirs in zip(("floor", "kube"), others, strict=True)
        )
        print(f"{' '.join(('race', *options))}, {what}: {median(ours):g}, against", *against)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", default=list(NEEDS), metavar="NAME", help=", ".join(NEEDS))
    parser.add_argument("--runs", type=int, default=5, help="of the race and the cycles")
    parser.add_argument("--openb", metavar="FOLDER", help="Alibaba's trace, for packing")
    parser.add_argument("--scenarios", nargs="+", default=[], metavar="FILE", help="for mixed_load")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - NEEDS.keys():
        parser.error(f"there is no benchmark {min(unknown)}")
    options = {
        "cycles": ["--runs", str(arguments.runs)],
        "packing": [arguments.openb],
        "mixed_load": arguments.scenarios,
    }
    for number, name in enumerate(arguments.names, 1):
        print(f"== {number} of {len(arguments.names)}: {name}", flush=True)
        if name == "race":
            race(arguments.runs)
            race(arguments.runs, "--distinct")
        elif name == "packing" and not arguments.openb:
            print("left out: it needs --openb FOLDER")
        elif name == "mixed_load" and not arguments.scenarios:
            print("left out: it needs --scenarios FILE...")
        else:
            subprocess.run(command(name, *options.get(name, ())), check=True)
        if name == "cycles":
            print("With 100 reservations:", flush=True)
            subprocess.run(command(name, *options[name], "--reservations", "100"), check=True)


if __name__ == "__main__":
    main()
