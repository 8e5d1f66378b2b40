"""Tell whether a model can be audited with, before anything is trained."""

from pathlib import Path

from transformers import AutoConfig, AutoTokenizer

from silo_core.errors import MethodError, first_line


def check(folder: Path) -> None:
    try:
        config = AutoConfig.from_pretrained(folder, local_files_only=True)
        tokenizer = AutoTokenizer.from_pretrained(folder, local_files_only=True)
    except Exception as error:  # transformers has many ways to refuse a folder
        raise MethodError(f"the model in {folder} does not load: {first_line(error)}") from error
    if tokenizer.pad_token is None or config.is_encoder_decoder:
        raise MethodError(f"the model in {folder} is no text encoder such as BERT")
