"""`python -m benchmarks [TOPIC...]` prints the `results()` of each `bench_TOPIC.py` as a table."""

import sys
from importlib import import_module
from pathlib import Path


def main() -> None:
    known = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))
    if unknown := [topic for topic in sys.argv[1:] if topic not in known]:
        sys.exit(f"no benchmark is called {unknown[0]}; there are: {', '.join(known)}")
    print("| Work | Peer | nanpass | Peer's | Ratio | Target |\n|---|---|---|---|---|---|")
    for topic in sys.argv[1:] or known:
        for result in import_module(f"benchmarks.bench_{topic}").results():
            print(result, flush=True)


if __name__ == "__main__":
    main()
