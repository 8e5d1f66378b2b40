"""The command `sites`, with its actions `init`, `join` and `run`."""

import shlex
from argparse import Namespace
from pathlib import Path

from benchmarks.cli.parsing import CONFIG, METHODS, Flags, command, given, method_options, one_of, show, switch, value
from benchmarks.config.config_file import NOT_OF_A_STUDY, OF_A_SITE, Config, RunOptions, read_config
from leaf_data.options import DataOptions
from silo_core.runtime.progress import notice

_CLASSES_HELP = "The classes, or a file that describes them. Ratings in words go from the lowest to the highest."
_PEERS_HELP = (
    "The other sites' keys, as their --preview prints them. Without it, the coordinator is trusted to relay them."
)


@command(
    value("folder", "STUDY", "A new folder for the study."),
    value("--names", "A,B", "The names of the sites.", required=True),
    value("--address", "HOST:PORT", "Where the sites reach the coordinator.", required=True),
    value("--classes", "A,B|FILE.toml", _CLASSES_HELP),
    CONFIG,
    *METHODS,
    Flags("run options", RunOptions, RunOptions.model_fields.keys() - NOT_OF_A_STUDY),
    Flags("data options", DataOptions, DataOptions.model_fields.keys() - NOT_OF_A_STUDY),
)
def _init(arguments: Namespace) -> None:
    """Write a study's settings and certificates, and a folder for each site."""
    from benchmarks.sites import study

    def split(text: str) -> list[str]:
        return [name.strip() for name in text.split(",") if name.strip()]

    file = read_config(Path(arguments.config)) if arguments.config else Config()
    settings, flags = file.run | file.data | given(arguments), method_options(arguments.set)
    classes, wording = study.classes_in(settings.pop("classes", None), settings.get("kind"))
    folder, names = Path(arguments.folder).expanduser(), split(arguments.names)
    methods = split(arguments.methods or "") or list(file.methods) or None
    tables = {name: file.methods.get(name, {}) | flags.get(name, {}) for name in [*file.methods, *flags]}
    new = study.new_study(folder, names, arguments.address, classes, settings=settings, methods=methods, options=tables)
    study.check(new, wording)
    study.write(new, folder, wording)
    show(f"Wrote the study {folder}. Hand each site its own folder in it, by a safe channel: it holds the site's key.")
    show(*(f"    at {name}: silobench sites join {name} --data FILE --preview" for name in names))
    show(f"Then each runs that without --preview, and here: silobench sites run {shlex.quote(str(folder))}")


@command(
    value("folder", "SITE", "The folder that the coordinator made for this site."),
    value("--data", "PATH", "This site's file.", required=True),
    switch("--preview", "Only check the file, and show what would be sent."),
    value("--peers", "KEY,KEY", _PEERS_HELP, default=""),
    value("--address", "HOST:PORT", "Where the coordinator is. Default: the study's address."),
    switch("--offline", "Download no models."),
    value(
        "--wait", "SECONDS", "How long to wait for the coordinator to connect. Default: 3600.", type=int, default=3600
    ),
    Flags("run options", RunOptions, OF_A_SITE),
    Flags("data options", DataOptions, OF_A_SITE),
)
def _join(arguments: Namespace) -> None:
    """Take part in a study at one site, or go on with it."""
    from benchmarks.sites import site
    from benchmarks.sites.link.supernode import SuperNode
    from benchmarks.sites.study import Study, host_and_port
    from leaf_data.datasets.sources import existing
    from reports.render import plain
    from reports.render.page import PAGE

    folder, own = Path(arguments.folder).expanduser(), given(arguments)
    file, address = existing(own.pop("data")), arguments.address or Study.read(folder, of_a_site=True).address
    if arguments.preview:
        return show(*site.preview(folder, file, own, offline=arguments.offline))
    host_and_port(address)
    with SuperNode(folder, address, arguments.wait) as node:
        peers = arguments.peers.lower().replace(",", " ").split()
        comparison, lines = site.join(folder, file, own, node, peers, offline=arguments.offline)
    show("", plain.text(comparison), "", *lines, f"Report: {folder / site.RUN / PAGE}")


@command(
    value("folder", "STUDY", "The folder that `init` wrote."),
    value("--out", "DIR", "The run folder. Default: runs/STUDY."),
    value("--listen", "HOST:PORT", "Where this machine listens. Default: the study's address."),
    value("--wait", "SECONDS", "How long to wait for a site to connect. Default: 3600.", type=int, default=3600),
)
def _run(arguments: Namespace) -> None:
    """Coordinate a study, or go on with it, and write its verdict. It needs no data."""
    from benchmarks.sites import coordinator
    from benchmarks.sites.link.superlink import SuperLink
    from benchmarks.sites.study import Study, host_and_port
    from reports.render import plain
    from reports.render.page import PAGE

    study = Study.read(folder := Path(arguments.folder).expanduser(), of_a_site=False)
    out, address = Path(arguments.out or Path("runs", study.name)).expanduser(), arguments.listen or study.address
    with SuperLink(folder, study.keys, *host_and_port(address)) as server:
        notice(f"Listening on {address}.")
        comparison = coordinator.coordinate(study, folder, server, out, arguments.wait)
    show("", plain.text(comparison), "", f"Report: {out / PAGE}")


_SUMMARY = "Decide with real sites, each of which keeps its file: set a study up, join it at a site, or coordinate it."
sites = _SUMMARY, (one_of("action", init=_init, join=_join, run=_run),)
