"""Defaults that can be chosen only once the data is known. They look at training data alone."""

from pathlib import Path
from typing import Any

from baselines_fl.options import CentralOptions, FedAvgOptions
from baselines_icl.options import RegexOptions
from benchmarks.declarations import Task
from benchmarks.kinds import KINDS, VALUE_METRICS
from benchmarks.settings import Settings, Variant
from benchmarks.task_data import TaskData
from leaf_data.skew import is_very_skewed, training_labels
from silo_core.metrics import METRICS
from silo_core.progress import notice

# About as many as a small encoder embeds in five minutes on two cores.
_EMBEDDINGS = 10_000
_LEAST_EXAMPLES, _OWN_EXAMPLES = 4, 100


def metric(task: Task, data: TaskData) -> str:
    counts = training_labels(data.federation) if isinstance(task.source, Path) and data.federation.classes else None
    if not counts or not is_very_skewed(counts):
        return task.metric or KINDS[task.kind].metrics[0]
    ((label, count),) = counts.most_common(1)
    notice(
        f"The labels are very skewed ({label!r} has {count / counts.total():.0%} of the training examples, the rarest "
        f"{min(counts.values()) / counts.total():.1%}), so the metric is balanced accuracy. --metric chooses another."
    )
    return "balanced-accuracy"


def options(settings: Settings, variant: Variant, data: TaskData, metric_name: str) -> dict[str, Any]:
    task, is_quick, chosen = settings.task, settings.run.preset == "quick", settings.options(variant)
    defaults = dict(task.demo_options.get(settings.defaults_name(variant), {})) if data.demo and is_quick else {}
    fields, own_data = type(chosen).model_fields, isinstance(task.source, Path) and is_quick
    # Under differential privacy nothing may follow from users' examples. Their number is public.
    private = isinstance(chosen, FedAvgOptions) and chosen.private
    if isinstance(chosen, RegexOptions) and metric_name in VALUE_METRICS:
        defaults["value"] = metric_name.removesuffix("-match")
    if "class_weights" in fields and METRICS[metric_name].by_class and (settings.metric() or not private):
        defaults["class_weights"] = "balanced"
    if "tune" in fields and own_data and not private and "learning_rate" not in variant.given:
        defaults["tune"] = True
    if own_data and variant.method.embeds_training(chosen):
        sizes, shares = data.federation.train_sizes, variant.method.federated or isinstance(chosen, CentralOptions)
        # What a local method sees of a user must not depend on how much the others have.
        if not shares and sizes.max() > _OWN_EXAMPLES:
            defaults["max_examples"] = _OWN_EXAMPLES
        elif shares and (private or sizes.sum() > _EMBEDDINGS):
            defaults["max_examples"] = max(_LEAST_EXAMPLES, _EMBEDDINGS // len(sizes))
    return defaults
