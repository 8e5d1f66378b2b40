"""`precision=auto`: use 8-bit products if they are faster on this machine and pass a check, and float32 otherwise.

Nothing is timed, so a busy machine makes the same choice as a quiet one. bfloat16 is not tried: CPUs that multiply it
fast multiply 8 bits faster.

The check uses made-up texts. They are constants, so they reveal nothing of any user.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import torch
from torch import Tensor, nn

from foundation_models.cpu_linear import replaceable_layers
from foundation_models.precision import w8a8
from silo_core.errors import first_line
from silo_core.runtime.progress import notice

CALIBRATION = (
    "Say whether the message is a complaint, a question or praise.\n\n"
    "Message: third time this week the 8:15 is cancelled... seriously?? @citybus #fail\nKind: complaint\n\n"
    "Message: omg best concert EVER :) can't stop smiling, thank u all\nKind: praise\n\n"
    "Message: Does anybody know how to mount a USB disk under Linux? I get error 32.\nKind: question\n\n"
    "The council voted 7 to 2 on Monday to repair the bridge, which was built in 1931 and carries about 4,000 cars a "
    "day. Work is expected to cost $2.5 million. Critics said that the money would be better spent on schools.\n\n"
    "Q: Why do leaves change colour in autumn?\nA: The tree stops making chlorophyll, so other pigments show.\n\n"
    "Dear Sam, I'm so sorry to hear about your father. We are thinking of you; call whenever you like. Love, Jo\n\n"
    "lol no i havent slept yet, exam at 9 and my cat ate my notes http://example.org/a1b2 wish me luck\n\n"
    "For sale: road bike, 56 cm frame, new tyres. The pitcher threw six innings, and the team still lost. "
    "She believes that faith and reason need not conflict. The patient was given 20 mg twice daily."
)
"""The text on which the sizes of a model's activations are measured."""

CHECKS = (
    "Review: The soup was cold and the waiter ignored us for an hour.\nThe reviewer felt",
    "cant wait for the weekend!!! beach with my sisters, then pizza",
    "Astronomers have found water vapour around a planet 120 light years away, a study reports.",
    "Question: My password reset link has expired. What should I do?\nAnswer: Ask for a new one.",
    "Shares fell 4% after the company cut its forecast for the second quarter.",
    "i really miss my old dog today :( the house is so quiet",
    "Preheat the oven, then mix the flour, the butter and two eggs in a large bowl.",
    "Who won the match last night? I fell asleep before the second half.",
)
"""Other texts, on which a precision must agree with float32."""
BATCH_CHECKS = (*CHECKS[:2], "see you soon", "What a day!")
"""Texts that must get the same output alone and in a batch. Libraries multiply short ones in other ways."""
W8A8 = "w8a8"
_ARCHITECTURES = ("llama", "qwen2", "bert", "roberta", "mpnet")
"""Those in which every step between two 8-bit layers is known to ignore the other texts of a batch."""
LEAST_WIDTH = 256
"""In a narrower model, quantising a layer's input takes longer than the product saves."""
MOST_DIVERGENCE = 0.02
"""For a language model: the mean Kullback-Leibler divergence of the next token from float32's, in nats."""
MOST_COSINE_DISTANCE = 0.005
"""For an encoder: 1 minus the mean cosine between a text's embedding and that in float32."""
DEPENDS_ON_BATCH = "answers a text differently when it is in a batch with others"
_MOST_BATCH_EFFECT = 1e-4
"""By how much, relative to its size, an output may depend on the other texts of its batch."""


@dataclass(frozen=True)
class Check:
    """How a model's outputs are compared with those in float32."""

    outputs: Callable[[Sequence[str]], list[Tensor]]
    """Gives an output for each text, from one batch."""
    distance: Callable[[Tensor, Tensor], float]
    limit: float


def suits(network: Any) -> bool:
    """Return whether to try 8-bit products: on an x86 CPU with AVX2, for a known architecture that is wide enough."""
    if network.config.model_type not in _ARCHITECTURES:
        return False
    has_kernels = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")
    widths = [getattr(parent, name).in_features for parent, name in replaceable_layers(network)]
    return has_kernels and bool(widths) and min(widths) >= LEAST_WIDTH


def machine() -> list[Any]:
    """Return what the choice depends on, besides the model and Silobench's code."""
    return [
        torch.__version__,
        version("transformers"),
        torch.cpu.get_capabilities().get("cpu_name"),
        torch.get_num_threads(),
    ]


@torch.no_grad()
def try_w8a8(network: nn.Module, read: Callable[[str], object], check: Check) -> int | None:
    """Quantise the model in place, and return the bytes saved. None means that it failed and must be loaded again.

    `read` passes one text through the model.
    """
    try:
        expected = check.outputs(CHECKS)
        saved = w8a8.quantise(network, lambda: read(CALIBRATION))
        found = check.outputs([*CHECKS, *BATCH_CHECKS, *BATCH_CHECKS])  # a repeated text has a mate of its own length
        distance = check.distance(torch.cat(expected), torch.cat(found[: len(CHECKS)]))
        pairs = list(zip((check.outputs([text])[0] for text in BATCH_CHECKS), found[len(CHECKS) :], strict=False))
    except Exception as error:  # float32 may work all the same
        refuse(f"fails ({first_line(error)})")
        return None
    if not distance <= check.limit:
        refuse(f"differs from float32 by {distance:.2g}, where {check.limit:g} is allowed")
        return None
    if any((alone - together).norm() > _MOST_BATCH_EFFECT * alone.norm() for alone, together in pairs):
        refuse(DEPENDS_ON_BATCH)
        return None
    return saved


def refuse(reason: str) -> None:
    """Tell the user why 8-bit products are not used."""
    notice(f"precision=auto takes float32: with 8-bit products, this model {reason}.")


def divergence(expected: Tensor, found: Tensor) -> float:
    """Return the mean Kullback-Leibler divergence between rows of logits."""
    targets, others = expected.log_softmax(-1), found.log_softmax(-1)
    return float(nn.functional.kl_div(others, targets, reduction="batchmean", log_target=True))


def cosine_distance(expected: Tensor, found: Tensor) -> float:
    """Return 1 minus the mean cosine between rows."""
    return float(1 - nn.functional.cosine_similarity(expected, found).mean())
