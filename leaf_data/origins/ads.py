"""The case study. Its data is always generated, unless the user brings a table of text and answer."""

from functools import partial

from leaf_data.demo import ads
from leaf_data.sources import Source

PHONE = Source("ads-phone", None, None, partial(ads.generate, "phone"))
PRICE = Source("ads-price", None, None, partial(ads.generate, "price"))
