import numpy as np
from sentence_transformers import SentenceTransformer

from foundation_models.text_encoder import TextEncoder
from silo_core.context import Context

TEXTS = ["good day " * 30, "bad", "good day", "bad"]


def test_embeddings_are_those_of_sentence_transformers_and_cuts_are_counted(tiny_encoder):
    plain = SentenceTransformer(str(tiny_encoder), device="cpu")
    plain.max_seq_length = 16
    vectors, clipped = TextEncoder(tiny_encoder, 16, Context(use_cache=False)).embed(TEXTS, "")
    expected = [plain.encode(text, normalize_embeddings=True) for text in TEXTS]
    np.testing.assert_allclose(vectors, expected, atol=1e-5)
    assert clipped.tolist() == [True, False, False, False]


def test_the_cache_knows_the_settings(tiny_encoder, empty_cache):
    encoders = [TextEncoder(tiny_encoder, most, Context()) for most in (16, 16, 8)]
    first, again, shorter = (encoder.embed(TEXTS, "")[0] for encoder in encoders)
    assert [encoder.memo.served for encoder in encoders] == [False, True, False]
    assert np.array_equal(first, again) and not np.allclose(first[0], shorter[0])
