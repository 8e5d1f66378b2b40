"""Greedy generation on padded batches through transformers' own loop, which suits every architecture."""

from collections.abc import Sequence
from typing import Any

import torch
from transformers import GenerationConfig

from foundation_models.language.continuations import Done, Tokens

_BATCH_TOKENS = 2048


def batches(contexts: Sequence[Tokens]) -> list[list[int]]:
    """The contexts' numbers, in groups of like length."""
    groups: list[list[int]] = []
    for number in sorted(range(len(contexts)), key=lambda n: -len(contexts[n])):
        if not groups or (len(groups[-1]) + 1) * len(contexts[groups[-1][0]]) > _BATCH_TOKENS:
            groups.append([])
        groups[-1].append(number)
    return groups


def padded(model: Any, contexts: Sequence[Tokens]) -> dict[str, torch.Tensor]:
    """A decoder goes on from the last place, so its padding is on the left."""
    side = "right" if model.config.is_encoder_decoder else "left"
    ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(context) for context in contexts], True, -1, side)
    return {"input_ids": ids.clamp(min=0).to(model.device), "attention_mask": (ids >= 0).long().to(model.device)}


def generate_padded(model: Any, contexts: Sequence[Tokens], most: int, done: Done) -> list[list[int]]:
    # A model's own settings may ask for sampling, beams or a penalty on repeats.
    start = model.generation_config.decoder_start_token_id
    model.generation_config = GenerationConfig(do_sample=False, pad_token_id=0, decoder_start_token_id=start)
    grown: list[list[int]] = [[] for _ in contexts]
    for numbers in batches(contexts):
        finished: set[int] = set()

        def watch(ids: torch.Tensor, scores: Any, numbers: list[int] = numbers, ended: set[int] = finished) -> Any:
            for number, token in zip(numbers, ids[:, -1].tolist(), strict=True):
                if number not in ended:
                    grown[number].append(token)
                    ended |= {number} if done(number, grown[number]) else set()
            return torch.tensor([number in ended for number in numbers], device=ids.device)

        model.generate(**padded(model, [contexts[n] for n in numbers]), max_new_tokens=most, stopping_criteria=[watch])
    return grown
