"""The guard inside a run: decide whether each text of a prompt is sent as it is, rewritten or blocked."""

import json
from collections.abc import Sequence
from dataclasses import astuple
from functools import partial
from pathlib import Path

from baselines_icl.options import PromptOptions
from baselines_icl.prompter import Ruling
from foundation_models.hub import revision
from inference_guard.model import model_folder
from inference_guard.options import BANDS, RewriteOptions
from inference_guard.rewriting import Rewrite, Rewriter, rewrite_each, unchanged
from inference_guard.scan.guard import Guard
from inference_guard.scan.results import Unscorable
from silo_core.context import Context
from silo_core.errors import MethodError, first_line
from silo_core.runtime.progress import progress, untimed
from silo_core.storage.cache import results_version
from silo_core.storage.result_cache import ResultCache

_BATCH_SIZE = 64


class GuardDecisions:
    """A judge for a prompting method, which caches its rulings. `folders` are those of the rewriter's models."""

    def __init__(self, options: PromptOptions, folders: Sequence[Path], context: Context) -> None:
        self._mode, self._band, self._context = options.guard, options.guard_band, context
        with untimed():
            self.guard = Guard(options.guard_model, context.device, offline=context.offline)
        rewriting = RewriteOptions(rewriter=options.guard_rewriter)
        self._rewriter = Rewriter(rewriting, self.guard.folder, context.device, offline=True)
        models = [*folders, self.guard.identifier_folder]
        versions = [model_folder.version(self.guard.folder), *map(revision, filter(None, models))]
        scope = ["guard", results_version(), self._mode, self._band, context.device, *versions]
        self.result_cache = ResultCache(scope, context.use_cache, context.checkpoints)

    def __call__(self, texts: list[str]) -> list[Ruling]:
        """Return a ruling on each text. If the guard fails, raise `MethodError`, so that nothing is sent."""
        rulings: list[Ruling] = []
        with progress(f"{self._context.name}: guard", len(texts), "texts") as advance:
            for batch in (texts[start : start + _BATCH_SIZE] for start in range(0, len(texts), _BATCH_SIZE)):
                found = map(json.loads, self.result_cache.through(batch, partial(self._rule, batch)))
                stored = zip(batch, found, strict=True)
                rulings += [Ruling(old if how == "unchanged" else new, how, *rest) for old, (new, how, *rest) in stored]
                advance(len(batch))
        return rulings

    def _rule(self, batch: list[str], indices: list[int]) -> list[bytes]:
        """Return the rulings on these texts as they are stored, which is without any text that is unchanged."""
        texts = [batch[index] for index in indices]
        try:
            if self._mode == "rewrite":
                results = rewrite_each(texts, self.guard, self._rewriter, BANDS[self._band])
            else:
                results = list(map(unchanged, texts, self.guard.scan_each(texts, spans=False)))
        except Exception as error:
            raise MethodError(f"the guard failed, so its prompts were not sent: {first_line(error)}") from error
        rulings = map(self._ruling, texts, results)
        return [json.dumps([None if r.how == "unchanged" else r.text, *astuple(r)[1:]]).encode() for r in rulings]

    def _ruling(self, text: str, result: Rewrite | Unscorable) -> Ruling:
        """Block a text that cannot be scored whole or is still in the band, unless the mode is only to report."""
        may_block, limit = self._mode != "report", BANDS[self._band]
        if isinstance(result, Unscorable) or result.before.is_partial:
            sent, how = (None, "blocked") if may_block else (text, "unchanged")
            return Ruling(sent, how, before=None, after=None, flagged=True)
        before, after = result.before.risk, result.after.risk
        if may_block and after >= limit:
            return Ruling(None, "blocked", before, None, before >= limit)
        return Ruling(result.text, result.how, before, after, before >= limit)
