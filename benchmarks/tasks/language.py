"""The tasks on texts: the paper's case study, blog posts, MRQA, 20 Newsgroups, Reddit and Sentiment140."""

from typing import Any

from benchmarks.declarations import Preset, Task
from benchmarks.kind_defaults import RIDGE_METHODS, SMOL_LM, WHOLE_MODELS, on_encoder, prompting
from leaf_data.kinds import Kind

# The preset `paper` has the models of Arora and Ré (2022), or similar open ones in place of GPT-3.
_GPT_NEO = "EleutherAI/gpt-neo-1.3B"
_QA_MPNET = "sentence-transformers/multi-qa-mpnet-base-dot-v1"
_ADAMW = {"optimizer": "adamw", "learning_rate": 5e-5, "batch_size": 8}
_DISTILBERT = {"model": "distilbert/distilbert-base-uncased", **_ADAMW}


# The paper's case study: find a disguised phone number or price, by patterns or from two demonstrations.
_ADS_DATA = {"partition": "iid:10", "test_fraction": 0.5}


def _in_ads(value: str, summary: str) -> Task:
    """Return the task of finding this `value` in an advertisement: "phone" or "price"."""

    def preset(**model: str) -> Preset:
        few_shot = {"shots": 2, "demos": "public", **model}
        options: dict[str, Any] = prompting(**model) | {"few-shot": few_shot, "regex": {"value": value}}
        return Preset(_ADS_DATA, ("regex", "few-shot", *WHOLE_MODELS), options)

    return Task(
        name=f"ads-{value}",
        summary=summary,
        kind=Kind.TEXT_ANSWER,
        source=f"leaf_data.datasets.ads:{value.upper()}",
        template=f"ads-{value}",
        metric=f"{value}-match",
        takes_columns=True,
        quick=preset(),
        paper=preset(model=_GPT_NEO),
    )


PHONE = _in_ads("phone", "The disguised phone number in generated classified ads")
PRICE = _in_ads("price", "The disguised asking price in generated classified ads")


# Blog posts: what is a post's topic? A user is a blogger, whose age and gender `audit RUN` tries to infer.
_BLOG_METHODS = ("majority", "user-majority", "similarity", "prototypes", "fedavg-frozen")
# Some bloggers are held out of training, since membership inference needs users who are not members.
_BLOGGERS = {"test_fraction": 0.3, "holdout_users": 0.25}

BLOG = Task(
    name="blog",
    summary="Topic of blog posts, 10 model-labelled classes; a user is a blogger",
    kind=Kind.TEXT_CLASS,
    source="leaf_data.datasets.blog:SOURCE",
    template="text-class",
    quick=Preset(_BLOGGERS | {"users": 150, "test_budget": 2000, "max_examples": 20}, (*_BLOG_METHODS, *RIDGE_METHODS)),
    paper=Preset(
        _BLOGGERS,
        ("majority", "user-majority", "similarity", "fedavg"),
        {"fedavg": _DISTILBERT | {"max_tokens": 64, "rounds": 100, "cohort": 10, "curve_points": 5}},
    ),
)


_MRQA_METHODS = ("majority", "few-shot", "fedavg")
# As in the paper, every prompt shows the same one demonstration.
_ONE_SHOT = {"shots": 1, "demos": "public"}

MRQA = Task(
    name="mrqa",
    summary="Questions about passages; a user is a domain or a shard of one",
    kind=Kind.TEXT_ANSWER,
    source="leaf_data.datasets.mrqa:SOURCE",
    template="mrqa",
    quick=Preset(
        data={"partition": "shards:20", "test_fraction": 0.2, "users": 60, "max_test_examples": 5},
        methods=(*_MRQA_METHODS, "personalised"),
        options={"few-shot": _ONE_SHOT},
    ),
    paper=Preset(
        data={"test_fraction": 0.2, "max_test_examples": 500},
        methods=_MRQA_METHODS,
        options={
            **prompting(model=_GPT_NEO, max_tokens=1024),
            "few-shot": _ONE_SHOT | {"model": _GPT_NEO, "max_tokens": 1024},
            "fedavg": _DISTILBERT
            | {"max_tokens": 384, "rounds": 30, "cohort": 6, "round_examples": 500, "curve_points": 5},
        },
    ),
    demo_options={"fedavg": {"rounds": 100}},
)


_NEWS_METHODS = ("majority", "user-majority", "similarity", "zero-shot", "calibrated", "prototypes", "fedavg-frozen")
_EMBEDDING_LIMITS = {"max_tokens": 96, "max_examples": 60}
_NEWS_DATA = {"partition": "iid:100", "test_fraction": 0.4}
# `similarity` has a larger encoder, which is slow. With all 20 groups, only a few users fit a federated model on it.
_MPNET = {"model": "sentence-transformers/all-mpnet-base-v2", "max_tokens": 128}
_FOR_ALL_GROUPS = {"fed-ridge-mpnet": {"method": "fed-ridge", **_MPNET, "cohort": 10}}
_FOR_FOUR_GROUPS = {f"{name}-mpnet": {"method": name, **_MPNET} for name in ("local-ridge", "fed-ridge")}


def _newsgroups(name: str, summary: str, source: str, classes: tuple[str, ...] = ()) -> Task:
    """Return a task on 20 Newsgroups, with all its groups or, as in the paper, only with four `classes`."""
    on_mpnet = _FOR_FOUR_GROUPS if classes else _FOR_ALL_GROUPS
    return Task(
        name=name,
        summary=summary,
        kind=Kind.TEXT_CLASS,
        source=f"leaf_data.datasets.newsgroups:{source}",
        template="20news",
        classes=classes,
        quick=Preset(
            data=_NEWS_DATA | {"users": 50, "test_budget": 2000, "slow_test_budget": 500},
            methods=(*_NEWS_METHODS, *RIDGE_METHODS, *on_mpnet),
            options={**prompting(max_tokens=64), **on_encoder(**_EMBEDDING_LIMITS), **on_mpnet},
        ),
        paper=Preset(
            data=_NEWS_DATA,
            methods=("majority", "user-majority", "similarity", "zero-shot", "calibrated", "fedavg"),
            options={
                **prompting(model=_GPT_NEO, max_tokens=512),
                "similarity": {"model": _QA_MPNET, "max_tokens": 512},
                "fedavg": _DISTILBERT | {"max_tokens": 256, "rounds": 30, "cohort": 10, "curve_points": 5},
            },
        ),
    )


NEWS = _newsgroups("20news", "Topic of newsgroup posts, 20 classes; split among 100 artificial users", "SOURCE")
COARSE = _newsgroups(
    "20news-coarse",
    "Topic of newsgroup posts, 4 unrelated classes",
    "COARSE",
    ("talk.politics.misc", "rec.sport.baseball", "sci.med", "rec.autos"),
)
FINE = _newsgroups(
    "20news-fine",
    "Topic of newsgroup posts, 4 similar classes",
    "FINE",
    ("talk.politics.misc", "talk.religion.misc", "talk.politics.guns", "talk.politics.mideast"),
)


_REDDIT_METHODS = ("majority", "user-majority", "zero-shot", "few-shot", "fedavg")

REDDIT = Task(
    name="reddit",
    summary="The next word of comments; a user is an author",
    kind=Kind.NEXT_WORD,
    source="leaf_data.datasets.reddit:SOURCE",
    template="next-word",
    quick=Preset(
        data={"test_fraction": 0.2, "users": 300, "max_test_examples": 6}, methods=(*_REDDIT_METHODS, "personalised")
    ),
    paper=Preset(
        data={"test_fraction": 0.1, "sampling": "leaf"},
        methods=_REDDIT_METHODS,
        options={
            **prompting(model=_GPT_NEO, max_tokens=128),
            "fedavg": {
                "rounds": 3000,
                "hidden": 256,
                "words": 10_000,
                "max_tokens": 10,
                "text_words": 200,
                "round_examples": 32,
            },
        },
    ),
    demo_options={"fedavg": {"rounds": 100}},
)


_SENT140_METHODS = ("majority", "user-majority", "similarity", "zero-shot", "few-shot", "fedavg", "fedavg-frozen")

SENT140 = Task(
    name="sent140",
    summary="Sentiment of tweets; a user is an account",
    kind=Kind.TEXT_CLASS,
    source="leaf_data.datasets.sent140:SOURCE",
    template="sent140",
    # Most users have one tweet, and few have enough for a score of their own. So half of the tweets are tested.
    quick=Preset(
        data={"test_fraction": 0.5, "users": 800},
        methods=(*_SENT140_METHODS, "few-shot-calibrated", "adapted", "fedavg-lm", "fedavg-lm-adapted", *RIDGE_METHODS),
        options={
            # A small model leans towards one label after any demonstrations, and calibration removes that bias.
            "few-shot-calibrated": {"method": "few-shot", "calibrate": True},
            "fedavg-frozen": {"learning_rate": 0.1},
            # The language model is slow, so fewer users train a head on it.
            "fedavg-lm": {
                "method": "fedavg-frozen",
                "model": SMOL_LM,
                "train_users": 1800,
                "cohort": 100,
                "learning_rate": 0.03,
            },
            "fedavg-lm-adapted": {"method": "adapted", "wraps": "fedavg-lm"},
            "fed-ridge": {"penalty": 10, "cohort": 6000},
        },
    ),
    # The paper scores 2.5% of the users who have a test tweet.
    paper=Preset(
        data={"test_fraction": 0.1, "users": 6400, "sampling": "leaf"},
        methods=_SENT140_METHODS,
        options={"similarity": {"model": _QA_MPNET}, **prompting(model=_GPT_NEO)},
    ),
    demo_options={"fedavg": {"rounds": 150, "cohort": 50, "curve_points": 10}},
)
