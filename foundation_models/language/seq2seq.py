"""Score and generate with an encoder-decoder model, such as Flan-T5 or T0.

Generation is greedy, on padded batches, through transformers' own loop. That works for every other architecture too.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from transformers import GenerationConfig

from foundation_models.language.interface import Branches, Done, Tokens

_BATCH_TOKENS = 2048
_DECODER_ROWS = 64


def batches(contexts: Sequence[Tokens]) -> list[list[int]]:
    """Return the contexts' indices, grouped into batches of similar length and a bounded number of tokens."""
    groups: list[list[int]] = []
    for index in sorted(range(len(contexts)), key=lambda n: -len(contexts[n])):
        if not groups or (len(groups[-1]) + 1) * len(contexts[groups[-1][0]]) > _BATCH_TOKENS:
            groups.append([])
        groups[-1].append(index)
    return groups


def padded(model: Any, contexts: Sequence[Tokens]) -> dict[str, torch.Tensor]:
    """Return a padded batch of model inputs.

    A causal model continues from the last position, so it pads on the left.
    """
    side = "right" if model.config.is_encoder_decoder else "left"
    ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(context) for context in contexts], True, -1, side)
    return {"input_ids": ids.clamp(min=0).to(model.device), "attention_mask": (ids >= 0).long().to(model.device)}


def generate_padded(model: Any, contexts: Sequence[Tokens], most: int, done: Done) -> list[list[int]]:
    """Return up to `most` greedily generated tokens for each context, stopping early when `done` says so."""
    # A model's own settings may ask for sampling, beams or a penalty on repeats.
    start = model.generation_config.decoder_start_token_id
    model.generation_config = GenerationConfig(do_sample=False, pad_token_id=0, decoder_start_token_id=start)
    generated: list[list[int]] = [[] for _ in contexts]
    finished = [False] * len(contexts)

    def record_step(indices: list[int], ids: torch.Tensor, scores: Any) -> torch.Tensor:
        for index, token in zip(indices, ids[:, -1].tolist(), strict=True):
            if not finished[index]:
                generated[index].append(token)
                finished[index] = done(index, generated[index])
        return torch.tensor([finished[index] for index in indices], device=ids.device)

    for indices in batches(contexts):
        inputs = padded(model, [contexts[index] for index in indices])
        model.generate(**inputs, max_new_tokens=most, stopping_criteria=[partial(record_step, indices)])
    return generated


class Seq2SeqRunner:
    """Runs an encoder-decoder model. Each prompt is encoded once for all of its labels."""

    def __init__(self, model: Any) -> None:
        self._model = model

    @torch.inference_mode()
    def score(self, requests: Sequence[Branches]) -> list[list[float]]:
        """Return the log-probability of each continuation of each request."""
        scores = [[0.0] * len(request.tails) for request in requests]
        for indices in batches([request.context for request in requests]):
            inputs = padded(self._model, [requests[index].context for index in indices])
            encoded = self._model.get_encoder()(**inputs).last_hidden_state
            # A row of the decoder is (prompt in the batch, tokens fed). Labels that differ only at the end share one.
            labels: dict[tuple[int, Tokens], list[int]] = {}
            for prompt, index in enumerate(indices):
                for label, tail in enumerate(requests[index].tails):
                    labels.setdefault((prompt, tail[:-1]), []).append(label)
            ordered = sorted(labels, key=lambda row: len(row[1]))
            for first in range(0, len(ordered), _DECODER_ROWS):
                rows = ordered[first : first + _DECODER_ROWS]
                for row, log_probs in zip(rows, self._decode(rows, encoded, inputs["attention_mask"]), strict=True):
                    index = indices[row[0]]
                    for label in labels[row]:
                        tail = requests[index].tails[label]
                        scores[index][label] = float(log_probs[range(len(tail)), list(tail)].sum())
        return scores

    @torch.inference_mode()
    def generate(self, contexts: Sequence[Tokens], most: int, done: Done) -> list[list[int]]:
        """Return up to `most` greedily generated tokens for each context, stopping early when `done` says so."""
        return generate_padded(self._model, contexts, most, done)

    def _decode(self, rows: list[tuple[int, Tokens]], encoded: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        start = self._model.generation_config.decoder_start_token_id
        width = max(len(fed) for _, fed in rows)
        ids = torch.tensor([(start, *fed) + (0,) * (width - len(fed)) for _, fed in rows], device=encoded.device)
        prompts = [prompt for prompt, _ in rows]
        output = self._model(
            encoder_outputs=(encoded[prompts],), attention_mask=mask[prompts], decoder_input_ids=ids, use_cache=False
        )
        return output.logits.float().log_softmax(-1)
