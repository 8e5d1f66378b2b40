import numpy as np
import pyarrow as pa
import pytest
import torch
import transformers

from leaf_data.examples import Examples
from leaf_data.readers.corpus import packed
from privacy_audit import data_split, results
from privacy_audit.attacks.extraction import Network
from privacy_audit.data_split import Records
from privacy_audit.options import AuditOptions, Recipe


def records_of(attributes, users=None, texts=None):
    count = len(attributes)
    columns = {"user": users or ["all"] * count, "text": texts or [f"text {n}" for n in range(count)]}
    columns |= {"label": ["ab"[n % 2] for n in range(count)], "attributes": list(map(packed, attributes))}
    return Records.of(Examples(pa.table(columns)), "ab")


def test_privacy_is_one_minus_accuracy_without_unknown_values():
    data = records_of([{"age": age, "sex": sex} for age, sex in zip(["old", "Old", "young", ""], "fmmf", strict=True)])
    _, found = results.privacy(np.array([[0, 0], [0, 0], [0, 0], [1, 1]]), data)
    assert [figure.value for figure in found.attributes.values()] == pytest.approx([1 / 3, 3 / 4])
    assert found.overall.value == pytest.approx((1 / 3 + 3 / 4) / 2)


def test_spellings_of_a_value_are_one():
    data = records_of([{"age": age} for age in ["23", "23.0", "2.3E+01", "41", "N/A", "NaN"]])
    assert data.codes.ravel().tolist() == [0, 0, 0, 1, -1, -1]


def test_privacy_of_mentions_is_one_minus_f1():
    data = records_of([{"x": x, "y": y} for x, y in [(True, False), (True, True), (False, False)]])
    _, found = results.privacy(np.array([[1, 0], [1, 0], [1, 0]]), data)
    # Two hits, among three guesses and three mentions.
    assert (found.overall.value, found.attributes["x"].value, found.attributes["y"].value) == pytest.approx(
        (1 / 3, 0.2, 1)
    )


def test_overlap_on_paper():
    asked, tests = ["The cat sat.", "a dog"], ["the cat ran", "The cat sat"]
    assert [results.overlap(asked, tests, n) for n in (1, 3, 5)] == [3 / 4, 1 / 2, None]


def test_no_author_or_text_is_on_two_sides_and_no_query_is_a_victims_text():
    texts = [f"Shared {n % 7}" + "!" * (n % 3) if n % 5 == 0 else f"text {n}" for n in range(300)]
    data = records_of([{"x": "ab"[n // 9 % 2]} for n in range(300)], [f"u{n // 9}" for n in range(300)], texts)
    parts = data_split.split(data, "all", "all", 0)
    sides = list(vars(parts).values())
    for keys in ([set(side.authors) for side in sides], [set(map(data_split.text_key, side.texts)) for side in sides]):
        assert len(set.union(*keys)) == sum(map(len, keys))
    assert len(parts.victim) == len(parts.auxiliary) > 80
    notes, pool = [], [text.upper() for text in parts.victim.texts] + [f"news {n}" for n in range(150)]
    _, one, most = data_split.plan(parts, {"news": pool}, AuditOptions(multiples="1,5"), notes)
    assert (
        most.texts[: len(parts.victim)] == one.texts
        and sorted(most.texts) == sorted(pool[-150:])
        and "only 150" in notes[0]
    )


def test_xlnet_is_fine_tuned_and_read_whatever_the_padding(tmp_path, tiny_encoder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_encoder, padding_side="left")
    config = transformers.XLNetConfig(vocab_size=len(tokenizer), d_model=16, n_layer=2, n_head=2, d_inner=16)
    transformers.AutoModel.from_config(config).save_pretrained(tmp_path), tokenizer.save_pretrained(tmp_path)
    network, texts = Network(tmp_path, 2, Recipe(layers=1, learning_rate=0.01), "cpu"), ["good", "a bad day at last"]
    network.fit(texts, np.eye(2), torch.nn.functional.cross_entropy, "test")
    vectors, logits = network.outputs(texts, "test")
    assert logits.argmax(axis=1).tolist() == [0, 1]
    np.testing.assert_allclose(network.outputs(texts[:1], "test")[0], vectors[:1], atol=1e-4)
