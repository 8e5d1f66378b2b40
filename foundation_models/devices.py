"""Where models run."""

from silo_core.errors import InputError, first_line


def choose_device(named: str) -> str:
    """`auto` takes CUDA, then Apple's MPS, then the CPU. A named device is tried."""
    if named == "cpu":
        return named
    import torch

    if named == "auto":
        return "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        torch.ones(1, device=named).item()
    except Exception as error:  # PyTorch has another kind of error for each kind of missing device
        raise InputError(f"Cannot use --device {named}: {first_line(error)[:120]}. Try auto or cpu.") from error
    return named
