"""LEAF's JSON layout (Caldas et al. 2018): `user_data` with lists `x` and `y`, in `train/` and `test/`."""

from collections.abc import Callable, Sequence
from typing import Any

from leaf_data.readers.files import DataFile
from leaf_data.readers.json_text import document
from silo_core.errors import InputError, quoted

AddExample = Callable[..., None]
"""Called with the user, x and y, and with `test=` if the folder is split."""


def leaf_files(files: Sequence[DataFile]) -> list[DataFile]:
    """LEAF keeps copies of its data in `all_data/` and `sampled_data/`; a split takes precedence."""
    found = [file for file in files if file.suffix == ".json"]
    return [file for file in found if _side(file) is not None] or found


def read_leaf(files: Sequence[DataFile], add: AddExample) -> None:
    """`users` and `num_samples` are often wrong in real files, so only `user_data` counts."""
    is_split = {_side(file) for file in files} == {True, False}
    for file in files:
        content = document(file)
        users = content.get("user_data") if isinstance(content, dict) else None
        if not isinstance(users, dict):
            raise InputError(f"{file.shown} is not in LEAF's layout: it has no object 'user_data'.")
        side = {"test": _side(file)} if is_split else {}
        for user, data in users.items():
            where = f"{file.shown}, user {quoted(user)}"
            for number, (x, y) in enumerate(_pairs(data, where), 1):
                try:
                    add(user, x, y, **side)
                except InputError as error:
                    raise InputError(f"{where}, example {number}: {error}.") from error


def _pairs(data: Any, where: str) -> list[tuple[Any, Any]]:
    xs, ys = (data.get("x"), data.get("y")) if isinstance(data, dict) else (None, None)
    if not isinstance(xs, list) or not isinstance(ys, list):
        raise InputError(f"{where}: 'x' and 'y' must both be lists.")
    if len(xs) != len(ys):
        raise InputError(f"{where}: 'x' has {len(xs)} entries and 'y' has {len(ys)}.")
    return list(zip(xs, ys, strict=True))


def _side(file: DataFile) -> bool | None:
    """Whether the file lies in `test/`; None if it lies in neither that nor `train/`."""
    return {"train": False, "test": True}.get(file.parts[-2].lower()) if len(file.parts) > 1 else None
