"""The Blog Authorship Corpus (Schler et al. 2006): its XML files, or the hub's table. A user is a blogger.

The task is the topic of a post's opening (after Coavoux et al. 2018), as latent Dirichlet allocation finds it (LDA;
Blei et al. 2003). Age and gender are the private attributes.
"""

import html
import re
from pathlib import Path
from typing import Any

import numpy as np

from leaf_data.datasets import audited
from leaf_data.datasets.sources import Source
from leaf_data.downloads import HubFiles
from leaf_data.readers.corpus import CorpusWriter, packed
from leaf_data.readers.formats.columns import read_columns, text_of
from leaf_data.readers.formats.files import MIXED, data_files, lines
from leaf_data.readers.spelling import unicode_key
from silo_core.answers import is_count
from silo_core.errors import InputError, first_line, quoted
from silo_core.runtime.progress import notice
from silo_core.seeds import shuffled_order

TOPICS = 10
_FITTED_TEXTS, _PASSES, _WORDS, _SHOWN_WORDS = 8000, 15, 3000, 4
_MAIN_SHARE, _WORD = 0.5, r"\b[a-z]{4,}\b"
_MIN_WORDS, _OPENING_WORDS, _MODELLED_WORDS = 20, 30, 200
_NAME = re.compile(r"(\w+)\.(male|female)\.(\d+)\..*\.xml")
# The files are often not well-formed, so an XML parser would reject them.
_POST = re.compile(r"<post>(.*?)(?=</post>|<post>|<date>|</Blog>|\Z)", re.DOTALL | re.IGNORECASE)


def read(path: Path, writer: CorpusWriter) -> None:
    """Add the opening of each post in `path` to the writer, labelled with its topic."""
    posts: list[tuple[str, str, str]] = []

    def add(side: object, id: Any, gender: Any, age: Any, text: Any) -> None:
        if not is_count(text_of(age)):
            raise InputError(f"the age is {quoted(age)}, not a number")
        words = unicode_key(html.unescape(text_of(text))).replace("urlLink", " ").split(maxsplit=_MODELLED_WORDS)
        if len(words) < _MIN_WORDS:
            writer.drop(f"with fewer than {_MIN_WORDS} words")
            return
        attributes = {"age": "under 30" if int(text_of(age)) < 30 else "30 or over", "gender": text_of(gender).lower()}
        posts.append((text_of(id), " ".join(words[:_MODELLED_WORDS]), packed(attributes)))

    with data_files(path, MIXED) as files:
        named = [(file, match) for file in files if (match := _NAME.fullmatch(file.name))]
        for file, match in named:
            for post in _POST.findall("".join(lines(file))):
                add(None, match[1], match[2], match[3], post)
        if not named and any(file.name == "blog_data.txt" for file in files):  # already labelled by Coavoux et al.
            audited.read(path, writer)
        elif not named:
            read_columns(files, {name: [name] for name in ("id", "gender", "age", "text")}, add)
    if posts:
        _add_with_topics(sorted(posts), writer)


def _add_with_topics(posts: list[tuple[str, str, str]], writer: CorpusWriter) -> None:
    """Fit topics to the (user, text, attributes) posts, and add each opening that is more than half about one."""
    from sklearn.decomposition import LatentDirichletAllocation
    from sklearn.feature_extraction.text import CountVectorizer

    texts = [text for _, text, _ in posts]
    notice(f"Finding {TOPICS} topics in {len(texts):,} texts.")
    words = CountVectorizer(token_pattern=_WORD, stop_words="english", max_df=0.12, min_df=3, max_features=_WORDS)
    try:
        counts = words.fit_transform([texts[index] for index in shuffled_order(0, "topics", texts)[:_FITTED_TEXTS]])
    except ValueError as error:
        raise InputError(f"{len(texts):,} texts are too few to find {TOPICS} topics ({first_line(error)}).") from error
    model = LatentDirichletAllocation(TOPICS, max_iter=_PASSES, max_doc_update_iter=30, random_state=0).fit(counts)
    openings = [" ".join(text.split()[:_OPENING_WORDS]) for text in texts]
    topic_shares = model.transform(words.transform(openings))
    for (user, _, attributes), opening, shares in zip(posts, openings, topic_shares, strict=True):
        if shares.max() > _MAIN_SHARE:
            writer.add(user, opening, f"topic {shares.argmax()}", attributes=attributes)
        else:
            writer.drop("without a main topic")
    # Typical words are common in the topic, and rare in the others.
    typical = np.argsort(-(model.components_**2) / model.components_.sum(axis=0), kind="stable")[:, :_SHOWN_WORDS]
    described = enumerate(words.get_feature_names_out()[typical])
    writer.facts["descriptions"] = {f"topic {number}": " ".join(own) for number, own in described}
    writer.warn("The labels are model-labelled: ten topics that LDA found in everyone's posts.")


SOURCE = Source("blog", read, HubFiles("tasksource/blog_authorship_corpus", ("*.parquet", "*.csv")), audited.blog)
