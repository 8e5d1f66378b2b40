"""Decide with real sites, each of which keeps its file: set a study up, join it at a site, or coordinate it."""

import shlex
from argparse import Namespace
from pathlib import Path

from benchmarks.cli.parsing import Parser, add_flags, add_methods, given, method_options
from benchmarks.config.config_file import Config, read_config
from benchmarks.config.run_options import NOT_OF_A_STUDY, OF_A_SITE, RunOptions
from leaf_data.options import DataOptions
from silo_core.options import Options
from silo_core.runtime.progress import notice, printable


def declare(parser: Parser) -> None:
    """Add the actions `init`, `join` and `run`, and their flags."""
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    init = actions.add_parser("init", help="Write a study's settings and certificates, and a folder for each site.")
    init.add_argument("folder", metavar="STUDY", help="A new folder for the study.")
    init.add_argument("--names", metavar="A,B", required=True, help="The names of the sites.")
    init.add_argument("--address", metavar="HOST:PORT", required=True, help="Where the sites reach the coordinator.")
    text = "The classes, or a file that describes them. Ratings in words go from the lowest to the highest."
    init.add_argument("--classes", metavar="A,B|FILE.toml", help=text)
    init.add_argument("--config", metavar="FILE.toml", help="Read settings from this file. Flags override them.")
    add_methods(init)

    join = actions.add_parser("join", help="Take part in a study at one site, or go on with it.")
    join.add_argument("folder", metavar="SITE", help="The folder that the coordinator made for this site.")
    join.add_argument("--data", metavar="PATH", required=True, help="This site's file.")
    join.add_argument("--preview", action="store_true", help="Only check the file, and show what would be sent.")
    text = (
        "The other sites' keys, as their --preview prints them. Without it, the coordinator is trusted to relay them."
    )
    join.add_argument("--peers", metavar="KEY,KEY", default="", help=text)
    join.add_argument("--address", metavar="HOST:PORT", help="Where the coordinator is. Default: the study's address.")
    join.add_argument("--offline", action="store_true", help="Download no models.")

    run = actions.add_parser(
        "run", help="Coordinate a study, or go on with it, and write its verdict. It needs no data."
    )
    run.add_argument("folder", metavar="STUDY", help="The folder that `init` wrote.")
    run.add_argument("--out", metavar="DIR", help="The run folder. Default: runs/STUDY.")
    run.add_argument("--listen", metavar="HOST:PORT", help="Where this machine listens. Default: the study's address.")

    for action, other in ((join, "the coordinator"), (run, "a site")):
        text = f"How long to wait for {other} to connect. Default: 3600."
        action.add_argument("--wait", metavar="SECONDS", type=int, default=3600, help=text)
    groups: dict[str, type[Options]] = {"run options": RunOptions, "data options": DataOptions}
    for title, group in groups.items():
        add_flags(init, title, group, only=group.model_fields.keys() - NOT_OF_A_STUDY)
        add_flags(join, title, group, only=OF_A_SITE)


def main(arguments: Namespace) -> int:
    """Run the chosen action. A study that does not finish raises an error."""
    lines = {"init": _init, "join": _join, "run": _run}[arguments.action](
        Path(arguments.folder).expanduser(), arguments
    )
    print(printable("\n".join(lines)))
    return 0


def _init(folder: Path, arguments: Namespace) -> list[str]:
    from benchmarks.sites import study, study_settings

    file = read_config(Path(arguments.config)) if arguments.config else Config()
    settings, flags = file.run | file.data | given(arguments, RunOptions, DataOptions), method_options(arguments.set)
    classes, wording = study.classes_in(settings.pop("classes", None), settings.get("kind"))
    names, methods = (
        [name.strip() for name in text.split(",") if name.strip()]
        for text in (arguments.names, arguments.methods or "")
    )
    tables = {name: file.methods.get(name, {}) | flags.get(name, {}) for name in [*file.methods, *flags]}
    asked = {"settings": settings, "methods": methods or list(file.methods) or None, "options": tables}
    new = study.new_study(folder, names, arguments.address, classes, **asked)
    study_settings.check(new, wording)
    study.write(new, folder, wording)
    return [
        f"Wrote the study {folder}. Hand each site its own folder in it, by a safe channel: it holds the site's key.",
        *(f"    at {name}: silobench sites join {name} --data FILE --preview" for name in names),
        f"Then each runs that without --preview, and here: silobench sites run {shlex.quote(str(folder))}",
    ]


def _join(folder: Path, arguments: Namespace) -> list[str]:
    from benchmarks.sites import site
    from benchmarks.sites.link.supernode import SuperNode
    from benchmarks.sites.study import Study, host_and_port
    from leaf_data.datasets.sources import existing
    from reports.render import plain
    from reports.render.page import PAGE

    own = given(arguments, RunOptions, DataOptions)
    file, address = existing(own.pop("data")), arguments.address or Study.read(folder, of_a_site=True).address
    if arguments.preview:
        return site.preview(folder, file, own, offline=arguments.offline)
    host_and_port(address)
    with SuperNode(folder, address, arguments.wait) as node:
        peers = arguments.peers.lower().replace(",", " ").split()
        comparison, lines = site.join(folder, file, own, node, peers, offline=arguments.offline)
    return ["", plain.text(comparison), "", *lines, f"Report: {folder / site.RUN / PAGE}"]


def _run(folder: Path, arguments: Namespace) -> list[str]:
    from benchmarks.sites import coordinator
    from benchmarks.sites.link.superlink import SuperLink
    from benchmarks.sites.study import Study, host_and_port
    from reports.render import plain
    from reports.render.page import PAGE

    study = Study.read(folder, of_a_site=False)
    out, address = Path(arguments.out or Path("runs", study.name)).expanduser(), arguments.listen or study.address
    with SuperLink(folder, study.keys, *host_and_port(address)) as server:
        notice(f"Listening on {address}.")
        comparison = coordinator.coordinate(study, folder, server, out, arguments.wait)
    return ["", plain.text(comparison), "", f"Report: {out / PAGE}"]
