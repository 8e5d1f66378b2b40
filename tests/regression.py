"""`tox -e regression`: run each configuration in reports/expected, and check it against the table beside it."""

import os
import socket
import sys
import tempfile
from pathlib import Path

from benchmarks.cli.main import main

EXPECTED = Path(__file__).parents[1] / "reports/expected"


def check(config, scratch, flags):
    print(f"\n### {config.stem}\n", flush=True)
    real = os.environ.get("SILOBENCH_DATA")
    if not config.stem.endswith("-demo") and not (real and Path(real, config.stem.partition("-")[0]).exists()):
        print("Skipped: its data is not in a folder that SILOBENCH_DATA names.")
        return 0
    import benchmarks

    run = benchmarks.run(config=config, out=scratch / config.stem, no_cache=True, device="cpu")
    return main(["check", str(run.folder), "--against", str(config.with_suffix(".json")), *flags])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # no data is downloaded
        os.environ |= {
            "SILOBENCH_MIRROR": f"http://127.0.0.1:{closed.getsockname()[1]}",
            "SILOBENCH_CACHE": f"{folder}/cache",
        }
        sys.exit(max([check(config, Path(folder), sys.argv[1:]) for config in sorted(EXPECTED.glob("*.toml"))]))
