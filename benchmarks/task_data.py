"""A task's data, found, read and split as the settings ask."""

import pkgutil
from dataclasses import dataclass
from pathlib import Path

from benchmarks.settings import Settings
from leaf_data.corpus import describe_dropped
from leaf_data.federation import Federation
from leaf_data.grouping import Indices
from leaf_data.loading import load_corpus, load_federation
from leaf_data.options import DEMO, DataOptions
from leaf_data.sources import Source, locate
from prompts.template import Template, shipped
from reports.results import DataFacts
from silo_core.cache import digest


@dataclass(frozen=True)
class TaskData:
    source: Source
    path: Path | None
    """None for the demo."""
    options: DataOptions
    federation: Federation
    template: Template

    @property
    def demo(self) -> bool:
        return self.path is None

    def facts(self, scored: Indices) -> DataFacts:
        federation = self.federation
        notes = [f"The data is synthetic. {self.source.how_to_get()}"] if self.demo else federation.warnings
        return DataFacts(
            # Only the name: a run folder gets passed around.
            source=self.path.name if self.path else "synthetic demo",
            demo=self.demo,
            fingerprint=federation.fingerprint,
            users=len(federation),
            train_examples=int(federation.train_sizes.sum()),
            scored_users=len(scored),
            test_examples=int(federation.test_sizes[scored].sum()),
            scored_fingerprint=digest(scored.tolist())[:16],
            dropped=federation.dropped,
            notes=notes + [f"Rows dropped: {describe_dropped(federation.dropped)}."] * bool(federation.dropped),
        )


def find(settings: Settings, *, offline: bool, demo_allowed: bool) -> tuple[Source, Path | None]:
    source: Source = pkgutil.resolve_name(settings.task.source)
    demo_allowed &= settings.run.preset == "quick" and settings.fingerprint is None
    return source, locate(source, settings.data_options().data, offline=offline, demo_allowed=demo_allowed)


def load(settings: Settings, *, offline: bool, demo_allowed: bool = True) -> TaskData:
    source, path = find(settings, offline=offline, demo_allowed=demo_allowed)
    corpus = load_corpus(source, path)
    options = settings.data_options(corpus.has_split)
    if path is None or options.data is not None:
        options = options.model_copy(update={"data": str(path or DEMO)})
    template = shipped(settings.task.template)
    federation = load_federation(corpus, settings.task.kind, list(template.classes), options)
    return TaskData(source, path, options, federation, template)
