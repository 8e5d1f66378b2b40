"""Attacks that find which words of a public list a user's texts hold, from an update of embeddings or LoRA adapters.

The attack on adapters follows DAGER (Petrov et al. 2024). Each row of the update of an adapter's first matrix, A, is a
weighted sum of the adapter's inputs at the user's tokens. DAGER is exact for the first layer, while there are fewer
tokens than rows. Adapters have few rows and sit in later layers, so this attack ranks words by how near their usual
input lies to those rows, over all adapters.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
from torch import Tensor

from baselines_fl.models.learner import Learner
from baselines_fl.models.networks.lora import Lora
from baselines_fl.models.networks.lstm import TOKEN, bucket
from foundation_models.encoders.encoder import unit
from leaf_data.examples import Examples
from privacy_audit.attacks.training.retrieval import row_space, whitening
from privacy_audit.attacks.training.update_attack import UpdateAttack
from reports.store.audit import Leak, Recovered
from silo_core.metrics.answers import words
from silo_core.metrics.metrics import Floats
from silo_core.runtime.progress import progress
from silo_core.seeds import generator

WORDS = 4000
"""The length of its word list. The model reads each word once."""
_WORDS_IN_A_TEXT = 24
_GUESSES_PER_EXAMPLE = 10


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


class HashedWords(WordAttack):
    """For the LSTM on hashed words. It guesses every listed word whose bucket's embedding changed."""

    def __init__(self, learner: Learner, vocabulary: Sequence[str]) -> None:
        super().__init__(vocabulary, lambda text: TOKEN.findall(text.lower()))
        self._learner, self._buckets = learner, np.array([bucket(word) for word in vocabulary], np.intp)

    def guess(self, start: Tensor, update: Tensor, examples: int) -> set[str]:
        """Return the words of the changed rows."""
        return set(self.vocabulary[_changed_rows(self._learner, start, update)[self._buckets]])


class NextWords(WordAttack):
    """For the next-word LSTM. A word that it read has a changed embedding, and one that it predicted a higher bias."""

    def __init__(self, learner: Learner, vocabulary: Sequence[str]) -> None:
        super().__init__(vocabulary)
        self._learner = learner

    def guess(self, start: Tensor, update: Tensor, examples: int) -> set[str]:
        """Return the words of the changed rows and the risen biases."""
        was_read = _changed_rows(self._learner, start, update)[: len(self.vocabulary)]
        was_predicted = (self._learner.named(update)["head.bias"] > 0).cpu().numpy()
        return set(self.vocabulary[was_read | was_predicted])


def _changed_rows(learner: Learner, start: Tensor, update: Tensor) -> np.ndarray:
    """Return which rows of the embedding had a gradient.

    The other rows stay as they are, or with weight decay all shrink by the same share, which is the smallest change.
    """
    before, change = (learner.named(flat)["embedding.weight"].norm(dim=1).cpu().numpy() for flat in (start, update))
    shares = np.divide(change, before, out=np.zeros_like(change), where=before > 0)
    return np.asarray(shares > 2 * shares[before > 0].min())


class LoraWords(WordAttack):
    """`learner` must be untrained, since the words' inputs are to come from the public model."""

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
