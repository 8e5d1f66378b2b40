"""`Sites`: the only way in which a federated method reaches other users.

They are simulated on one machine, or they are those of real sites. Each of those then runs the method on its own users,
and every sum over them is added to the other sites' (`silo_core/privacy.py`).
"""

import math
from collections.abc import Callable
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from torch import Tensor

from baselines_fl import costs
from baselines_fl.client.trainer import FineTuning, Trainer, round_sizes, to_flat
from baselines_fl.config.job import Cohorts, Job, generators, training_view
from baselines_fl.config.options import FedAvgOptions, SumOptions
from baselines_fl.costs import Training, UsageCounts
from baselines_fl.engines import Connect, on_engine
from baselines_fl.models import saved
from baselines_fl.models.learner import Learner, predict
from baselines_fl.models.networks.head import HeadsForRates, StoredEmbeddings, write_embeddings
from baselines_fl.models.public_model import PublicModel
from baselines_fl.server.round_runner import Diverged, FederatedSum, Roles, assign_roles
from baselines_fl.server.server_app import TrainingResult, serve
from baselines_fl.steps import accounting, attacks
from baselines_fl.steps.differential_privacy import clip_bound, selected_classes
from baselines_fl.steps.pipeline import Pipeline
from baselines_fl.steps.secure_aggregation import secure_warnings
from baselines_fl.trained_model import TrainedModel, Watch, user_key
from leaf_data.access import Access
from leaf_data.examples import Examples
from leaf_data.federation.building import tuning_examples, validation_of
from leaf_data.federation.federation import Federation
from leaf_data.kinds import CLASSIFICATION
from silo_core.context import Context
from silo_core.metrics import Floats, pooled_score
from silo_core.runtime.progress import untimed
from silo_core.storage.cache import scratch
from silo_core.storage.checkpoints import Checkpoint
from table_models.linear import Problem
from table_models.losses import Loss
from table_models.trees import Boosting, Trees

_Result = TypeVar("_Result")


def has_one_pass(options: FedAvgOptions) -> bool:
    """Return whether all trials can train as one model: heads, of which nothing mixes one weight with another."""
    changes = [options.clip, options.compressed, options.attackers, options.steps, options.client, options.secure]
    treats_weights_alone = options.strategy in ("fedavg", "fedavgm", "fedadam", "fedyogi")
    return options.frozen and options.optimizer == "sgd" and treats_weights_alone and not any(changes)


class Sites(ExitStack):
    """The users who take part in one fitting, under its options for sampling and privacy. Use it in a `with` block.

    A method can ask them for a `sum` of a statistic, for `label_counts`, to `train`, to `boost`, and to `evaluate`
    settings. It gets aggregates and never an example. Each use is recorded in the privacy ledger. `public` is the model
    that they all start from, if there is one.
    """

    def __init__(
        self, access: Access, options: FedAvgOptions, context: Context, public: PublicModel | None = None
    ) -> None:
        super().__init__()
        if options.secret_seed and options.client:
            # It cannot resume: on disk, the states that a custom client keeps for users would tell who was drawn.
            context = replace(context, checkpoints=None)
        self._access, self._options, self._context, self._public = access, options, context, public
        self.targets = access.targets
        self.federation = training_view(Federation(access.federate(options.private, options.secure)), options)
        """The simulated users' data. Like `roles`, it is for audits, which know the truth, and not for methods."""
        self.roles = assign_roles(self.federation, options, access.scored, context.seed)
        self.roles.scored, self.roles.others = access.may_be_scored, access.others
        self.cohort_size = self.roles.cohorts.size
        units = accounting.count_units(options, self.federation, self.roles.cohorts.population, access.others)
        selects_classes = access.must_select_classes(options.secret_seed)
        self.budget = accounting.budget(options, units, self.federation.has_holdout, selects_classes)
        # The accountant assumes that each of a method's private sums has a cohort and noise of its own.
        self._sum_number = access.ledger.sums + 1
        self._summed, self._flops = UsageCounts(len(self.federation)), np.zeros(len(self.federation))
        self._trials: list[UsageCounts] = []
        self._connect: Connect
        if access.others.count > 1:
            self._take_part()

    def _take_part(self) -> None:
        """Make this a real site: it draws its share of each cohort, and adds its share of the noise."""
        others, cohorts, options = self._access.others, self.roles.cohorts, self._options
        fitting = f"{self._context.name}, from sum {self._sum_number}"
        users = round(float(others.total("the number of users who can train", len(cohorts.population))))
        self.cohort_size = min(options.cohort, users)
        cohorts.sampling_rate = self.cohort_size / users
        cohorts.size = math.ceil(cohorts.sampling_rate * len(cohorts.population))
        self.roles.site_weight = cohorts.sampling_rate * len(cohorts.population) / cohorts.size
        cohorts.generators = generators(options, self._context.seed, others.secret(fitting))
        self._options = options.model_copy(update={"cohort": cohorts.size})
        if self.budget:
            self.budget = replace(self.budget, sites=others.count)
            others.spend(fitting, self.budget.release(options.rounds))

    def sum(self, statistic: Callable[[Examples], Any], flops: int = 0) -> tuple[Tensor, Training]:
        """Return the sum over the users of an array that each computes from their examples, and the record of it.

        `flops` is what one example costs its user in a sum. The budget is for as many sums as the options have
        `rounds`, and the record is of all so far.
        """
        number = self._access.ledger.sums = self._sum_number
        summing = FederatedSum(self.federation, self.roles, self._context, number, statistic)
        total = summing.total(self.budget)
        self._account(summing.usage, 1, total.numel())
        record = self._record_sum(summing.usage, flops)
        record.costs["memory_bytes"] = total.nbytes * (self._summed.uploads > 0)
        self._sum_number, self.budget = number + 1, self.budget and replace(self.budget, selection_noise=None)
        return total, record

    @property
    def no_examples(self) -> Examples:
        """A table with the columns of the users' examples, and no rows."""
        return self.federation.train([])

    def boost(self, problem: Callable[[Examples], Problem], loss: Loss, noise: float) -> tuple[Trees | None, Training]:
        """Return trees that are boosted from sums of the users' histograms, and the record of all sums so far.

        Such a sum equals the histogram of the joined rows, so here it is computed from those, and its bytes counted.
        """
        users = self.roles.cohorts.population
        parts = zip(*(problem(self.federation.train([user])) for user in users), strict=True)
        matrix, wanted, outputs = map(np.concatenate, parts)
        boosting = Boosting((matrix, wanted, outputs), loss, noise)
        trees, usage = boosting.fit(), UsageCounts(len(self.federation))
        usage.uploads[users], usage.upload_bytes[users] = boosting.levels, boosting.histogram_bytes
        return trees, self._record_sum(usage, boosting.flops / max(1, boosting.levels) / len(matrix))

    @cached_property
    def vectors(self) -> StoredEmbeddings:
        """For a statistic to call on a user's device: the frozen encoder's vectors of their examples."""
        return StoredEmbeddings(self._stored_vectors)

    def label_counts(self) -> Floats:
        """Return how many examples each class has.

        Under DP it is a noisy sum of each protected unit's label shares, which one moves by at most 1. The budget must
        include it.
        """
        users = self.roles.cohorts.population
        labels, sizes = self.federation.train_labels(users), self.federation.train_sizes[users]
        if not self.budget:
            return self._access.others.total("counts of the classes", self.targets.counts(labels))
        noise = self.budget.share.counts_noise
        assert noise
        # A resumed run has another secret seed, so counting again would spend unaccounted privacy.
        counted = Checkpoint(self._context.checkpoints, "label counts")
        if (counts := counted.load()) is None:
            numbers = {name: number for number, name in enumerate(self.targets.classes)}
            shares = None if self.budget.protects_records else np.repeat(1 / sizes, sizes)
            counts = np.bincount([numbers[label] for label in labels], shares, len(numbers))
            counts = counts + self.roles.cohorts.generators("class counts", 0).normal(0, noise, len(counts))
            counted.save(counts)
        return self._access.others.total("counts of the classes", counts, has_noise=True)

    def connected(self, work: Callable[[], _Result]) -> _Result:
        """Start the run's engine, on which the clients train, and return `work()`. `train` and `evaluate` need that."""

        def on_the_engine(connect: Connect) -> _Result:
            self._connect = connect
            return work()

        self._job(None)  # embeds the users' examples before the engine starts
        return on_engine(self._context, on_the_engine)

    def evaluate(self, class_weights: list[float] | None, rates: list[float]) -> tuple[list[float | None], int]:
        """Train at each learning rate without some held-out examples, and return the scores on those and their number.

        A trial that diverges has None. The trials have the same cohorts and attackers as the training. Attackers'
        held-out examples are not scored.
        """
        options, context, others = self._options, self._context, self._access.others
        # A head is cheap, and its trial has all the rounds. A whole model's has a fifth of them, and at least 20.
        rounds = options.rounds if options.frozen else min(options.rounds, max(20, options.rounds // 5))
        validation = validation_of(self.federation)
        job = self._job(class_weights).changed(rounds=rounds).model_copy(update={"federation": validation.folder})
        attacking = np.searchsorted(self.federation.population, self.roles.attackers)
        cohorts = Cohorts(validation, job.options, context.seed)
        roles = Roles(cohorts, attacking[:0], attacking, others=others, site_weight=self.roles.site_weight)
        held_out = tuning_examples(validation, np.setdiff1d(cohorts.everyone(), attacking), context.seed)

        def train(trial: Job, title: str) -> tuple[Learner, TrainingResult]:
            trainer = Trainer(trial.model_copy(update={"context": replace(context, name=f"{context.name}: {title}")}))
            result = serve(trainer, self._connect(trainer), roles, None)
            result.states.close()
            return trainer.learner, result

        def score(learner: Learner, weights: Tensor, usage: UsageCounts) -> float:
            self._trials.append(usage)
            learner.load_flat(weights)
            metric, made = self.targets.metric(context.metric), predict(learner, held_out.inputs())[0]
            return pooled_score(metric, made, held_out.answers, self.targets.classes, others)

        if not (examples := round(float(others.total("the number of held-out examples", len(held_out))))):
            return [], 0
        count, scores = len(rates), list[float | None]([None] * len(rates))
        others.expect((1 if has_one_pass(options) else count) * rounds + count + options.rounds)  # with the training
        if has_one_pass(options):
            with suppress(Diverged):  # separate trials then show which rates diverge
                together = job.model_copy(update={"rate_factors": tuple(one / options.learning_rate for one in rates)})
                heads, result = train(together, f"trials 1 to {count} of {count}")
                assert isinstance(heads, HeadsForRates)
                result.usage.upload_bytes /= count  # the costs are those of separate trials
                head = Trainer(job).learner
                return [score(head, own, result.usage) for own in heads.copies(result.weights)], examples
        for place, rate in enumerate(rates):
            with suppress(Diverged):
                learner, result = train(job.changed(learning_rate=rate), f"trial {place + 1} of {count}, rate {rate:g}")
                scores[place] = score(learner, result.weights, result.usage)
        return scores, examples

    def train(self, class_weights: list[float] | None, rate: float, watch: Watch) -> TrainedModel:
        """Run the rounds of federated training, and return the model. `watch` is called after some of the rounds."""
        assert self._public
        with untimed():
            trainer = Trainer(self._job(class_weights).changed(learning_rate=rate))
        options, public = trainer.job.options, self._public
        public.spec = trainer.spec
        model = TrainedModel(public, trainer.learner)
        watched = set(np.linspace(0, options.rounds, options.curve_points + 1).round().astype(int).tolist())

        def observe(number: int, cohort: list[int], weights: Tensor) -> None:
            model.weights = weights
            if number in watched and number < options.rounds:
                watch(number, model.shared_predictions)

        observe(0, [], model.weights)
        self._access.others.expect(options.rounds)
        result = serve(trainer, self._connect(trainer), self.roles, self.budget, observe)
        self.callback(result.states.close)
        for trial in self._trials:
            result.usage.add_trial(trial, self.federation.population)
        self._account(result.usage, result.usage.noisy_rounds, len(result.weights))
        model.weights, model.training = result.weights, self._training_record(trainer, result)
        model.label_prior = model.training.details.get("label_prior")
        model.personal = None if result.destroyed_in else FineTuning.of(options, class_weights, self._context.seed)
        # The peers' models, and the states that personalising reads, stay on users' devices.
        names, scored = self.federation.names, self.roles.scored
        for place, (name, weights) in enumerate(zip(names(list(result.peers)), result.peers.values(), strict=True)):
            model.peers[f"{place:09}-{user_key(name)}"] = to_flat(weights, model.learner)
        if model.personal and options.client:
            model.keeps_alive = owner = ExitStack()
            model.states = owner.enter_context(scratch())
            for user, name in zip(scored.tolist(), names(scored), strict=True):
                if state := result.states.get(user):
                    saved.write_tensors(state, model.states / user_key(name))
        return model

    def _job(self, class_weights: list[float] | None) -> Job:
        assert self._public
        spec = self._public.spec
        return Job(
            federation=self.federation.folder,
            options=self._options,
            context=self._context,
            pretrained=self._stored_vectors if spec.options.frozen else self._public.folder,
            template=spec.template if spec.family.uses_template else None,
            class_weights=class_weights,
            encoding=spec.encoding,
        )

    @cached_property
    def _stored_vectors(self) -> Path:
        """A folder with the embeddings of all who may be drawn, which any process that plays a client can read."""
        encoder = self._public and self._public.encoder
        assert encoder
        cohorts, federation = self.roles.cohorts, self.federation
        # Cohorts follow from the seed, so users who are never drawn need no embeddings.
        is_sum = isinstance(self._options, SumOptions)
        drawn = np.array(cohorts(self._sum_number), np.intp) if is_sum else cohorts.everyone()
        parts = {"training examples": federation.train(drawn).inputs() or self._access.test_inputs().slice(0, 1)}
        if self._options.attack == "model-replacement":
            poisoned = federation.train(np.intersect1d(drawn, self.roles.attackers)).inputs()
            parts["triggered inputs"] = attacks.triggered(poisoned, federation.kind, federation.classes)
        # The cache must not tell who was in a secret cohort.
        is_secret = self._options.secret_seed and len(drawn) < len(cohorts.population)
        folder = self.enter_context(scratch())
        with encoder.result_cache.read_only() if is_secret else nullcontext():
            embedded = ((own.table["row"].to_numpy(), encoder.embed(own, what)) for what, own in parts.items() if own)
            write_embeddings(embedded, folder)
        return folder

    def _account(self, usage: UsageCounts, rounds: int, update_size: int) -> None:
        """Enter the DP mechanism in the ledger, and with a secret seed hide in `usage` who was drawn."""
        cohorts, options = self.roles.cohorts, self._options
        is_whole_sum = isinstance(options, SumOptions) and cohorts.size == len(self.federation.population)
        self._access.ledger.is_random |= bool(self.budget) or not is_whole_sum
        if self.budget:
            self._access.ledger.account(self.budget.release(rounds))
        if self.budget and self.budget.selection_noise:
            random = cohorts.generators("class selection", 0)
            selected = selected_classes(self.federation, cohorts.population, self.budget, random)
            self._access.ledger.public_classes = selected.union(self._access.declared_classes or ())
        if options.secret_seed and not (isinstance(options, SumOptions) and cohorts.sampling_rate == 1):
            sent = Pipeline(options).update_bytes(update_size)
            usage.anonymise(cohorts, self.roles.attackers, round_sizes(self.federation, options), sent)

    def _record(self, usage: UsageCounts, model_bytes: int) -> Training:
        """Return who took part and what they exchanged. `model_bytes` go to a user in each of their rounds."""
        cohorts, options, senders = self.roles.cohorts, self._options, np.flatnonzero(usage.uploads)
        # With a secret seed the costs are expected ones, and a user who has some took part only with this chance.
        chance = 1 - (1 - cohorts.sampling_rate) ** options.rounds if options.secret_seed else 1.0
        traffic = costs.of_traffic(usage, cohorts, model_bytes)
        participants = np.count_nonzero(usage.upload_bytes) * chance
        details: dict[str, Any] = {
            "train_users": len(cohorts.population),
            "train_examples": round(chance * self.federation.train_sizes[senders].sum()),
            "scored_users_who_may_train": int(np.isin(self._access.scored, cohorts.population).sum()),
            "mean_upload_bytes": float(usage.upload_bytes[cohorts.population].mean()),
            "participant_upload_bytes": float(traffic["upload_bytes"].sum() / participants) if participants else 0.0,
        }
        if options.secret_seed:
            details["chance_to_be_drawn"] = chance
        if self.budget:
            details |= self.budget.details(self.federation.has_made_users)
        elif self.targets.kind in CLASSIFICATION and options.class_weights == "none":
            details["label_prior"] = self.targets.shares(self.federation.train_labels(senders), self._access.others)
        record = Training(options.max_examples, details, secure_warnings(cohorts, usage.cut_updates))
        record.client_updates, record.costs = round(usage.uploads.sum()), traffic
        return record

    def _record_sum(self, usage: UsageCounts, flops: float) -> Training:
        """Add the counts of a sum that takes `flops` for each example, and return the record of all sums so far."""
        for name in ("downloads", "uploads", "upload_bytes", "key_downloads"):
            getattr(self._summed, name)[:] += getattr(usage, name)
        self._flops = self._flops + flops * self.federation.train_sizes * usage.uploads
        record = self._record(self._summed, 0)
        record.costs["training_flops"] = self._flops
        return record

    def _training_record(self, trainer: Trainer, result: TrainingResult) -> Training:
        """Return `_record`, with the facts and the costs that only rounds of training have."""
        options, usage, roles = trainer.job.options, result.usage, self.roles
        record, senders = self._record(usage, result.weights.nbytes), np.flatnonzero(usage.uploads)
        sample = self.federation.train(senders[:: max(1, len(senders) // costs.SAMPLE)])
        record.costs |= costs.of_learning(trainer.learner, sample, options, usage.examples, trainer.sizes)
        record.last_round, details = result.destroyed_in or options.rounds, record.details
        record.warnings[:0] = result.warnings
        details["fused_updates"] = None if options.secret_seed else usage.fused
        if self.budget:
            details |= {"clip": clip_bound(options, 1), "noisy_rounds": usage.noisy_rounds}
        if options.attack != "none":
            details |= {"attacking_users": len(roles.attackers), "attacking_updates": usage.attacks}
            details["scored_attackers"] = int(np.isin(roles.attackers, self._access.scored).sum())
        if options.attack == "model-replacement":
            details["attack_target"] = attacks.target(self.targets.kind, self.targets.classes)
        if options.compressed:
            uncompressed = (int(usage.uploads.sum()) + usage.trial_uploads) * result.weights.nbytes
            uploaded = int(usage.upload_bytes.sum())
            details |= {"uploaded_bytes": uploaded, "saved_bytes": uncompressed - uploaded}
        if options.tune:
            details["tuning_updates"] = usage.trial_uploads
        if options.dropouts:
            details["dropped_updates"] = usage.dropouts
        if result.destroyed_in:
            details["destroyed_in_round"] = result.destroyed_in
        return record
