"""Federated averaging, of a whole model or of a head alone."""

from baselines_fl.options import FROM_SCRATCH, FedAvgOptions, FrozenOptions
from benchmarks.declarations import Assignment, Method
from leaf_data.kinds import CLASSIFICATION, Kind
from silo_core.clock import untimed
from silo_core.errors import InputError
from silo_core.outcome import Outcome

_FROM_SCRATCH = {Kind.TEXT_CLASS: "lstm", Kind.NEXT_WORD: "lstm", Kind.IMAGE_CLASS: "cnn", Kind.TEXT_ANSWER: "cnn"}


def _fedavg(given: Assignment) -> Outcome:
    with untimed():
        from baselines_fl.federated import run

    return run(given.access, given.options, next(iter(given.folders.values()), None), given.context)


def _frozen(given: Assignment) -> Outcome:
    with untimed():
        from baselines_fl.frozen import run

    return run(given.access, given.encoder(), given.options, given.context)


def _pretrained(options: FedAvgOptions, kind: Kind) -> list[str]:
    if kind == Kind.NEXT_WORD:
        return [options.vocabulary]
    return [] if options.model in FROM_SCRATCH else [options.model]


def _check(options: FedAvgOptions, kind: Kind) -> None:
    takes_pretrained = kind != Kind.NEXT_WORD
    if options.model != _FROM_SCRATCH[kind] and (options.model in FROM_SCRATCH or not takes_pretrained):
        choices = _FROM_SCRATCH[kind] + " or a pretrained model" * takes_pretrained
        raise InputError(f"fedavg cannot train {options.model} on a {kind} task. Use {choices}.")
    if options.class_weights != "none" and kind not in CLASSIFICATION:
        raise InputError(f"A {kind} task has no classes to weigh. Leave class_weights out.")


FEDAVG = Method(
    "fedavg",
    "A model trained by Flower's FedAvg",
    set(Kind),
    _fedavg,
    FedAvgOptions,
    _pretrained,
    _check,
    federated=True,
)
FEDAVG_FROZEN = Method(
    "fedavg-frozen",
    "FedAvg of a linear head, on the embeddings of a frozen encoder",
    CLASSIFICATION,
    _frozen,
    FrozenOptions,
    pretrained=lambda options, kind: [options.model],
    federated=True,
    embeds_training=True,
)
