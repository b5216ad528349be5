"""Run every benchmark, each in a process of its own."""

import subprocess
import sys

NAMES = (
    "tracing",
    "blame",
    "repair",
    "passes",
    "bisection",
    "targets",
    "quantization",
    "paint",
    "large",
)

if __name__ == "__main__":
    for name in sys.argv[1:] or NAMES:
        print(f"\n{name}", flush=True)
        subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
