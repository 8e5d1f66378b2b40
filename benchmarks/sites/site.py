"""What `sites join` does, with and without --preview."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from benchmarks.sites.journal import LOG, Connection, Journal, secret_of
from benchmarks.sites.link.messages import Stop
from benchmarks.sites.masks import Masks, fingerprint
from benchmarks.sites.preview import Preview
from benchmarks.sites.secure_sums import ConnectedSites
from benchmarks.sites.site_data import SiteFile
from benchmarks.sites.site_run import SiteRun
from benchmarks.sites.study import Study
from reports.analysis.comparison import Comparison
from reports.store.results import columns_in_words
from silo_core.errors import InputError

RUN = "run"
"""The site's own run folder, inside its folder."""


def preview(folder: Path, file: Path, own: Mapping[str, Any], *, offline: bool) -> list[str]:
    """Run the study on this site's file alone, and return the lines that show what it would send."""
    study = Study.read(folder, of_a_site=True)
    site_file, masks = SiteFile(study, folder, file, own), Masks(str(study.site), secret_of(folder))
    sites = Preview(list(study.keys), str(study.site), masks)
    site = SiteRun(site_file, sites, offline)
    sites.finish(site.settle(takes_every_look=True).model_dump_json())
    own_file = [f"Columns: {columns_in_words(site.plan.data.columns)}.", *site.plan.results.data.notes, ""]
    key = f"This site's key is {fingerprint(masks.public_key)}. Tell the other sites, for their --peers."
    return [*own_file, *sites.write(folder), *site.on_epsilon("would spend"), key]


def join(
    folder: Path, file: Path, own: Mapping[str, Any], connection: Connection, peers: Collection[str], *, offline: bool
) -> tuple[Comparison, list[str]]:
    """Take part in the study, or go on with it. Return this site's run, and the lines on what it has sent."""
    study = Study.read(folder, of_a_site=True)
    site_file, name, names = SiteFile(study, folder, file, own), str(study.site), list(study.keys)
    masks = Masks(name, secret_of(folder))
    with Journal(folder, names, site_file.basis, connection) as journal:
        try:
            sites = ConnectedSites(names, name, masks, journal, peers)
            site = SiteRun(site_file, sites, offline)
            results = site.settle()
            comparison = site.write(results, folder / RUN)
            sites.finish(results.model_dump_json())
        except Stop as stop:
            journal.stop(stop)
            raise stop.error() from None
        except Exception as error:
            journal.stop(Stop("input" if isinstance(error, InputError) else "failed", [name]))
            raise
    return comparison, [
        f"{folder / LOG} lists the {journal.number:,} messages that this site has sent.",
        *site.on_epsilon("has spent"),
    ]
