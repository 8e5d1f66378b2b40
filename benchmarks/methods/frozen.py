"""The methods that share no training: constant answers, patterns, a frozen encoder, and prompting."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from baselines_fl.methods.checks import check_class_weights
from baselines_icl.options import (
    CalibratedOptions,
    DecomposedOptions,
    FewShotOptions,
    LocalRidgeOptions,
    PromptOptions,
    PrototypeOptions,
    RegexOptions,
    SimilarityOptions,
)
from benchmarks.declarations import Assignment, DataSummary, Method, Needs
from benchmarks.methods.trained import class_weights
from foundation_models.encoders.options import EncoderOptions, check_prefix
from inference_guard.options import RewriteOptions
from leaf_data.kinds import CLASSIFICATION, ONE_CLASS, TEXT_CLASSIFICATION, VALUE_METRICS, Kind
from prompts.custom import overlaid
from prompts.template import Template
from silo_core.errors import InputError
from silo_core.outcome import Outcome, added, user_costs
from silo_core.privacy import Privacy
from silo_core.runtime.progress import untimed


def _majority(given: Assignment) -> Outcome:
    access = given.access
    pooled = access.pooled_federation()
    label, sent = access.targets.usual(pooled.train_labels(pooled.population)), access.pooled_bytes(labels_only=True)
    costs = user_costs(len(sent), upload_bytes=sent, download_bytes=len(label.encode()))
    return Outcome([label] * len(access.test_inputs()), user_costs=costs)


def _user_majority(given: Assignment) -> Outcome:
    predictions = []
    for silo in given.access.silos():
        predictions += [given.access.targets.usual(silo.train.labels)] * len(silo.test)
    return Outcome(predictions, user_costs=user_costs(len(given.access.scored)))


def _regex(given: Assignment) -> Outcome:
    from baselines_icl.patterns import predict

    return predict(given.access, given.options)


def _regex_defaults(options: RegexOptions, data: DataSummary) -> dict[str, str]:
    """Look for what the run's metric compares."""
    return {"value": data.metric.removesuffix("-match")} if data.metric in VALUE_METRICS else {}


def _by_descriptions(given: Assignment) -> Outcome:
    from baselines_icl.similarity import predict

    return predict(given.access, given.template, given.encoder(), given.options, given.context)


def _check_encoder(options: EncoderOptions, kind: Kind) -> None:
    check_prefix(options.prefix, embeds_texts=kind.inputs == "text")
    check_class_weights(getattr(options, "class_weights", "none"), kind)


def _encoder_needs(options: EncoderOptions, kind: Kind) -> Needs:
    has_history = not isinstance(options, SimilarityOptions)
    return Needs(models=[options.model], paths=["model"], privacy=Privacy.LOCAL, history=has_history, shards=True)


MAJORITY = Method(
    "majority",
    "The commonest label in everyone's training data, or the median rating",
    set(Kind),
    _majority,
    constant_answer="everyone's commonest label",
)
USER_MAJORITY = Method(
    "user-majority",
    "The user's own commonest training label, or their median rating",
    set(Kind),
    _user_majority,
    constant_answer="the user's own commonest label",
)
REGEX = Method(
    "regex",
    "Regular expressions for a phone number or a price",
    {Kind.TEXT_ANSWER},
    _regex,
    RegexOptions,
    needs=lambda options, kind: Needs(history=False),
    data_defaults=_regex_defaults,
)
_on_an_encoder = partial(Method, run=_by_descriptions, needs=_encoder_needs, check=_check_encoder)
SIMILARITY = _on_an_encoder(
    "similarity",
    "The class whose description a frozen encoder puts nearest to the input",
    CLASSIFICATION,
    options=SimilarityOptions,
    describe=lambda options: "matching inputs to class names",
)
PROTOTYPES = _on_an_encoder(
    "prototypes",
    "Like similarity, with each class description blended with the user's own examples",
    ONE_CLASS,
    options=PrototypeOptions,
    describe=lambda options: "matching inputs to the user's own examples",
)
LOCAL_RIDGE = _on_an_encoder(
    "local-ridge",
    "Each user's own ridge regression on a frozen encoder, pulled towards the class descriptions",
    CLASSIFICATION,
    options=LocalRidgeOptions,
    describe=lambda options: "a small model that each user fits alone",
    data_defaults=class_weights,
)


# In-context learning with a frozen language model. The four methods are one, under different defaults.
def _prompt(given: Assignment) -> Outcome:
    with untimed():
        from baselines_icl import caveats, prompter, prompting
        from foundation_models.language.cached import open_model
        from leaf_data.personalising import encoder_costs

    options, context = given.options, given.context
    encoder = given.encoder(options.encoder) if options.uses_encoder else None
    questions = list(prompter.questions(given.access, encoder))
    judge = None
    if options.guard != "off":
        with untimed():
            from inference_guard.decisions import GuardDecisions
        judge = GuardDecisions(options, [given.folders[name] for name in _guard_needs(options)], context)
    folder = None if options.base_url else given.folders[options.model]
    if options.precision == "auto" and (not given.access.classes or options.scoring == "generate"):
        options = options.model_copy(update={"precision": "float32"})  # only scoring is converted
    with open_model(options, folder, context.device, context.checkpoints) as model:
        outcome = prompting.predict(given.access, questions, given.template, model, options, context, judge)
    if judge:
        labels, warnings = judge.guard.facts.labels, list(outcome.warnings)
        if labels == "synthetic":
            warnings.append(f"its guard was trained on {judge.guard.facts.trained_on}")
        if judge.guard.identifier_folder is None:
            warnings.append("its guard did not check names, street addresses or keys")
        details, cached = outcome.details | {"guard_labels": labels}, outcome.cached or judge.result_cache.served
        outcome = replace(outcome, details=details, warnings=warnings, cached=cached)
    if encoder is None:
        return outcome
    counts = {"unreadable_to_encoder": encoder.count_unreadable(given.access.test_inputs())}
    return replace(
        outcome,
        warnings=outcome.warnings + caveats.from_counts(counts, len(questions)),
        details=outcome.details | counts | {"encoder": encoder.facts()["encoder"]},
        user_costs=outcome.user_costs | added(outcome.user_costs, encoder_costs(given.access, encoder, "all")),
    )


def _check_prompting(options: PromptOptions, kind: Kind) -> None:
    options.check(kind.has_classes)
    if options.group_size != "all" and kind.target == "multi-label":
        raise InputError("group_size chooses one class, and so does not suit several labels. Leave it out.")


def _guard_needs(options: PromptOptions) -> list[str]:
    if options.guard != "rewrite":
        return []
    from inference_guard.model.model_folder import adapter_base, folder_of

    return RewriteOptions(rewriter=options.guard_rewriter).models(adapter_base(folder_of(options.guard_model)))


def _prompting_needs(options: PromptOptions, kind: Kind) -> Needs:
    is_local, host = not options.base_url, options.remote_host()
    return Needs(
        models=[options.model] * is_local + [options.encoder] * options.uses_encoder + _guard_needs(options),
        paths=["encoder", "template", "guard_model"] + ["model"] * is_local,
        slow=not is_local,
        remote_hosts=[host] if host else [],
        remote_examples=options.demos if options.shots and options.demos != "public" else None,
        wording=partial(_wording, options),
        versions=partial(_guard_version, options),
        privacy=Privacy.POOLED if options.shots and options.demos == "pooled" else Privacy.LOCAL,
        history=bool(options.shots),
        shards=is_local and options.guard == "off",
    )


def _wording(options: PromptOptions, of_task: Template) -> Template:
    template = overlaid(of_task, Path(options.template)) if options.template else of_task
    if options.demos == "public" and options.shots and not template.demonstrations:
        raise InputError("This task has no public demonstrations. Give some in the file of the option template.")
    return template


def _guard_version(options: PromptOptions) -> dict[str, str]:
    if options.guard == "off":
        return {}
    from inference_guard.model import model_folder

    folder = model_folder.folder_of(options.guard_model)
    model_folder.read_facts(folder)  # refuses a folder without a guard model
    return {"guard_version": model_folder.version(folder)}


def _default_guard(options: PromptOptions, data: DataSummary) -> dict[str, str]:
    """Name the default guard's folder, so that `run.toml` has it."""
    from inference_guard.model import model_folder

    return {} if options.guard == "off" else {"guard_model": str(model_folder.folder_of(None))}


ZERO_SHOT = Method(
    "zero-shot",
    "A frozen language model, given the task's instruction and the input",
    {kind for kind in Kind if kind.inputs == "text"} - {Kind.TEXT_NUMBER},
    _prompt,
    PromptOptions,
    needs=_prompting_needs,
    check=_check_prompting,
    describe=lambda options: "prompting a language model" + (" with examples" if options.shots else ""),
    data_defaults=_default_guard,
)
FEW_SHOT = replace(
    ZERO_SHOT, name="few-shot", summary="Like zero-shot, with labelled examples in the prompt", options=FewShotOptions
)
CALIBRATED = replace(
    ZERO_SHOT,
    name="calibrated",
    summary="Like zero-shot, corrected for the model's bias towards some labels",
    kinds=TEXT_CLASSIFICATION,
    options=CalibratedOptions,
)
DECOMPOSED = replace(
    CALIBRATED,
    name="decomposed",
    summary="Like zero-shot, choosing among a few classes at a time",
    kinds=TEXT_CLASSIFICATION & ONE_CLASS,
    options=DecomposedOptions,
)
