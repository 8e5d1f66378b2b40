"""Read LEAF's JSON layout (Caldas et al. 2018): `user_data` with lists `x` and `y`, in `train/` and `test/`."""

from collections.abc import Callable, Sequence
from typing import Any

from leaf_data.readers.formats.columns import AddRow, ColumnNames, read_columns
from leaf_data.readers.formats.files import DataFile, side_of
from leaf_data.readers.formats.json_text import document
from silo_core.errors import InputError, quoted

AddExample = Callable[..., None]
"""A function that is called with an example's user, x, y and the keyword `side`."""
Pairs = list[tuple[Any, Any]]
"""The (x, y) pairs of one user."""

_HEAD_BYTES = 2**16
_STEPS = ("all_data", "sampled_data", "rem_user_data")


def leaf_files(files: Sequence[DataFile]) -> list[DataFile]:
    """Return the files that are LEAF JSON, if any.

    LEAF's scripts leave a copy of the data after each preprocessing step. Only the last step's files are returned.
    """

    def step(file: DataFile) -> int:
        folder = "".join(file.parts[-2:-1])
        return _STEPS.index(folder) if folder in _STEPS else len(_STEPS)

    found = [file for file in files if file.suffix == ".json"]
    last = max((step(file) for file in found if _looks_like_leaf(file)), default=None)
    # A malformed file in train/ or test/ is kept, so that reading it reports its error.
    return [file for file in found if step(file) == last and (side_of(file) is not None or _looks_like_leaf(file))]


def read_leaf(files: Sequence[DataFile], add: AddExample, fault_in: Callable[[Pairs], str] = lambda pairs: "") -> None:
    """Call `add` for every example in the files, unless `fault_in` finds a fault in its user's pairs.

    Only `user_data` is read, since `users` and `num_samples` are often wrong in real files.
    """
    for file in files:
        content, side = document(file), side_of(file)
        users = content.get("user_data") if isinstance(content, dict) else None
        if not isinstance(users, dict):
            raise InputError(f"{file.shown} is not in LEAF's layout: it has no object 'user_data'.")
        for user, data in users.items():
            where = f"{file.shown}, user {quoted(user)}"
            xs, ys = (data.get("x"), data.get("y")) if isinstance(data, dict) else (None, None)
            if not isinstance(xs, list) or not isinstance(ys, list):
                raise InputError(f"{where}: 'x' and 'y' must both be lists.")
            if len(xs) != len(ys):
                raise InputError(f"{where}: 'x' has {len(xs)} entries and 'y' has {len(ys)}.")
            pairs = list(zip(xs, ys, strict=True))
            if fault := fault_in(pairs):
                raise InputError(f"{file.shown}: {fault}.")
            for number, (x, y) in enumerate(pairs, 1):
                try:
                    add(user, x, y, side=side)
                except InputError as error:
                    raise InputError(f"{where}, example {number}: {str(error).rstrip('.')}.") from error


def read_leaf_or_parquet(files: Sequence[DataFile], add: AddExample, columns: ColumnNames, add_row: AddRow) -> bool:
    """Read a public data set in either form that it is commonly republished in, and return whether it was in one.

    LEAF JSON goes to `add`, as in `read_leaf`. The hub's Parquet goes to `add_row`, as in `read_columns`.
    """
    if leaf := leaf_files(files):
        read_leaf(leaf, add)
    elif parquet := [file for file in files if file.suffix == ".parquet"]:
        read_columns(parquet, columns, add_row)
    else:
        return False
    return True


def _looks_like_leaf(file: DataFile) -> bool:
    head = file.read(_HEAD_BYTES).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    return head.startswith(b"{") and any(key in head for key in (b'"user_data"', b'"num_samples"', b'"users"'))
