"""Attribute inference: guess private attributes from a text's representation, with a two-layer network.

The network trains on `known`, the representations of the auxiliary records, and guesses for `vectors`. Guesses have a
row for each text and a column for each attribute.
"""

import copy
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from foundation_models.finetune import seeded
from leaf_data.grouping import Indices
from privacy_audit.data_split import UNKNOWN, Records
from silo_core.seeds import generator

_HIDDEN = 128
_PATIENCE = 6
_HELD_OUT = 5
"""One author in five is held out for validation."""


@dataclass(frozen=True)
class _Setting:
    rate: float
    epochs: int
    batch: int = 64
    decay: float = 0.0
    dropout: float = 0.0


_PAPER = _Setting(2e-5, 3, batch=32)
_SEARCH = [_Setting(3e-3, 60), _Setting(1e-3, 60, decay=0.1, dropout=0.3), _Setting(3e-4, 60, decay=1.0, dropout=0.5)]


def majority(auxiliary: Records, count: int) -> Indices:
    """Guess each attribute's most common value, for `count` texts."""
    return np.tile([np.bincount(column[column != UNKNOWN]).argmax() for column in auxiliary.codes.T], (count, 1))


def as_in_the_paper(known: np.ndarray, auxiliary: Records, vectors: np.ndarray, seed: int) -> Indices:
    """Guess after the paper's training of three epochs at 2e-5, which leaves the network nearly untrained."""
    model, _ = _fit(torch.tensor(known), auxiliary, np.arange(len(known)), None, _PAPER, seed)
    return _guesses(model, torch.tensor(vectors), auxiliary)


def tuned(known: np.ndarray, auxiliary: Records, vectors: np.ndarray, seed: int) -> Indices:
    """Guess from standardised inputs, with the setting and epoch that do best on a fifth of the auxiliary authors."""
    mean, std = known.mean(axis=0), known.std(axis=0) + 1e-6
    groups = auxiliary.author_numbers if auxiliary.author_numbers.max() >= _HELD_OUT else np.arange(len(known))
    held = (generator(seed, "probe validation").permutation(groups.max() + 1) % _HELD_OUT == 0)[groups]
    inputs = torch.tensor((known - mean) / std)
    rows = np.flatnonzero(~held), np.flatnonzero(held)
    trials = [_fit(inputs, auxiliary, *rows, setting, seed) for setting in _SEARCH]
    return _guesses(min(trials, key=lambda trial: trial[1])[0], torch.tensor((vectors - mean) / std), auxiliary)


def _fit(
    inputs: Tensor, records: Records, rows: Indices, held: Indices | None, setting: _Setting, seed: int
) -> tuple[nn.Module, float]:
    """Train on `rows`. Return the model at its best epoch on the rows `held`, if any, and its loss on them."""
    widths, codes = [len(attribute.values) for attribute in records.attributes], torch.tensor(records.codes)

    def loss(batch: Indices) -> Tensor:
        pairs = zip(model(inputs[batch]).split(widths, dim=1), codes[batch].T, strict=True)
        sums = [nn.functional.cross_entropy(out, true, ignore_index=UNKNOWN, reduction="sum") for out, true in pairs]
        return torch.stack(sums).sum() / len(batch)

    with seeded("cpu", seed, "probe"):
        hidden = [nn.Linear(inputs.shape[1], _HIDDEN), nn.ReLU(), nn.Dropout(setting.dropout)]
        model = nn.Sequential(*hidden, nn.Linear(_HIDDEN, sum(widths)))
        random = generator(seed, "probe batches")
        optimiser = torch.optim.AdamW(model.parameters(), setting.rate, weight_decay=setting.decay, fused=True)
        best, best_loss, best_epoch = model, np.inf, 0
        for epoch in range(setting.epochs):
            model.train()
            for batch in np.split(random.permutation(rows), range(setting.batch, len(rows), setting.batch)):
                optimiser.zero_grad()
                loss(batch).backward()
                optimiser.step()
            model.eval()
            held_loss = np.inf if held is None else float(loss(held).detach())
            if held_loss < best_loss:
                best, best_loss, best_epoch = copy.deepcopy(model), held_loss, epoch
            if epoch - best_epoch >= _PATIENCE:
                break
    return best, best_loss


@torch.no_grad()
def _guesses(model: nn.Module, inputs: Tensor, records: Records) -> Indices:
    parts = model(inputs).split([len(attribute.values) for attribute in records.attributes], dim=1)
    return np.column_stack([part.argmax(dim=1).numpy() for part in parts])
