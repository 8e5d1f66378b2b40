"""`guard train`: from SynthPAI's comments and generated prompts to a calibrated model and its rewriter, in a folder."""

from pathlib import Path

from filelock import FileLock

from foundation_models.hub import HubUnreachable, full_name, obtain, revision
from foundation_models.loading import choose_device
from inference_guard.generated import prompts as generated
from inference_guard.model import card, model_folder, synthpai
from inference_guard.options import REWRITE_PAIRS, TrainOptions
from silo_core.errors import InputError
from silo_core.runtime.environment import patched
from silo_core.runtime.progress import Stopwatch, notice
from silo_core.storage.cache import cache_folder, digest, results_version
from silo_core.storage.checkpoints import Checkpoint


def train(folder: Path, data: str | None, options: TrainOptions, device: str, *, offline: bool) -> model_folder.Facts:
    """Train, calibrate and test a risk model, save it in `folder`, and return what `guard.json` records.

    An interrupted training resumes if the data, the models, the options and the device are the same.
    """
    model_folder.check_vacant(folder)
    comments, personas = synthpai.Comments([], "generated"), (set[str](),) * 3
    if options.preset != "small":
        comments = synthpai.load(data, offline=offline, demo_allowed=options.preset == "quick")
        personas = synthpai.split(comments.personas, options.split_seed)
    elif data or options.used_teachers or not options.statements:
        raise InputError("The preset small learns from --statements alone, and takes neither --data nor teachers.")
    training, validation, test = map(comments.of, personas)

    encoder = _pretrained(options.encoder, "encoder", "another with --encoder", offline)
    teachers = {name: _pretrained(name, "teacher", "--teacher-weight 0", offline) for name in options.used_teachers}
    device, adapter, pairs = choose_device(device), None, options.rewrite_pairs
    models = [encoder, *teachers.values()]
    if pairs is None:
        pairs = REWRITE_PAIRS if options.statements and comments.labels not in {"synthetic", "generated"} else 0
    if pairs:
        models.append(_pretrained(options.rewrite_model, "rewriter", "--rewrite-pairs 0", offline))
        from inference_guard.model.adapter import AdapterTraining

        is_folder = Path(options.rewrite_model).expanduser().is_dir()
        name = str(models[-1]) if is_folder else full_name(options.rewrite_model)
        adapter = AdapterTraining(name, models[-1], pairs, options.seed)

    amount = f"{len(training):,} comments of " if training else ""
    notice(f"Training on {amount}{synthpai.LABELS[comments.labels]}.")
    if device == "cpu" and options.preset == "paper":
        notice("On the CPU the paper preset can take an hour.")

    from torch.backends import mkldnn

    from inference_guard.model.fine_tuning import calibrate, fit

    stopwatch, inputs = Stopwatch(), [comments.fingerprint, generated.fingerprint(), list(map(revision, models))]
    checkpoints = folder / model_folder.CHECKPOINTS / digest([inputs, options.model_dump(), device, results_version()])
    if checkpoints.parent.exists() and not checkpoints.exists():
        notice(f"The interrupted training in {folder} had other data, options or code, so this one starts afresh.")
    checkpoints.mkdir(parents=True, exist_ok=True)
    # A CPU may then multiply in bfloat16 internally, by oneDNN, which is twice as fast as MKL on AMD's with AVX-512.
    with patched(mkldnn.matmul, "fp32_precision", "bf16"):  # type: ignore[attr-defined]
        scorer = fit(training, encoder, list(teachers.values()), options, device, str(checkpoints))
        if adapter:
            adapter.fit(device, Checkpoint(str(checkpoints), "rewriter adapter"))
    thresholds, figures = calibrate(scorer, validation, test) if test else ({}, {})

    used = {
        "encoder": _public_name(options.encoder),
        "teachers": list(map(_public_name, teachers)),
        "rewrite_model": _public_name(options.rewrite_model),
        "rewrite_pairs": pairs,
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


def _pretrained(model: str, role: str, otherwise: str, offline: bool) -> Path:
    """Return a pretrained model's folder. If it cannot be had, the error names it and the flag that does without it."""
    try:
        return obtain(model, offline=offline)
    except HubUnreachable as error:
        raise HubUnreachable(
            f"the guard's {role} {full_name(model)} is not on this machine, and cannot be downloaded now. Train where "
            f"there is internet, without --offline or HF_HUB_OFFLINE, or give {otherwise}"
        ) from error


def _public_name(model: str) -> str:
    """Return a model's name without any local path, since a saved guard may be shared."""
    folder = Path(model).expanduser()
    return folder.resolve().name if folder.is_dir() else full_name(model)
