"""Which attacks suit a model's updates."""

from typing import Any

import numpy as np

from baselines_fl.models.learner import Classifier, Learner
from baselines_fl.models.networks.head import Head
from baselines_fl.models.networks.lora import Lora
from baselines_fl.models.networks.lstm import LstmClassifier
from baselines_fl.models.networks.next_word import NextWordLstm, public_words
from baselines_fl.models.public_model import PublicModel
from foundation_models.hub import obtain
from leaf_data.examples import Examples
from privacy_audit.attacks.training import labels, lora_words, retrieval, words
from privacy_audit.attacks.training.replay import Replay
from privacy_audit.attacks.training.update_attack import UpdateAttack
from reports.store.audit import UpdateLeaks
from silo_core.errors import MethodError

_NO_ATTACK = "Silobench has no attack on the inputs behind such updates, which does not show that they are hidden."


def attacks_on(
    replay: Replay, wrong: Examples, right: Examples, leaks: UpdateLeaks, seed: int, *, offline: bool
) -> list[UpdateAttack[Any]]:
    """Return the attacks, and add to `leaks` the number of candidates and what could not be attacked.

    `wrong` and `right` are the candidates among which a user's text is looked for.
    """
    attacks: list[UpdateAttack[Any]] = []
    learner = replay.public.learner_for({"candidates": wrong, "observed inputs": right})
    if isinstance(learner, Head) and not wrong:
        leaks.notes.append("Every input was trained on, so there are no candidates to pick a user's from.")
    elif isinstance(learner, Head):
        vectors, leaks.candidates = np.vstack([learner.embed(wrong), learner.embed(right)]), len(wrong) + 1
        if replay.statistic:
            attacks.append(retrieval.RidgeRetrieval(replay.statistic, vectors, wrong, right))
        else:
            attacks.append(retrieval.HeadRetrieval(learner, vectors, wrong, right))
    else:
        try:
            if on_words := _on_words(learner, replay.public, seed, offline):
                attacks.append(on_words)
            else:
                leaks.notes.append(_NO_ATTACK)
        except MethodError as error:
            leaks.notes.append(f"Its words were not attacked: that needs a public word list, and {error}.")
    if replay.statistic:
        attacks.append(labels.LargestColumn(replay.sites.targets, replay.statistic))
    elif isinstance(learner, Classifier) and (on_labels := labels.RisenClass(learner, wrong)).is_possible:
        attacks.append(on_labels)
    return attacks


def _on_words(learner: Learner, public: PublicModel, seed: int, offline: bool) -> words.WordAttack | None:
    options, folder = public.spec.options, public.folder
    if isinstance(learner, LstmClassifier):
        return words.HashedWords(learner, public_words(obtain(options.vocabulary, offline=offline), options.words))
    if isinstance(learner, NextWordLstm) and folder:
        return words.NextWords(learner, public_words(folder, options.words))
    if isinstance(learner, Lora) and folder and not options.lora_freeze_a:
        return lora_words.LoraWords(learner, public_words(folder, lora_words.WORDS), public.context.name, seed)
    return None
