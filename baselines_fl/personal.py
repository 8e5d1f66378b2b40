"""After the last round: the model that each user predicts with, which may be their own."""

import numpy as np

from baselines_fl.inference import Answers, joined, predict
from baselines_fl.learners.learner import finite
from baselines_fl.options import FedAvgOptions, PersonalisedOptions
from baselines_fl.randomness import seeded
from baselines_fl.records import to_flat
from baselines_fl.server_app import Trained
from baselines_fl.steps import poison
from baselines_fl.trainer import Trainer
from baselines_fl.turn import Turn
from leaf_data.access import Access, Silo
from leaf_data.examples import Examples
from silo_core.errors import MethodError
from silo_core.outcome import Outcome
from silo_core.progress import progress
from silo_core.seeds import derive, generator

_CLIENT_RATE = PersonalisedOptions.model_fields["personal_rate"].default


def _last_epochs(trainer: Trainer, options: FedAvgOptions) -> int:
    """How many passes a user makes over their examples once training is over."""
    own = options.personal_epochs if isinstance(options, PersonalisedOptions) else 0
    return own or options.epochs * hasattr(trainer.client, "personalise")


def predictions(access: Access, trainer: Trainer, trained: Trained, options: FedAvgOptions) -> Outcome:
    learner, adapts = trainer.learner, _last_epochs(trainer, options) > 0
    answers: list[Answers] = []
    shared: list[str] = []
    triggered: list[str] = []

    def answer(inputs: Examples) -> None:
        answers.append(predict(learner, inputs))
        if options.attack == "model-replacement":
            triggered.extend(predict(learner, poison.triggered(inputs, access.kind, access.classes))[0])

    if not adapts and not trained.peers:
        learner.load_flat(trained.weights)
        answer(access.test_inputs())
    else:
        holders = list(trained.peers)
        with progress(f"{trainer.job.context.name}: own models", len(access.scored), "users") as advance:
            for user, silo in zip(access.scored.tolist(), access.silos(options.max_examples), strict=True):
                if holders:
                    asked = holders[derive(trainer.job.context.seed, "peer", silo.user) % len(holders)]
                    learner.load_flat(to_flat(trained.peers[user if user in trained.peers else asked], learner))
                else:
                    learner.load_flat(trained.weights)
                if adapts:
                    shared += predict(learner, silo.test)[0]
                    _adapt(trainer, trained, options, user, silo)
                answer(silo.test)
                advance(1)
    made, scores = joined(answers)
    # A destroyed model's scores are no numbers, and its answer is the first class.
    scores = None if scores is None or np.isnan(scores).any() else scores
    return Outcome(made, scores, before=shared or None, triggered=triggered or None)


def _adapt(trainer: Trainer, trained: Trained, options: FedAvgOptions, user: int, silo: Silo) -> None:
    if not len(silo.train) or trained.destroyed_in:
        return
    context, learner = trainer.job.context, trainer.learner
    random = generator(context.seed, "personal batches", silo.user)
    share = options.personal_rate if isinstance(options, PersonalisedOptions) else _CLIENT_RATE
    rate = share * trainer.job.options.learning_rate
    own = options.model_copy(update={"epochs": _last_epochs(trainer, options)})
    examples = silo.train.take(random.permutation(len(silo.train)))
    state, number = trained.states.get(user), options.rounds + 1
    turn = Turn(learner.train(), silo.user, number, rate, state, True, {}, examples, own, random)
    with seeded(context.device, context.seed, "personal dropout", silo.user):
        getattr(trainer.client, "personalise", Turn.fit)(turn)
    trained.tally.examples[user] += turn.examples_seen
    if not finite(learner.flat()) and not trained.tally.attacks:
        raise MethodError(f"the personal model of user {silo.user!r} is not finite; lower the learning rates")
