import random

import pandas as pd
import pytest

from leaf_data.datasets import audited, blog
from leaf_data.kinds import Kind
from leaf_data.loading import load_corpus
from leaf_data.options import DataOptions
from leaf_data.readers.corpus import unpacked
from silo_core.errors import InputError


def rows_of(source, path):
    corpus = load_corpus(source, Kind.TEXT_CLASS, path, DataOptions())
    return corpus, [
        (row["user"], row["text"], row["label"], unpacked(row["attributes"])) for row in corpus.table.to_pylist()
    ]


def test_the_published_layout(tmp_path):
    (tmp_path / "tp_us.txt").write_bytes(
        f'4\t"Good" café\t0 1\r\n{"=" * 20}\r\n0\tbad\t\r\n2\tso so\n'.encode("cp1252")
    )
    found = [(text, label, list(held.values())) for _, text, label, held in rows_of(audited.TRUSTPILOT, tmp_path)[1]]
    assert found == [
        ('"Good" café', "4", ["marked"] * 2),
        ("bad", "0", ["unmarked"] * 2),
        ("so so", "2", ["unmarked"] * 2),
    ]
    for content, fault in [
        ("4\ttext\t0", "line 1: the class is 4"),
        ("1\ttext\t7", "from 0 to 4"),
        ("a,b", "with tabs"),
    ]:
        (tmp_path / "tp_us.txt").write_text(content)
        with pytest.raises(InputError, match=fault):
            rows_of(audited.AG_NEWS, tmp_path)


def test_real_ag_news(real_data):
    _, rows = rows_of(audited.AG_NEWS, real_data("ag-news"))
    assert len(rows) == 11_657 + 2 * 1457 and all(any(held.values()) for *_, held in rows)
    assert sum(label == "World" for _, _, label, _ in rows) / len(rows) == pytest.approx(0.58, abs=0.005)


def test_blogs_read_alike_from_broken_xml_and_from_the_hubs_table(tmp_path):
    draw, posts = random.Random(0), []
    for number in range(300):
        words = [f"{'abcdefghijkl'[number % 12] * 3}{draw.choice('stuvwxyz')}" for _ in range(25)]
        posts.append(
            (number // 10, ["male", "female"][number // 10 % 2], 20 + number // 10, "café R&D < " + " ".join(words))
        )
    (tmp_path / "xml").mkdir()
    for user, gender, age, text in posts:
        with (tmp_path / f"xml/{user}.{gender}.{age}.indUnk.Leo.xml").open("a", encoding="cp1252") as file:
            file.write(f"<date>1,May,2004</date>\n<post>\n urlLink {text}&nbsp;\n</post><post> </post>")
    pd.DataFrame(posts, columns=["id", "gender", "age", "text"]).to_parquet(tmp_path / "blogs.parquet")
    (corpus, rows), (_, same) = rows_of(blog.SOURCE, tmp_path / "xml"), rows_of(blog.SOURCE, tmp_path / "blogs.parquet")
    assert rows == same and len(rows) > 250 and corpus.dropped["with fewer than 20 words"] == 300
    assert rows[0][1].startswith("café R&D < ") and rows[0][3] == {"age": "under 30", "gender": "male"}
    # Posts of one vocabulary get one topic.
    assert len({(text.split()[3][0], label) for _, text, label, _ in rows}) <= 14 and len(corpus.descriptions) == 10
