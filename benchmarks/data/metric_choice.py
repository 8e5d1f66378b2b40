"""Choose a run's metric, which for a user's own data depends on the training labels."""

from benchmarks.config.settings import Settings
from leaf_data.federation.federation import Federation
from leaf_data.federation.skew import is_very_skewed, training_labels
from silo_core.runtime.progress import notice


def _follows_labels(settings: Settings) -> bool:
    """Return whether the training labels choose the metric, because neither the user nor the task names one."""
    task = settings.task
    return task.is_own_data and task.kind.has_plain_labels and not settings.metric() and not task.metric


def choose_metric(settings: Settings, federation: Federation) -> str:
    """Return the metric that is named, else balanced accuracy for very skewed labels, else the kind's first."""
    counts = training_labels(federation) if _follows_labels(settings) and federation.classes else None
    if not counts or not is_very_skewed(counts):
        return settings.metric() or settings.task.metric or settings.task.kind.metrics[0]
    ((label, count),) = counts.most_common(1)
    notice(
        f"The labels are very skewed ({label!r} has {count / counts.total():.0%} of the training examples, the rarest "
        f"{min(counts.values()) / counts.total():.1%}), so the metric is balanced accuracy. --metric chooses another."
    )
    return "balanced-accuracy"
