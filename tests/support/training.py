"""Federated training without the runner, and a model on which it can be worked out on paper."""

import csv

import numpy as np
import torch

from baselines_fl.client.trainer import Trainer
from baselines_fl.config.job import Job
from baselines_fl.config.options import FedAvgOptions
from baselines_fl.engines import on_engine
from baselines_fl.models.learner import Learner
from baselines_fl.server.round_runner import assign_roles
from baselines_fl.server.server_app import serve
from baselines_fl.steps import accounting
from silo_core.context import Context
from tests.support import data


def trainer_for(federation, engine="local", seed=0, pretrained=None, **options):
    """With DP, the noise follows from `seed`, so that two trainings can be compared."""
    context, options = Context(seed=seed, engine=engine), {"secret_seed": False} | options
    return Trainer(
        Job(federation=federation.folder, options=FedAvgOptions(**options), context=context, pretrained=pretrained)
    )


def served(trainer, connect, observe=lambda *facts: None, scored=()):
    job = trainer.job
    roles = assign_roles(trainer.federation, job.options, np.array(scored, int), job.context.seed)
    budget = accounting.budget(job.options, len(roles.cohorts.population), trainer.federation.has_holdout)
    return serve(trainer, connect(trainer), roles, budget, observe)


def trained(trainer, observe=lambda *facts: None, scored=()):
    return on_engine(trainer.job.context, lambda connect: served(trainer, connect, observe, scored))


class Point(Learner):
    """A point w that starts at 0. An example "x y" has the loss |w - (x, y)|² / 2, or with the label b, (-x, -y).

    So a step of rate 1 takes w to the mean of a batch.
    """

    size = 2

    def __init__(self, classes):
        super().__init__()
        self.w = torch.nn.Parameter(torch.zeros(self.size))

    def losses(self, examples):
        points = torch.tensor([[float(word) for word in text.split()[:2]] for text in examples.texts])
        signs = torch.tensor([[-1.0 if label == "b" else 1.0] for label in examples.labels])
        return (self.w[:2] - signs * points).square().sum(dim=1) / 2

    def predict(self, examples):
        return ["a"] * len(examples), None


class LongPoint(Point):
    """With many more weights, which no example moves."""

    size = 20_002


def on_points(folder, users, model="Point", **options):
    """A trainer for users who each have a list of points. By default one round of everyone, at rate 1."""
    folder.mkdir(exist_ok=True)
    rows = [(f"u{n:03}", f"{x} {y} #{k}", "a", "train") for n, own in enumerate(users) for k, (x, y) in enumerate(own)]
    with (folder / "points.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("user", "text", "label", "split"), *rows, ("z", "0 0", "b", "test")])
    usual = {"rounds": 1, "cohort": len(users), "learning_rate": 1.0, "schedule": "constant"}
    federation = data.federation(folder / "points.csv")
    return trainer_for(federation, model=f"tests.support.training:{model}", **usual | options)


class Remembering(Point):
    """With a buffer that counts the examples it meets."""

    def __init__(self, classes):
        super().__init__(classes)
        self.register_buffer("met", torch.zeros(()))
        self.met_before = []

    def losses(self, examples):
        self.met_before.append(float(self.met))
        self.met = self.met + len(examples)
        return super().losses(examples)
