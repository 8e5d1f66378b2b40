"""Run the named scripts, or all that need no model of your own, each in a process of its own."""

import subprocess
import sys

SCRIPTS = ("federated", "scoring", "zero_shot", "llama_cpp", "embeddings", "waiting", "users")

if __name__ == "__main__":
    statuses = [subprocess.run([sys.executable, "-m", f"perf.{name}"]).returncode for name in sys.argv[1:] or SCRIPTS]
    sys.exit(any(statuses))
