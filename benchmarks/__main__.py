"""Every benchmark of time and memory, each beside its peer and in a process of its own. It takes an hour or two.

python -m benchmarks [PAIRS]

PAIRS is the file of sentences that `benchmarks.search` translates; without it, that one is left out.
"""

import subprocess
import sys

NAMES = (
    "surface",
    "overhead",
    "intervals",
    "memory",
    "sweeps",
    "weighting",
    "noise",
    "slices",
    "labels",
    "decisions",
    "report",
)

if __name__ == "__main__":
    for name, *arguments in [*([name] for name in NAMES), *(["search", path] for path in sys.argv[1:2])]:
        print(f"\n## {name}", flush=True)
        subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *arguments], check=True)
