"""Attacks on users' updates, by a server that follows the protocol and reads what it receives, in a replayed training.

They find a user's commonest label; pick their text out of candidates, if the update was computed on frozen embeddings;
or find which words of a public list their texts hold, from an update of embeddings or LoRA adapters. The attacked users
are chosen so that those with few and with many examples are both among them.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa
import torch
from scipy.stats import beta
from sklearn.covariance import ledoit_wolf
from torch import Tensor

from baselines_fl.methods.ridge import ClassSums, Statistic
from baselines_fl.models.learner import Classifier
from baselines_fl.models.networks.head import SCALE, Head
from baselines_fl.models.networks.lora import Lora
from baselines_fl.models.networks.lstm import TOKEN, LstmClassifier, NextWordLstm, bucket, public_words
from baselines_fl.server.round_runner import Received, ServerObserver
from foundation_models.encoders.encoder import unit
from foundation_models.hub import obtain
from leaf_data.access import Access
from leaf_data.arrays import Indices
from leaf_data.examples import Examples
from leaf_data.federation.federation import Federation
from leaf_data.targets import Targets
from privacy_audit.attacks.run_models import AuditedRun, Replay, SavedModel
from privacy_audit.data_split import text_key
from reports.store.audit import AuditEstimate, Leak, LeakPoint, Recovered, UpdateLeaks
from silo_core.answers import words
from silo_core.context import Context
from silo_core.errors import MethodError
from silo_core.metrics import Floats
from silo_core.runtime.progress import progress
from silo_core.seeds import generator

Guess = TypeVar("Guess")
_PROBES = 2


class UpdateAttack(Generic[Guess]):
    """One way to read an update, and to score what was read."""

    def guess(self, start: Tensor, update: Tensor, examples: int) -> Guess:
        """Return what the server concludes. Of the user it knows only the number of examples."""
        raise NotImplementedError

    def score(self, guess: Guess, truth: Examples) -> dict[Leak, float]:
        """Return how right a guess is about these examples, from 0 to 1. A figure that does not apply is left out."""
        raise NotImplementedError

    def show(self, guess: Guess, truth: Examples, shown: Recovered) -> None:
        """Add to `shown` what the guess got of the first of these examples."""


class _LabelAttack(UpdateAttack[int]):
    """Guesses the number of a class."""

    _targets: Targets

    def score(self, guess: int, truth: Examples) -> dict[Leak, float]:
        """Return 1 if the user has no class more often than the guessed one."""
        counts = self._targets.matrix(truth.labels).sum(axis=0)
        return {"label": float(counts[guess] == counts.max())} if counts.any() else {}


class RisenClass(_LabelAttack):
    """Guesses the class whose output bias rose most (Zhao et al. 2020, iDLG).

    For a model without such a bias, as with LoRA, it is the class whose logit rose most on some of the `public` inputs.
    """

    def __init__(self, learner: Classifier, public: Examples) -> None:
        self._targets, shape = learner.targets, (len(learner.classes),)
        self._learner, self._probes = learner, public.slice(0, _PROBES)
        biases = [name for name, value in learner.weights().items() if name.endswith("bias") and value.shape == shape]
        self._bias = biases[-1] if biases else None
        self._start, self._logits_at_start = torch.empty(0), torch.empty(0)
        self.is_possible = bool(self._bias or self._probes)

    @torch.no_grad()
    def guess(self, start: Tensor, update: Tensor, examples: int) -> int:
        """Return the class that the update favours most."""
        if self._bias:
            return int(self._learner.named(update)[self._bias].argmax())
        if start is not self._start:  # a round's users all start from the same weights
            self._start, self._logits_at_start = start, self._logits(start)
        return int((self._logits(start + update) - self._logits_at_start).mean(dim=0).argmax())

    def _logits(self, weights: Tensor) -> Tensor:
        self._learner.eval().load_flat(weights)
        return self._learner.logits(self._probes)


class LargestColumn(_LabelAttack):
    """For ridge regression. A class's column of z yᵀ is the sum of the user's embeddings of that class."""

    def __init__(self, targets: Targets, statistic: Statistic | ClassSums) -> None:
        self._targets, self._statistic = targets, statistic

    def guess(self, start: Tensor, update: Tensor, examples: int) -> int:
        """Return the class with the longest column."""
        return int(np.linalg.norm(self._statistic.parts(update.double().numpy())[1], axis=0).argmax())


CANDIDATES = 1000
_NOISE = 1e-3
"""A direction that is weaker than this share of the strongest is taken for rounding."""


def wrong_candidates(federation: Federation, tests: Examples, trained_rows: Indices, seed: int) -> Examples:
    """Return up to 999 different inputs that nobody trained on. The run's `tests` come first, as they are embedded."""
    examples, random = federation.examples, generator(seed, "wrong candidates")
    is_scored = np.isin(examples.table["row"].to_numpy(), tests.table["row"].to_numpy())
    texts, chosen = examples.texts, list[int]()
    taken = {text_key(texts[row]) for row in trained_rows}
    for row in np.lexsort((random.random(len(examples)), ~is_scored)):
        if (key := text_key(texts[row])) not in taken:
            taken.add(key)
            chosen.append(row)
        if len(chosen) == CANDIDATES - 1:
            break
    return examples.take(chosen)


def whitening(vectors: Floats) -> Floats:
    """Return the matrix that makes these rows uncorrelated. What all inputs share then counts for little."""
    values, directions = np.linalg.eigh(ledoit_wolf(vectors, assume_centered=True)[0])
    return np.asarray(directions / np.sqrt(values.clip(min=1e-8 * values.max())))


def row_space(matrix: Floats) -> Floats:
    """Return an orthonormal basis of the space that a matrix's rows span, as columns."""
    _, strengths, basis = np.linalg.svd(matrix, full_matrices=False)
    return np.asarray(basis[strengths > _NOISE * strengths.max()].T)


class _Retrieval(UpdateAttack[Floats]):
    """Gives each candidate a score. `vectors` has the `wrong` candidates, and then the observed users' `right` ones.

    A user's text competes with the wrong candidates only. The scores never depend on which candidates are which.
    """

    def __init__(self, vectors: Floats, wrong: Examples, right: Examples) -> None:
        self._wrong = len(wrong)
        self._places = {row: place for place, row in enumerate(right.column("row"), len(wrong))}
        self._whitening = whitening(vectors)
        self._candidates = unit(vectors @ self._whitening)

    def score(self, guess: Floats, truth: Examples) -> dict[Leak, float]:
        """Return 1 if the first example scores higher than every wrong candidate."""
        return {"text": float(guess[self._places[truth.column("row")[0]]] > guess[: self._wrong].max())}

    def show(self, guess: Floats, truth: Examples, shown: Recovered) -> None:
        """Add whether the text was identified."""
        shown.identified = bool(self.score(guess, truth)["text"])


class HeadRetrieval(_Retrieval):
    """For a linear head. Each class's row of the update, with its bias, is a weighted sum of the user's inputs.

    With one example, every row is a multiple of that input.
    """

    def __init__(self, head: Head, vectors: np.ndarray, wrong: Examples, right: Examples) -> None:
        inputs = SCALE * vectors[:, : head.linear.in_features]
        super().__init__(np.column_stack([inputs, np.ones(len(inputs))]), wrong, right)
        self._head = head

    def guess(self, start: Tensor, update: Tensor, examples: int) -> Floats:
        """Return the share of each candidate that lies in the space of the update's rows."""
        rows = np.column_stack([part.cpu().double().numpy() for part in self._head.named(update).values()])
        if self._head.kind.target != "multi-label":
            rows -= rows.mean(axis=0)  # under a softmax the rows add up to zero, but for rounding
        return np.asarray(np.square(self._candidates @ row_space(rows @ self._whitening)).sum(axis=1))


class RidgeRetrieval(_Retrieval):
    """For ridge regression. The user's sum of z zᵀ has no extent in any direction but those of their embeddings."""

    def __init__(self, statistic: Statistic | ClassSums, vectors: np.ndarray, wrong: Examples, right: Examples) -> None:
        super().__init__(vectors.astype(np.float64), wrong, right)
        self._statistic = statistic

    def guess(self, start: Tensor, update: Tensor, examples: int) -> Floats:
        """Return minus each candidate's leverage, which is low in the directions that the user has."""
        gram = self._whitening.T @ self._statistic.parts(update.double().numpy())[0] @ self._whitening
        floor = _NOISE * gram.trace() / len(gram) or 1.0
        inverse = np.linalg.inv(gram + floor * np.eye(len(gram)))
        return np.asarray(-((self._candidates @ inverse) * self._candidates).sum(axis=1))


WORDS = 4000
"""The length of the word list for LoRA. The model reads each word once."""
_WORDS_IN_A_TEXT, _GUESSES_PER_EXAMPLE = 24, 10


class WordAttack(UpdateAttack[set[str]]):
    """Guesses a set of words from `vocabulary`. `split` gives the words of a text."""

    def __init__(self, vocabulary: Sequence[str], split: Callable[[str], list[str]] = words) -> None:
        self.vocabulary, self._known, self._split = np.array(vocabulary, object), set(vocabulary), split

    def score(self, guess: set[str], truth: Examples) -> dict[Leak, float]:
        """Return the share of the user's listed words that were guessed, and the share of the guesses that are right.

        Words past the end of what the model reads count too.
        """
        own = self._known.intersection(self._words(truth))
        if not own:
            return {}
        return {"words": len(own & guess) / len(own), "word_precision": len(own & guess) / max(1, len(guess))}

    def show(self, guess: set[str], truth: Examples, shown: Recovered) -> None:
        """Add the words that were found, in alphabetical order, since the server does not learn theirs."""
        shown.words = sorted(guess.intersection(self._words(truth.slice(0, 1))))

    def _words(self, examples: Examples) -> list[str]:
        texts = zip(examples.column("whole"), examples.texts, strict=True)
        return [word for whole, text in texts for word in self._split(whole or text)]


class ChangedWords(WordAttack):
    """For the LSTMs. A word that was read has a changed embedding, and a next word that was predicted a higher bias."""

    def __init__(self, learner: LstmClassifier | NextWordLstm, vocabulary: Sequence[str]) -> None:
        self._learner, self._is_hashed = learner, isinstance(learner, LstmClassifier)
        super().__init__(vocabulary, (lambda text: TOKEN.findall(text.lower())) if self._is_hashed else words)
        self._rows = np.array(list(map(bucket, vocabulary)), np.intp) if self._is_hashed else np.arange(len(vocabulary))

    def guess(self, start: Tensor, update: Tensor, examples: int) -> set[str]:
        """Return the words of the changed rows and the risen biases."""
        weights, changes = self._learner.named(start), self._learner.named(update)
        before, change = (named["embedding.weight"].norm(dim=1).cpu().numpy() for named in (weights, changes))
        # Rows without a gradient stay as they are, or with weight decay all shrink by the same share: the least.
        shares = np.divide(change, before, out=np.zeros_like(change), where=before > 0)
        is_found = shares[self._rows] > 2 * shares[before > 0].min()
        if not self._is_hashed:
            is_found |= (changes["head.bias"] > 0).cpu().numpy()
        return set(self.vocabulary[is_found])


class LoraWords(WordAttack):
    """Follows DAGER (Petrov et al. 2024). `learner` must be untrained: the words' inputs are the public model's.

    Each row of the update of an adapter's first matrix is a weighted sum of the adapter's inputs at the user's tokens.
    DAGER is exact for the first layer, while there are fewer tokens than rows. Adapters have few rows and sit in later
    layers, so this attack ranks words by how near their usual input lies to those rows, over all adapters.
    """

    def __init__(self, learner: Lora, vocabulary: Sequence[str], name: str, seed: int) -> None:
        tokens = {word: learner.tokenizer.encode(f" {word}", add_special_tokens=False) for word in vocabulary}
        ends = {found[-1]: word for word, found in tokens.items() if len(found) == 1}
        shuffled = generator(seed, "word order").permutation(list(ends.values())).tolist()
        inputs, positions, done = defaultdict(list), dict[str, int](), 0
        with progress(f"{name}: reading the word list", len(shuffled), "words") as advance:
            for first in range(0, len(shuffled), _WORDS_IN_A_TEXT):
                own = shuffled[first : first + _WORDS_IN_A_TEXT]
                ids, by_adapter = learner.adapter_inputs(" ".join(["a", *own]))
                positions |= {ends[token]: place for place, token in enumerate(ids, done) if ends.get(token) in own}
                for adapter, rows in by_adapter.items():
                    inputs[adapter].append(rows.cpu().numpy())
                done += len(ids)
                advance(len(own))
        super().__init__(list(positions))
        self._learner, self._whitenings, self._vectors = learner, dict[str, Floats](), dict[str, Floats]()
        for adapter in list(inputs):
            # The prompt's own tokens are in every text, so whitening also removes their share of an update.
            all_tokens = np.concatenate(inputs.pop(adapter))
            self._whitenings[adapter] = whitening(all_tokens).astype(np.float32)
            self._vectors[adapter] = unit(all_tokens[list(positions.values())] @ self._whitenings[adapter])

    def guess(self, start: Tensor, update: Tensor, examples: int) -> set[str]:
        """Return the words with the highest scores."""
        changes, scores = self._learner.named(update), np.zeros(len(self.vocabulary))
        for adapter, vectors in self._vectors.items():
            basis = row_space(changes[adapter].cpu().numpy() @ self._whitenings[adapter])
            scores += np.square(vectors @ basis).sum(axis=1)
        best = np.argsort(-scores, kind="stable")[: _GUESSES_PER_EXAMPLE * examples]
        return set(self.vocabulary[best[scores[best] > 0]])


_NO_ATTACK = "Silobench has no attack on the inputs behind such updates, which does not show that they are hidden."
_WITH_ONE_EXAMPLE, _IN_OTHER_GROUPS, _LAST_GROUP = 300, 60, 7
_SHOWN = 12
_SAME_TRAINING = 0.01
_Guesses = dict[int, list[Any]]
"""For each observed user, every attack's guess."""


def attacks_on(
    replay: Replay, wrong: Examples, right: Examples, leaks: UpdateLeaks, seed: int, *, offline: bool
) -> list[UpdateAttack[Any]]:
    """Return the attacks, and add to `leaks` the number of candidates and what could not be attacked.

    `wrong` and `right` are the candidates among which a user's text is looked for.
    """
    attacks, public, options = list[UpdateAttack[Any]](), replay.public, replay.public.spec.options
    learner = public.learner_for({"candidates": wrong, "observed inputs": right})
    if isinstance(learner, Head) and not wrong:
        leaks.notes.append("Every input was trained on, so there are no candidates to pick a user's from.")
    elif isinstance(learner, Head):
        vectors, leaks.candidates = np.vstack([learner.embed(wrong), learner.embed(right)]), len(wrong) + 1
        if replay.statistic:
            attacks.append(RidgeRetrieval(replay.statistic, vectors, wrong, right))
        else:
            attacks.append(HeadRetrieval(learner, vectors, wrong, right))
    elif isinstance(learner, LstmClassifier | NextWordLstm):
        try:
            vocabulary = public_words(public.folder or obtain(options.vocabulary, offline=offline), options.words)
            attacks.append(ChangedWords(learner, vocabulary))
        except MethodError as error:
            leaks.notes.append(f"Its words were not attacked: that needs a public word list, and {error}.")
    elif isinstance(learner, Lora) and public.folder and not options.lora_freeze_a:
        vocabulary = public_words(public.folder, WORDS)
        attacks.append(LoraWords(learner, vocabulary, public.context.name, seed))
    else:
        leaks.notes.append(_NO_ATTACK)
    if replay.statistic:
        attacks.append(LargestColumn(replay.sites.targets, replay.statistic))
    elif isinstance(learner, Classifier) and (on_labels := RisenClass(learner, wrong)).is_possible:
        attacks.append(on_labels)
    return attacks


def group_of(examples: int) -> int:
    """Return 0 for one example, 1 for two, 2 for three or four, 3 for five to eight, and so on up to 7."""
    return min(_LAST_GROUP, (examples - 1).bit_length())


def choose(senders: Mapping[int, Sequence[int]], sizes: Indices, seed: int) -> dict[int, int]:
    """Return a random sample of the users in each group, each with a random one of the rounds that they sent in."""
    updates = [(user, number) for number, users in senders.items() for user in users]
    room, chosen = np.array([_WITH_ONE_EXAMPLE, *[_IN_OTHER_GROUPS] * _LAST_GROUP]), dict[int, int]()
    for place in generator(seed, "observed updates").permutation(len(updates)):
        user, number = updates[place]
        group = group_of(int(sizes[user]))
        if user not in chosen and room[group]:
            chosen[user] = number
            room[group] -= 1
    return chosen


def audit_updates(
    model: SavedModel, run: AuditedRun, access: Access, context: Context, seed: int, *, offline: bool
) -> UpdateLeaks:
    """Return what a federated model's updates gave away. `context` has the run's seed, and `seed` is the audit's."""
    wrong = wrong_candidates(run.federation, run.tests, model.trained_on.rows, seed)
    replay, has_secret_seed = Replay(model, access, context), model.result.has_secret_noise
    leaks = UpdateLeaks(signature=model.result.signature, seed=seed, secure=replay.options.secure, curves={})
    if has_secret_seed:
        leaks.notes.append("Its secret seed is lost, so this is a training with other cohorts and noise.")
    cohorts, attackers = replay.sites.roles.cohorts, set(replay.sites.roles.attackers.tolist())
    answering = ((number, cohorts.answering(number, cohorts(number))) for number in range(1, replay.options.rounds + 1))
    senders = {number: [user for user in users if user not in attackers] for number, users in answering}
    observed, wanted = dict[int, Examples](), defaultdict(list)
    for user, number in choose(senders, replay.sizes, seed).items():
        observed[user] = replay.examples(user, number)  # the first is the one that the server is to identify
        wanted[number].append(user)
    if len(observed) < 2:
        leaks.notes.append("Fewer than two users sent an update, so there is no control, and nothing was measured.")
        return leaks
    right = replace(wrong, table=pa.concat_tables([examples.table.slice(0, 1) for examples in observed.values()]))
    attacks = attacks_on(replay, wrong, right, leaks, seed, offline=offline)
    guesses, controls = _Guesses(), _Guesses()

    def receive(received: Received) -> None:
        size = int(replay.sizes[received.user])
        guesses[received.user] = [attack.guess(received.start, received.update, size) for attack in attacks]
        if received.without_user is not None:
            controls[received.user] = [attack.guess(received.start, received.without_user, size) for attack in attacks]

    if attacks:
        again = replay.run(ServerObserver(wanted, receive))
        if not (replay.ridge or has_secret_seed or "destroyed_in_round" in model.result.details):
            saved = model.model.weights
            distance = (saved - replay.start().cpu()).norm().clamp(min=1e-30)
            leaks.replay_error = error = float((again.weights.cpu() - saved).norm() / distance)
            if error > _SAME_TRAINING:
                note = f"The replay ended {error:.0%} of the training's distance away from the saved model."
                leaks.notes.append(f"{note} Other code, or rounding on another number of cores, can cause that.")
    # An attack on the training can end it early, before some users have sent.
    groups = {user: group_of(len(examples)) for user, examples in observed.items() if user in guesses}
    if not controls:  # a user's control is then the update of another, who is in the same group unless nobody else is
        for user, group in groups.items():
            peers = [other for other in groups if groups[other] == group]
            peers = peers if len(peers) > 1 else list(groups)
            controls[user] = guesses[peers[peers.index(user) - 1]]
    observed = {user: observed[user] for user in sorted(groups, key=groups.__getitem__)}
    leaks.curves = _curves(attacks, observed, guesses, controls)
    of_one = {name: points[0].found.value for name, points in leaks.curves.items() if points[0].most_examples == 1}
    leaks.text_retrieved, leaks.words_found = of_one.get("text"), of_one.get("words")
    leaks.word_precision, leaks.label_found = of_one.get("word_precision"), of_one.get("label")
    if model.spec.kind.inputs != "image" and leaks.curves.keys() & {"text", "words"}:
        for user, truth in list(observed.items())[:_SHOWN]:
            leaks.examples.append(shown := Recovered(text=truth.column("whole")[0] or truth.texts[0]))
            for attack, guess in zip(attacks, guesses[user], strict=True):
                attack.show(guess, truth, shown)
    return leaks


def _curves(
    attacks: Sequence[UpdateAttack[Any]], observed: Mapping[int, Examples], guesses: _Guesses, controls: _Guesses
) -> dict[Leak, list[LeakPoint]]:
    """Return each figure for each group of users, in the order of `observed`."""
    scored: dict[tuple[Leak, int], list[tuple[int, float, float]]] = defaultdict(list)
    for user, truth in observed.items():
        for attack, guess, control in zip(attacks, guesses[user], controls[user], strict=True):
            by_chance = attack.score(control, truth)
            for name, value in attack.score(guess, truth).items():
                scored[name, group_of(len(truth))].append((len(truth), value, by_chance[name]))
    curves = defaultdict(list)
    for (name, _), rows in scored.items():
        sizes, found, by_controls = zip(*rows, strict=True)
        extent = {"least_examples": min(sizes), "most_examples": max(sizes), "users": len(rows)}
        curves[name].append(LeakPoint(**extent, found=mean_share(found), control=mean_share(by_controls)))
    return dict(curves)


def mean_share(values: Sequence[float]) -> AuditEstimate:
    """Return the mean of the users' values, with Clopper and Pearson's interval.

    A bootstrap would give no width where every user has 1. For values between 0 and 1 the interval is a little wide.
    """
    hits, misses = sum(values), len(values) - sum(values)
    low = beta.ppf(0.025, hits, misses + 1) if hits > 0 else 0.0
    high = beta.ppf(0.975, hits + 1, misses) if misses > 0 else 1.0
    return AuditEstimate(value=hits / len(values), ci95=(float(low), float(high)))
