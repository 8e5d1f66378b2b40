"""Warnings that follow from counts in a result's details. Those add up, so a run in shards gives the same ones."""

from collections.abc import Mapping
from typing import Any

from foundation_models.readability import MULTILINGUAL_ENCODER, input_warnings

COUNTS = ("unreadable_inputs", "unreadable_to_encoder", "improbable_prompts")
"""The keys of those counts."""


def from_counts(details: Mapping[str, Any], inputs: int) -> list[str]:
    """Return the warnings for a result with these details and `inputs` test inputs."""
    example = None if "prompt_count" in details else MULTILINGUAL_ENCODER  # an encoder cannot replace a prompted model
    warnings = input_warnings(details.get("unreadable_inputs", 0), inputs, "model", example)
    warnings += input_warnings(details.get("unreadable_to_encoder", 0), inputs, "encoder", MULTILINGUAL_ENCODER)
    improbable = details.get("improbable_prompts", 0)
    if improbable and 2 * improbable >= details["prompt_count"]:
        warnings.append(
            f"its model gives the labels almost no probability after {improbable:,} of {details['prompt_count']:,} "
            "prompts, which is typical of a model that reasons first, so try scoring=generate, another setting of "
            "chat, or for a served model reasoning_effort=none"
        )
    return warnings
