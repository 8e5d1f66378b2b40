"""The case study. Its data is always generated, unless the user brings a table of text and answer."""

from functools import partial
from pathlib import Path

from leaf_data.corpus import CorpusWriter
from leaf_data.demo import ads
from leaf_data.options import DataOptions
from leaf_data.readers import own
from leaf_data.sources import Source


def read(path: Path, writer: CorpusWriter) -> None:
    own.read(path, DataOptions(kind="answer"), writer)


PHONE = Source("ads-phone", read, None, partial(ads.generate, "phone"))
PRICE = Source("ads-price", read, None, partial(ads.generate, "price"))
