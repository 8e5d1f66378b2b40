"""Encoder-decoder models such as Flan-T5 and T0. A prompt is encoded once for all its labels."""

from collections.abc import Sequence
from typing import Any

import torch

from foundation_models.language.continuations import Branches, Done, Tokens
from foundation_models.language.greedy import batches, generate_padded, padded

_DECODER_ROWS = 64


class Seq2SeqRoutes:
    def __init__(self, model: Any) -> None:
        self._model = model

    @torch.inference_mode()
    def score(self, requests: Sequence[Branches]) -> list[list[float]]:
        scores = [[0.0] * len(request.tails) for request in requests]
        for numbers in batches([request.context for request in requests]):
            inputs = padded(self._model, [requests[number].context for number in numbers])
            encoded = self._model.get_encoder()(**inputs).last_hidden_state
            # Labels that differ only in their last token share a row of the decoder.
            rows: dict[tuple[int, Tokens], list[int]] = {}
            for place, number in enumerate(numbers):
                for label, tail in enumerate(requests[number].tails):
                    rows.setdefault((place, tail[:-1]), []).append(label)
            ordered = sorted(rows, key=lambda row: len(row[1]))
            for first in range(0, len(ordered), _DECODER_ROWS):
                some = ordered[first : first + _DECODER_ROWS]
                for row, logits in zip(some, self._decode(some, encoded, inputs["attention_mask"]), strict=True):
                    for label in rows[row]:
                        tail = requests[numbers[row[0]]].tails[label]
                        scores[numbers[row[0]]][label] = float(logits[range(len(tail)), list(tail)].sum())
        return scores

    @torch.inference_mode()
    def generate(self, contexts: Sequence[Tokens], most: int, done: Done) -> list[list[int]]:
        return generate_padded(self._model, contexts, most, done)

    def _decode(self, rows: list[tuple[int, Tokens]], encoded: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        start, width = self._model.generation_config.decoder_start_token_id, max(len(fed) for _, fed in rows)
        ids = torch.tensor([(start, *fed) + (0,) * (width - len(fed)) for _, fed in rows], device=encoded.device)
        places = [place for place, _ in rows]
        output = self._model(
            encoder_outputs=(encoded[places],), attention_mask=mask[places], decoder_input_ids=ids, use_cache=False
        )
        return output.logits.float().log_softmax(-1)
