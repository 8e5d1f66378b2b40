"""`join --preview`: run a site's whole program without a connection, and show every message that it would send."""

import json
import re
import secrets
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.sites.masks import INTEGER, Masks
from benchmarks.sites.secure_sums import RealSites, Summands
from reports.tables import aligned
from reports.units import in_bytes
from silo_core.metrics.metrics import Floats
from silo_core.other_sites import Result
from silo_core.storage.files import write_text

FILE = "preview.json"
_NUMBERED = re.compile(r": (fold|further seed) \d+|(?<=sum) \d+")
_MOST_REPEATED = 1000
"""Of a longer sum that recurs, as in each round of a training, only the first values are written."""


class Preview(RealSites):
    """Stands in for the other sites, as if each had the same file as this one."""

    def __init__(self, names: Sequence[str], own: str, masks: Masks) -> None:
        super().__init__(names, own, masks)
        self._messages: list[dict[str, Any]] = [
            {"readable by the coordinator": {"a public key": masks.public_key.hex()}}
        ]
        self._shown: set[str] = set()
        self._sums: dict[tuple[str, bool], list[int]] = {}

    def secret(self, purpose: str) -> int:
        """Return a new seed, so that the preview's file does not show the noise of the study."""
        return secrets.randbits(128)

    def compare(self, what: str, own: Any, check: Callable[[dict[str, Any]], Result]) -> Result:
        """Record the value, and return `check` of it."""
        self._messages.append({"encrypted for the other sites": {what: own}})
        return check(dict.fromkeys(self.names, own))

    def finish(self, results: str) -> None:
        """Record the last message."""
        self._messages.append({"readable by the coordinator": {"results.json": json.loads(results)}})

    def _add(self, summands: Summands) -> Floats:
        shown = {}
        for what, one in summands.items():
            self._sums.setdefault((_NUMBERED.sub("", what), one.has_noise), []).append(one.values.size)
            is_repeated = what in self._shown and one.values.size > _MOST_REPEATED
            shown[what] = f"{one.values.size:,} numbers, as before" if is_repeated else one.values.ravel().tolist()
        self._shown |= summands.keys()
        self._messages.append({"masked": shown})
        return self.count * np.concatenate([one.values.ravel() for one in summands.values()])

    def write(self, folder: Path) -> list[str]:
        """Write every message with its values before masking, and return the lines of a summary."""
        write_text(
            folder / FILE, "[\n" + ",\n".join(json.dumps(one, ensure_ascii=False) for one in self._messages) + "\n]\n"
        )
        rows = [
            [what, "yes" if has_noise else "no", f"{len(sizes):,}", f"{sum(sizes):,}"]
            for (what, has_noise), sizes in self._sums.items()
        ]
        size = in_bytes(INTEGER.itemsize * sum(map(sum, self._sums.values())))
        return [
            f"Nothing was sent. In the study, this site would send about {len(self._messages):,} messages and {size}.",
            "",
            "The coordinator can read a public key, and at the end results.json, which has only totals over all sites.",
            "The other sites can read hashes of the settings, the code, the models and the names of the columns.",
            "All else is masked. The other sites get the totals of these sums, and the coordinator cannot read "
            "even those:",
            "",
            *aligned(["sum", "DP noise", "times", "numbers"], rows, 2),
            "",
            f"{folder / FILE} has every message with its values, as if all sites had this file.",
        ]
