"""Run a method on a Ray cluster: split the scored users into groups, called shards, and merge their outcomes.

This suits only a method that treats each user separately.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from baselines_icl import caveats
from baselines_icl.prompting import LISTED_ANSWERS
from benchmarks.runner.fitted import Fitted
from leaf_data.access import Access
from leaf_data.arrays import Indices
from leaf_data.federation.federation import Federation
from leaf_data.federation.sample import Sample
from silo_core.context import Context
from silo_core.errors import MethodError
from silo_core.outcome import Outcome
from silo_core.privacy import Privacy
from silo_core.runtime import ray_session
from silo_core.runtime.progress import progress
from silo_core.storage.cache import digest
from silo_core.storage.checkpoints import Checkpoint

_SHARDS_PER_WORKER = 2
_SUMMED_DETAILS = ("truncated_inputs", "dropped_shots", "unparsed", "prompt_count", *caveats.COUNTS)


def predict(fitted: Fitted, sample: Sample, context: Context) -> Outcome:
    """Predict for each shard in a Ray task, and merge the outcomes. A finished shard is kept in a checkpoint."""
    scored, on_worker = sample.users, replace(context, checkpoints=None)
    with ray_session.joined(context) as workers:
        import ray

        shards = np.array_split(scored, min(len(scored), _SHARDS_PER_WORKER * workers))
        task = ray.remote(_run_shard).options(**ray_session.needs(context), scheduling_strategy="SPREAD")
        results = []
        with progress(context.name, len(scored), "users") as advance:
            checkpoints = [Checkpoint(context.checkpoints, digest(shard.tolist())) for shard in shards]
            # Each is the list that a finished shard saved, or a reference to a running Ray task.
            futures = [
                checkpoint.load() or task.remote(fitted, on_worker, sample.federation, shard)
                for shard, checkpoint in zip(shards, checkpoints, strict=True)
            ]
            for shard, checkpoint, future in zip(shards, checkpoints, futures, strict=True):
                try:
                    results.append(future if isinstance(future, list) else ray.get(future))
                except ray.exceptions.RayTaskError as error:
                    if isinstance(error.cause, FileNotFoundError):
                        raise MethodError(ray_session.unreadable(error.cause)) from error
                    raise error.cause from error
                checkpoint.save(results[-1])
                advance(len(shard))
    outcomes, levels, nodes = zip(*results, strict=True)
    for level in levels:
        fitted.ledger.record(Privacy(level))
    fitted.is_final = True
    whole = merged([Outcome(**fields) for fields in outcomes])
    return replace(whole, details=whole.details | {"shards": len(shards), "nodes": len(set(nodes))})


def _run_shard(fitted: Fitted, context: Context, federation: Federation, users: Indices) -> list[Any]:
    """Predict on a worker, and return the outcome's fields, the privacy level and the id of the worker's node."""
    import ray

    outcome = fitted.predict(Access(federation, users), context)
    return [vars(outcome), fitted.ledger.level, ray.get_runtime_context().get_node_id()]


def joined(parts: Sequence[Outcome]) -> Outcome:
    """Return the predictions for several shards or folds as one outcome. Its details are those that count inputs."""

    def chained(name: str) -> Any:
        values = [getattr(part, name) for part in parts]
        return None if any(value is None for value in values) else list(chain(*values))

    counted = [name for name in _SUMMED_DETAILS if name in parts[0].details]
    details = {name: sum(part.details.get(name, 0) for part in parts) for name in counted}
    scores, cached = chained("label_scores"), any(part.cached for part in parts)
    whole = Outcome(chained("predictions"), scores and np.array(scores), details=details, cached=cached)
    return replace(whole, prompts=chained("prompts"), before=chained("before"))


def merged(parts: Sequence[Outcome]) -> Outcome:
    """Return the outcome that one run on the users of all these shards would have had."""
    whole = joined(parts)
    details = parts[0].details | whole.details
    if "mean_shots" in details:
        prompts = [part.details["prompt_count"] for part in parts]
        details["mean_shots"] = float(np.average([part.details["mean_shots"] for part in parts], weights=prompts))
    if "unmatched_answers" in details:
        unmatched = sum((Counter(part.details["unmatched_answers"]) for part in parts), Counter[str]())
        details["unmatched_answers"] = dict(unmatched.most_common(LISTED_ANSWERS))
    # Warnings that depend on counts are written again, from the sums.
    counted = [warning for part in parts for warning in caveats.from_counts(part.details, len(part.predictions))]
    others = dict.fromkeys(warning for part in parts for warning in part.warnings if warning not in counted)
    warnings = [*others, *caveats.from_counts(details, len(whole.predictions))]
    costs = {cost: [value for part in parts for value in part.user_costs[cost]] for cost in parts[0].user_costs}
    return replace(whole, warnings=warnings, user_costs=costs, details=details)
