"""Build the model that a job names, from its seed."""

from baselines_fl.job import Job
from baselines_fl.learners.learner import Learner
from baselines_fl.learners.lstm import LstmClassifier
from baselines_fl.randomness import seeded
from leaf_data.federation import Federation


def build(job: Job, federation: Federation) -> Learner:
    with seeded("cpu", job.context.seed, "initial weights"):
        learner = LstmClassifier(federation.classes, job.options.max_tokens)
    return learner.to(job.context.device)
