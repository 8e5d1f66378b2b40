"""Build the model that a job names, from its seed."""

from pathlib import Path

from baselines_fl.job import Job
from baselines_fl.learners.head import Head
from baselines_fl.learners.images import Cnn, PretrainedImageModel
from baselines_fl.learners.learner import Classifier, Learner
from baselines_fl.learners.lstm import LstmClassifier
from baselines_fl.learners.next_word import NextWordLstm, public_words
from baselines_fl.learners.span_cnn import SpanCnn
from baselines_fl.options import FROM_SCRATCH, FrozenOptions
from baselines_fl.randomness import seeded
from leaf_data.federation import Federation
from leaf_data.kinds import Kind


def build(job: Job, federation: Federation) -> Learner:
    with seeded("cpu", job.context.seed, "initial weights"):
        learner = _new(job, federation.kind, federation.classes)
    if isinstance(learner, Classifier):
        learner.class_weights = job.class_weights
    return learner.to(job.context.device)


def _new(job: Job, kind: Kind, classes: list[str]) -> Learner:
    options, folder = job.options, job.pretrained or Path()
    if isinstance(options, FrozenOptions):
        return Head(classes, folder)
    if kind == Kind.NEXT_WORD:
        return NextWordLstm(public_words(folder, options.words), options.max_tokens, options.text_words, options.hidden)
    if kind == Kind.IMAGE_CLASS:
        size = options.image_size
        return Cnn(classes, size) if options.model in FROM_SCRATCH else PretrainedImageModel(classes, folder, size)
    if options.model in FROM_SCRATCH:
        return LstmClassifier(classes, options.max_tokens, options.hidden) if classes else SpanCnn(options.max_tokens)
    from baselines_fl.learners.transformer import TransformerClassifier, TransformerSpans

    if classes:
        return TransformerClassifier(classes, folder, options.max_tokens)
    return TransformerSpans(folder, options.max_tokens)
