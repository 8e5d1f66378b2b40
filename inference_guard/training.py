"""`guard train`: from SynthPAI's comments and generated prompts to a calibrated model and its rewriter, in a folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from filelock import FileLock

from foundation_models.hub import HubUnreachable, full_name, obtain, revision
from foundation_models.loading import choose_device
from inference_guard import metrics
from inference_guard.generated import prompts as generated
from inference_guard.model import card, model_folder, synthpai
from inference_guard.options import ATTRIBUTES, REWRITE_PAIRS, TrainOptions
from silo_core.errors import InputError
from silo_core.runtime.progress import Stopwatch, notice
from silo_core.storage.cache import cache_folder, digest, results_version
from silo_core.storage.checkpoints import Checkpoint

if TYPE_CHECKING:
    from inference_guard.model.adapter import AdapterTraining
    from inference_guard.model.scorer import Scorer


def train(folder: Path, data: str | None, options: TrainOptions, device: str, *, offline: bool) -> model_folder.Facts:
    """Train, calibrate and test a risk model, save it in `folder`, and return what `guard.json` records.

    An interrupted training resumes if the data, the models, the options and the device are the same.
    """
    model_folder.check_vacant(folder)
    comments, personas = _data(data, options, offline)
    training, validation, test = map(comments.of, personas)
    encoder = _pretrained(options.encoder, "encoder", "another with --encoder", offline)
    teachers = {name: _pretrained(name, "teacher", "--teacher-weight 0", offline) for name in options.used_teachers}
    device = choose_device(device)
    adapter = _new_adapter(options, comments.labels in {"synthetic", "generated"}, offline)
    amount = f"{len(training):,} comments of " if training else ""
    notice(f"Training on {amount}{synthpai.LABELS[comments.labels]}.")
    if device == "cpu" and options.preset == "paper":
        notice("On the CPU the paper preset can take an hour.")

    from foundation_models.finetune import faster_products
    from inference_guard.model.fine_tuning import fit

    stopwatch = Stopwatch()
    models = [encoder, *teachers.values(), *([adapter.base_folder] if adapter else [])]
    inputs = [comments.fingerprint, generated.fingerprint(), list(map(revision, models))]
    checkpoints = _checkpoints(folder, digest([inputs, options.model_dump(), device, results_version()]))
    with faster_products():
        taught = _teacher_logits(training, list(teachers.values()), device, Checkpoint(checkpoints, "teachers"))
        scorer = fit(training, taught, encoder, options, device, Checkpoint(checkpoints, "risk model"))
        if adapter:
            adapter.fit(device, Checkpoint(checkpoints, "rewriter adapter"))
    thresholds, figures = _calibrated(scorer, validation, test) if test else ({}, {})
    used = {
        "encoder": _public_name(options.encoder),
        "teachers": list(map(_public_name, teachers)),
        "rewrite_model": _public_name(options.rewrite_model),
        "rewrite_pairs": adapter.pairs if adapter else 0,
    }
    facts = model_folder.Facts(
        training_seconds=round(stopwatch.seconds, 1),
        device=device,
        labels=comments.labels,
        data_fingerprint=comments.fingerprint,
        options=options.model_dump() | used,
        comments={"train": len(training), "validation": len(validation), "test": len(test)},
        seen_personas=sorted(map(synthpai.alias, personas[0] | personas[1])),
        metrics=figures,
        thresholds=thresholds,
    )

    def save(draft: Path) -> None:
        scorer.save(draft)
        if adapter:
            adapter.save(draft / model_folder.ADAPTER)

    model_folder.write(folder, save, facts, card.card(facts))
    return facts


def first_guard(device: str, *, offline: bool) -> Path:
    """Return the folder of the guard for a user who has trained none. It is built once, with the preset `small`."""
    options = TrainOptions.with_preset({"preset": "small"})
    folder = cache_folder("first-guard") / digest([generated.fingerprint(), options.model_dump()])
    with FileLock(folder.with_suffix(".lock")):
        if not (folder / model_folder.FACTS).is_file():
            notice("There is no trained guard, so a small one is built, once. `silobench guard train` does better.")
            train(folder, None, options, device, offline=offline)
    return folder


def _data(named: str | None, options: TrainOptions, offline: bool) -> tuple[synthpai.Comments, Sequence[set[str]]]:
    """Return the comments, and the personas for training, calibration and testing."""
    if options.preset != "small":
        comments = synthpai.load(named, offline=offline, demo_allowed=options.preset == "quick")
        return comments, synthpai.split(comments.personas, options.split_seed)
    if named or options.used_teachers or not options.statements:
        raise InputError("The preset small learns from --statements alone, and takes neither --data nor teachers.")
    return synthpai.Comments([], "generated"), [set()] * 3


def _calibrated(
    scorer: "Scorer", validation: list[synthpai.Comment], test: list[synthpai.Comment]
) -> tuple[dict[str, float], dict[str, metrics.Figures]]:
    """Set the model's temperatures, and return its thresholds and its metrics on the test comments."""
    from inference_guard.model.fine_tuning import targets, temperature
    from inference_guard.model.windows import text_logits

    logits, labels = text_logits([comment.text for comment in validation], scorer).T, targets(validation).T
    scorer.model.config.temperatures = dict(zip(ATTRIBUTES, map(temperature, logits, labels), strict=True))
    thresholds = dict(zip(ATTRIBUTES, map(metrics.best_threshold, logits, labels, scorer.temperatures), strict=True))
    test_logits = text_logits([comment.text for comment in test], scorer)
    return thresholds, metrics.of_all(test_logits, targets(test), scorer.temperatures, thresholds)


def _pretrained(model: str, role: str, otherwise: str, offline: bool) -> Path:
    """Return a pretrained model's folder. If it cannot be had, the error names it and the flag that does without it."""
    try:
        return obtain(model, offline=offline)
    except HubUnreachable as error:
        raise HubUnreachable(
            f"the guard's {role} {full_name(model)} is not on this machine, and cannot be downloaded now. Train where "
            f"there is internet, without --offline or HF_HUB_OFFLINE, or give {otherwise}"
        ) from error


def _new_adapter(options: TrainOptions, is_quick: bool, offline: bool) -> "AdapterTraining | None":
    """Return the untrained rewriter adapter. Unless `rewrite_pairs` asks for one, some trainings do without."""
    pairs = options.rewrite_pairs
    if pairs is None:
        pairs = REWRITE_PAIRS if options.statements and not is_quick else 0
    if not pairs:
        return None
    base = _pretrained(options.rewrite_model, "rewriter", "--rewrite-pairs 0", offline)

    from inference_guard.model.adapter import AdapterTraining

    is_folder = Path(options.rewrite_model).expanduser().is_dir()
    return AdapterTraining(str(base) if is_folder else full_name(options.rewrite_model), base, pairs, options.seed)


def _checkpoints(folder: Path, key: str) -> str:
    """Return the folder for the checkpoints of the training that `key` identifies."""
    own = folder / model_folder.CHECKPOINTS / key
    if own.parent.exists() and not own.exists():
        notice(f"The interrupted training in {folder} had other data, options or code, so this one starts afresh.")
    own.mkdir(parents=True, exist_ok=True)
    return str(own)


def _teacher_logits(
    comments: list[synthpai.Comment], teachers: list[Path], device: str, checkpoint: Checkpoint
) -> np.ndarray | None:
    from inference_guard.model.fine_tuning import targets, teacher_logits

    logits = checkpoint.load()
    if teachers and logits is None:
        notice("Fitting the teachers.")
        logits = teacher_logits([comment.text for comment in comments], targets(comments), teachers, device)
        checkpoint.save(logits)
    return logits


def _public_name(model: str) -> str:
    """Return a model's name without any local path, since a saved guard may be shared."""
    folder = Path(model).expanduser()
    return folder.resolve().name if folder.is_dir() else full_name(model)
