"""Write a saved method as files for an app: an ONNX graph, plain data, a JavaScript module and a page to try it."""

import shlex
from argparse import Namespace
from pathlib import Path

from benchmarks.cli.commands.predict import add_saved_method, saved_method
from benchmarks.cli.parsing import Parser


def declare(parser: Parser) -> None:
    """Add the arguments of `export`."""
    add_saved_method(parser)
    parser.add_argument("--out", metavar="DIR", required=True, help="A new folder for the files.")


def main(arguments: Namespace) -> int:
    """Write the folder, say how to open its page, and return the exit status."""
    from benchmarks.export.folder import export

    out = Path(arguments.out).expanduser().resolve()
    export(saved_method(arguments.folder), out, offline=arguments.offline, trust_code=arguments.trust_code)
    size = sum(file.stat().st_size for file in out.rglob("*") if file.is_file())
    print(f"Wrote {size / 1e6:,.1f} MB to {out}. To try it, run this and open http://127.0.0.1:8000/ in a browser:")
    print(f"    python -m http.server --bind 127.0.0.1 --directory {shlex.quote(str(out))}")
    return 0
