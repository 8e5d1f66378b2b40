"""`sites join`, with and without --preview: the program that every site runs on its own file.

It takes the looks and further seeds that `run` would. After each step every site has the same totals, and so comes to
the same decision about the next.
"""

import shutil
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.runner import scoring
from benchmarks.runner.execution import write_report
from benchmarks.runner.fitted import Fitted
from benchmarks.runner.plan import plan
from benchmarks.runner.saving import Releasing
from benchmarks.sites import shared_results
from benchmarks.sites.journal import LOG, Journal, secret_of
from benchmarks.sites.link.messages import Stop
from benchmarks.sites.link.supernode import SuperNode
from benchmarks.sites.secure_sums import ConnectedSites, Masks, Preview, RealSites, fingerprint
from benchmarks.sites.shared_results import SiteScores
from benchmarks.sites.site_data import SiteFile, require_alike
from benchmarks.sites.study import Study
from foundation_models.hub import commit_of, weights_checksum
from foundation_models.loading import free_models
from leaf_data.federation.sample import Sample
from reports.analysis.comparison import Comparison
from reports.analysis.verdict import decision_of
from reports.store import run_folder
from reports.store.results import REFIT, Look, Results, Totals, columns_in_words
from silo_core.errors import InputError, MethodError, listed
from silo_core.outcome import Outcome
from silo_core.privacy import Privacy
from silo_core.runtime.progress import Stopwatch, notice
from silo_core.storage.cache import digest, scratch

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
    folder: Path, file: Path, own: Mapping[str, Any], connection: SuperNode, peers: Collection[str], *, offline: bool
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
    sent = f"{folder / LOG} lists the {journal.number:,} messages that this site has sent."
    return comparison, [sent, *site.on_epsilon("has spent")]


class SiteRun:
    """The methods of a study at one site."""

    def __init__(self, file: SiteFile, sites: RealSites, offline: bool) -> None:
        settings, self._data = file.agreed(sites)
        with scratch() as unused:
            self.plan = plan(settings, unused, offline=offline, allow_remote=False, data=self._data)
        results = self.plan.results
        results.data.fingerprint, results.spread = file.study_fingerprint, self._data.spread
        results.real_sites = Totals(names=sites.names, parts={})
        self._file, self._sites, self._models = file, sites, {}
        for name, found in self.plan.fetch_models().items():
            if isinstance(found, MethodError):
                raise MethodError(f"{name}: {found}")
            self._models[name] = found
        folders = dict.fromkeys(folder for own in self._models.values() for folder in own.values())
        versions: list[object] = [file.as_given(method.table()) for method in self.plan.methods.values()]
        versions += [commit_of(folder) or weights_checksum(folder) for folder in folders]
        sites.compare("a hash of the models", digest(versions), partial(require_alike, "models"))
        self._fitted: dict[tuple[int, int], dict[str, Fitted]] = {}
        """For each further seed, counted from 0 for the run's own, and each fold, the methods by their name."""
        self._scored: dict[str, SiteScores] = {}
        self._refitted: set[str] = set()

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
            may_look = (decision.is_open or takes_every_look) and look.number < look.planned
            if decision.behind:
                names = list(decision.behind)
            elif results.refits and (names := decision.to_refit(is_last_look=not may_look)[:1]):
                self._refitted.update(names)
            elif may_look:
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
        for name, fitted in self._fitted[0, 0].items():
            for place, save in releasing.save_plan(fitted).savers.items():
                shutil.rmtree(folder / place / name, ignore_errors=True)
                save(folder / place / name)
        return write_report(run)

    def on_epsilon(self, verb: str) -> list[str]:
        """Return the sentences on the privacy that the site's sums have."""
        lines, results = [], [self._scored[name].result for name in self.plan.methods]
        if spent := self._sites.spent:
            budget = f"ε={spent['epsilon']:.3g} at δ={spent['delta']:.2g}"
            lines.append(f"Its sums with noise: this site {verb} {budget}, over all methods and folds.")
        shared = [one for one in results if one.privacy != Privacy.LOCAL]
        if plain := [one.name for one in shared if not (one.epsilon and one.has_secret_noise)]:
            lines.append(f"No ε covers the sums of {listed(plain, 'and')}.")
        return lines

    def _look(self, look: Look, names: Sequence[str]) -> None:
        """Score these methods in this look, with each seed for which that is still to do."""
        due = {}
        for name in names:
            for seed in range(1 + self.plan.results.refits * (name in self._refitted)):
                title = f"{name}{REFIT}{seed}" if seed else name
                if title not in self._scored or self._scored[title].result.look < look.number:
                    due[title] = name, seed
        how = f", by {look.folds}-fold cross-validation" if look.folds > 1 else ""
        notice(f"Look {look.number}: scoring {', '.join(due)}{how}.")
        # A method that wraps another waits for it, and so does not fit it again.
        depths = {name: len(list(self.plan.methods[name].with_parts())) for name in names}
        for depth in sorted(set(depths.values())):
            jobs = {key: partial(self._score, look, key, *own) for key, own in due.items() if depths[own[0]] == depth}
            self._scored |= self._sites.together(jobs)

    def _score(self, look: Look, title: str, name: str, seed: int) -> SiteScores:
        stopwatch, samples = Stopwatch(), self.plan.samples_for(self.plan.methods[name], self._models[name], look)
        folds = {f"fold {fold + 1}": (fold, sample) for fold, sample in enumerate(samples)}
        jobs = {own: partial(self._predict, name, seed, *folds[own], f"{title}: {own}") for own in folds}
        outcomes = list(self._sites.together(jobs).values())
        seconds = stopwatch.seconds - self._sites.waited + (self._scored[title].seconds if title in self._scored else 0)
        scored = shared_results.scored(self.plan, look, self._fitted[seed, 0][name], samples, outcomes, seconds)
        scored.result.options = self._file.as_given(scored.result.options)
        return scored

    def _predict(self, name: str, seed: int, fold: int, sample: Sample, title: str) -> Outcome:
        """Fit a method unless that is done, and predict. `title` must be unique, since its noise follows from it."""
        of_the_fold = self._fitted.setdefault((seed, fold), {})
        finished = {one.planned.key: one for one in of_the_fold.values() if one.is_final}
        fitted = of_the_fold.setdefault(name, Fitted(self.plan.methods[name], self._models[name], finished))
        access, context = self.plan.access(sample), self.plan.context(title, use_cache=True)
        context = replace(context, seed=(context.seed + seed) % 2**63)
        try:
            fitted.fit(access, context)
            fitted.outcomes[sample.examples] = outcome = fitted.predict(access, context)
            scoring.check_outcome(outcome, sample)
        except MethodError as error:
            raise MethodError(f"{name}: {error}") from error
        return outcome
