"""What `sites join` does: the program that every site runs on its own file.

It takes the same looks as `run`. After each, every site has the same totals, and so comes to the same decision.
"""

import shutil
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.runner import scoring
from benchmarks.runner.execution import write_report
from benchmarks.runner.fitted import Fitted
from benchmarks.runner.plan import plan
from benchmarks.runner.saving import Releasing
from benchmarks.sites import shared_results
from benchmarks.sites.journal import LOG, Connection, Journal, secret_of
from benchmarks.sites.link.messages import Stop
from benchmarks.sites.masks import Masks, fingerprint
from benchmarks.sites.preview import Preview
from benchmarks.sites.secure_sums import ConnectedSites, RealSites
from benchmarks.sites.site_data import SiteFile, require_alike
from benchmarks.sites.study import Study
from foundation_models.hub import revision
from foundation_models.loading import free_models
from leaf_data.federation.sample import Sample
from reports.analysis.comparison import Comparison
from reports.analysis.verdict import decision_of
from reports.store import run_folder
from reports.store.results import Look, Results, Totals, columns_in_words
from silo_core.errors import InputError, MethodError, listed
from silo_core.outcome import Outcome
from silo_core.privacy import Privacy
from silo_core.runtime.progress import notice
from silo_core.storage.cache import digest, scratch

RUN = "run"
"""The site's own run folder, inside its folder."""


def preview(folder: Path, file: Path, own: Mapping[str, Any], *, offline: bool) -> list[str]:
    """Run the study on this site's file alone, and return the lines that show what it would send."""
    study = Study.read(folder, of_a_site=True)
    site_file, masks = SiteFile(study, folder, file, own), Masks(str(study.site), secret_of(folder))
    sites = Preview(list(study.keys), str(study.site), masks)
    site = _Site(site_file, sites, study.fingerprint(folder), offline)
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
            site = _Site(site_file, sites, study.fingerprint(folder), offline)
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


class _Site:
    """The methods of a study at one site."""

    def __init__(self, file: SiteFile, sites: RealSites, study: str, offline: bool) -> None:
        settings, self._data = file.agreed(sites)
        with scratch() as unused:
            self.plan = plan(settings, unused, offline=offline, allow_remote=False, data=self._data)
        results = self.plan.results
        results.data.fingerprint, results.spread = study, self._data.spread
        results.real_sites = Totals(names=sites.names, parts={})
        self._sites, self._models = sites, {}
        for name, found in self.plan.fetch_models().items():
            if isinstance(found, MethodError):
                raise MethodError(f"{name}: {found}")
            self._models[name] = found
        versions = {
            name: [method.table(), list(map(revision, self._models[name].values()))]
            for name, method in self.plan.methods.items()
        }
        sites.compare("a hash of the models", digest(versions), partial(require_alike, "models"))
        self._fitted: dict[tuple[int, str], Fitted] = {}
        """By the fold and the name."""
        self._scored: dict[str, shared_results.Scored] = {}

    def settle(self, takes_every_look: bool = False) -> Results:
        """Score the methods until the verdict is settled or the planned looks are taken, and return the results."""
        look, names = self.plan.results.look, list(self.plan.methods)
        while True:
            self._look(look, names)
            results = shared_results.results_of_all(self.plan, self._data, self._sites, look, self._scored)
            with scratch() as folder:
                comparison = Comparison([run_folder.write_totals(folder, results)])
            if (decision := decision_of(comparison)) is None:
                break
            if decision.behind:
                names = list(decision.behind)
            elif (decision.is_open or takes_every_look) and look.number < look.planned:
                scale, folds = self.plan.looks[look.number]
                look = Look(number=look.number + 1, planned=look.planned, scale=scale, folds=folds)
                names = [entry.name for side in decision.sides for entry in side]
            else:
                break
        free_models()
        return comparison.results

    def write(self, results: Results, folder: Path) -> Comparison:
        """Write the site's own run folder: the verdict with its own gain, the report, and every method's model."""
        own = shared_results.with_own_site(results, self.plan, self._sites.own, self._scored)
        run, releasing = run_folder.write_totals(folder, own), Releasing(self.plan, use_cache=True)
        for name in self.plan.methods:
            for place, save in releasing.save_plan(self._fitted[0, name]).savers.items():
                shutil.rmtree(folder / place / name, ignore_errors=True)
                save(folder / place / name)
        return write_report(run)

    def on_epsilon(self, verb: str) -> list[str]:
        """Return the sentences on the privacy that the site's sums have."""
        lines, spent = [], self._sites.spent
        if spent:
            lines.append(
                f"Its sums with noise: this site {verb} ε={spent['epsilon']:.3g} at δ={spent['delta']:.2g}, over all "
                "methods and folds."
            )
        results = [one.result for one in self._scored.values()]
        if plain := [
            one.name for one in results if one.privacy != Privacy.LOCAL and not (one.epsilon and one.has_secret_noise)
        ]:
            lines.append(f"No ε covers the sums of {listed(plain, 'and')}.")
        return lines

    def _look(self, look: Look, names: Sequence[str]) -> None:
        """Fit these methods where they are not fitted yet, and score them on the look's examples."""
        how = f", by {look.folds}-fold cross-validation" if look.folds > 1 else ""
        notice(f"Look {look.number}: scoring {listed(names, 'and')}{how}.")
        methods, sites = [self.plan.methods[name] for name in names], self._sites
        samples = {one.name: self.plan.samples_for(one, self._models[one.name], look) for one in methods}
        titles = {name: [name, *(f"{name}: fold {fold + 1}" for fold in range(1, look.folds))] for name in names}
        outcomes: dict[str, Outcome] = {}
        # A method that wraps another waits for it, and so does not fit it again.
        for depth in sorted({len(list(method.with_parts())) for method in methods}):
            jobs = {
                title: partial(self._predict, method.name, title, fold, sample)
                for method in methods
                for fold, (title, sample) in enumerate(zip(titles[method.name], samples[method.name], strict=True))
                if len(list(method.with_parts())) == depth
            }
            outcomes |= sites.together(jobs)
        self._scored |= sites.together(
            {
                method.name: partial(
                    shared_results.scored,
                    self.plan,
                    look,
                    self._fitted[0, method.name],
                    samples[method.name],
                    [outcomes[title] for title in titles[method.name]],
                    sum(sites.seconds[title] for title in titles[method.name]),
                )
                for method in methods
            }
        )

    def _predict(self, name: str, title: str, fold: int, sample: Sample) -> Outcome:
        known = {one.planned.key: one for (own, _), one in self._fitted.items() if own == fold and one.is_final}
        fitted = self._fitted.setdefault((fold, name), Fitted(self.plan.methods[name], self._models[name], known))
        access, context = self.plan.access(sample), self.plan.context(title, use_cache=True)
        try:
            fitted.fit(access, context)
            fitted.outcomes[sample.examples] = outcome = fitted.predict(access, context)
            scoring.check_outcome(outcome, sample)
        except MethodError as error:
            raise MethodError(f"{name}: {error}") from error
        return outcome
