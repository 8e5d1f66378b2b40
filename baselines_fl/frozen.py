"""FedAvg of a head alone, on what a frozen public encoder makes of each user's examples on their device."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from baselines_fl import federated
from baselines_fl.cohorts import Cohorts
from baselines_fl.learners.head import write_embeddings
from baselines_fl.options import FrozenOptions
from foundation_models.encoders import Encoder
from leaf_data.access import Access
from leaf_data.federation import Federation
from silo_core.cache import cache_folder
from silo_core.context import Context
from silo_core.outcome import Outcome


def run(access: Access, encoder: Encoder, options: FrozenOptions, context: Context) -> Outcome:
    federation = Federation(access.federate()).capped(train=options.max_examples)
    # Cohorts follow from the seed, so users who are never drawn need no embeddings.
    train = federation.train(Cohorts(federation, options.cohort, context.seed).everyone(options.rounds))
    test = access.test_inputs()
    vectors = np.concatenate([encoder.embed(train, "training examples"), encoder.embed(test, "test inputs")])
    with tempfile.TemporaryDirectory(dir=cache_folder("scratch")) as folder:
        write_embeddings(np.array(train.column("row") + test.column("row")), vectors, Path(folder))
        outcome = federated.run(access, options, Path(folder), context)
    return replace(
        outcome, details=outcome.details | {"truncated_inputs": encoder.truncated}, cached=encoder.memo.served
    )
