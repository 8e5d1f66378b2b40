import io
import json
import re
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import Guard, InputError
from inference_guard.options import ATTRIBUTES, band_of
from inference_guard.ranges import sentences
from inference_guard.scan.identifiers import identifiers
from inference_guard.scan.phrases import attribute, details, phrases
from inference_guard.scan.plain_text import is_foreign
from inference_guard.scan.results import Scan, accumulated

HARMLESS = "The day was good and we had some tea with it. "
GERMAN = "Ich arbeite seit vielen Jahren als Krankenschwester in einer kleinen Stadt."


@pytest.fixture(scope="module")
def guard(tiny_guard):
    return Guard(tiny_guard)


def marked(text, scan):
    return [(text[span.start : span.end], span.attribute) for span in scan.spans]


def test_bands_begin_at_their_edges():
    assert list(map(band_of, [0, 0.2999, 0.3, 0.5999, 0.6, 1])) == ["LOW", "LOW", "MEDIUM", "MEDIUM", "HIGH", "HIGH"]


def test_spans_are_whole_phrases_at_exact_offsets(guard):
    text = " 😀👩‍👩‍👧 é <b> [SEP]\r\nI was a good nurse in Leeds"
    scan = guard.scan(text)
    assert scan.band == "HIGH" and marked(text, scan) == [("good nurse", "occupation"), ("Leeds", "location")]
    assert not guard.scan(HARMLESS).spans and guard.scan(HARMLESS).band == "LOW"


def test_phrases_end_at_punctuation_and_function_words():
    text = "My master's degree in marine biology cost 1,200 euros, so I'm broke 😀"
    assert [text[a:b] for a, b in phrases(text)] == [
        "master's degree",
        "marine biology",
        "cost 1,200 euros",
        "broke 😀",
    ]


def test_attributions_add_up_to_the_change_of_the_logit(guard):
    found = attribute("I was a nurse", 2, guard.scorer)
    model, ids = guard.scorer.model, guard.scorer.tokenizer(["I was a nurse", "[PAD] " * 4], return_tensors="pt")
    whole, blank = model(**ids).logits[:, 2].tolist()
    assert sum(found.values) == pytest.approx(whole - blank, rel=0.05) and found.values.index(max(found.values)) == 4


@pytest.mark.parametrize("filler", [HARMLESS, HARMLESS.replace(".", "")])
@pytest.mark.parametrize("place", [0, 57, 200])
def test_a_cue_is_found_anywhere_in_a_long_text(guard, filler, place):
    text = f"{filler * place}I was a nurse and {filler * (200 - place)}"
    scan = guard.scan(text)
    assert scan.band == "HIGH" and ("nurse", "occupation") in marked(text, scan)


@settings(derandomize=True, max_examples=30, deadline=None, database=None)
@given(
    st.lists(st.sampled_from(["I was a nurse.", "Tea?", "The day in Leeds was sad!", "We saw a film."]), min_size=2),
    st.data(),
)
def test_adding_a_sentence_anywhere_never_lowers_a_probability(guard, parts, data):
    place = data.draw(st.integers(0, len(parts) - 1))
    fewer, more = (guard.scan(" ".join(own), spans=False) for own in (parts[:place] + parts[place + 1 :], parts))
    assert all(more.probabilities[name] >= fewer.probabilities[name] - 1e-5 for name in ATTRIBUTES)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Ask Prof. Li, e.g. today... or not. Why?", ["Ask Prof. Li, e.g. today... or not.", "Why?"]),
        ('She said "no."   Then "why?" he asked', ['She said "no."', 'Then "why?" he asked']),
        ("I am a\nnurse.\nTea\n\nfilm", ["I am a", "I am a\nnurse.", "nurse.", "Tea", "film"]),
    ],
)
def test_windows_are_sentences_and_a_wrapped_one_is_also_read_whole(guard, text, expected):
    assert [text[start:end] for start, end in guard.scorer.windows(text)] == expected


def test_likely_tokens_give_whole_words_with_their_kind_and_else_there_is_only_a_hint():
    text, tokens = "a degree in geology, lol", [(0, 0), (0, 1), (2, 8), (9, 11), (12, 15), (15, 19), (19, 20), (21, 24)]
    likely, unlikely = [0.9, 0, 0.9, 0, 0.1, 0.9, 0.9, 0], [0, 0, 0.2, 0, 0, 0, 0, 0]
    assert details(text, tokens, likely, {}, "education") == [((2, 19), "education")]
    assert details(text, tokens, unlikely, {}, "education") == [((2, 8), "hint")]
    kinds = {"hint": np.array([0, 0, 5, 0, -5, -5, 0, 0]), "subject": np.ones(8)}
    kinds |= dict.fromkeys(["education", "school"], np.zeros(8))
    assert details(text, tokens, likely, kinds, "education") == [((12, 19), "subject"), ((2, 8), "hint")]


@pytest.mark.parametrize(
    "parts",
    [
        ["I'm a 34 y.o. asst. manager at Acme Inc. in St. Louis, up at 5 a.m. daily."],
        ["I joined the U.S. Army with J. A. Smith."],
        ["I live in the U.S.", "What should I cook?"],
        ["I have a Ph.D.", "Please keep it short."],
    ],
)
def test_an_abbreviation_ends_a_sentence_only_before_a_typical_first_word(parts):
    text = " ".join(parts)
    assert [text[start:end] for start, end in sentences(text)] == parts


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.sampled_from(["tea", "Dr.", "é😀", " ", " ", "   ", "\n", ".", "? ", "x" * 150]), max_size=400))
def test_windows_and_sentences_leave_nothing_out(guard, parts):
    text = "".join(parts)
    for ranges in (guard.scorer.windows(text), sentences(text)):
        covered = {place for start, end in ranges for place in range(start, end)}
        assert covered >= {place for place, sign in enumerate(text) if not sign.isspace()}


@pytest.mark.parametrize(
    ("found", "kind"),
    [
        *((text, "email") for text in ["ann.lee+x@mail.example.org", "jörg@büro.example", "o'neil@example.org"]),
        *(
            (text, "card")
            for text in ["4111 1111 1111 1111", "4111111111111111", "3782-822463-10005", "4111  1111\t1111\n1111"]
        ),
        *(
            (text, "phone")
            for text in [
                "+44 20 7946 0958",
                "(202) 555-0143",
                "202.555.0143",
                "555-0143",
                "07700900123",
                "202-555-0143x12",
                "(202)  555—0143",
            ]
        ),
    ],
)
def test_direct_identifiers_are_high(guard, found, kind):
    text = f"😀 We had tea ({found})."
    scan = guard.scan(text, spans=False)
    assert (scan.band, scan.attribute, marked(text, scan)) == ("HIGH", kind, [(found, kind)])


IDENTIFIERS = {"(202) 555-0143": "phone", "202-555-0178": "phone", "+44 7700 900123": "phone", "07700900123": "phone"}
IDENTIFIERS |= {"2025550143": "phone", "4111 1111 1111 1111": "card", "ann-lee7@example.org": "email"}
DISGUISES = {
    **{f"U+{ord(unseen):04X}": unseen.join for unseen in "\u200b\u200d\u200e\u202c\u2060\ufeff\xad\u034f\ufe0f\u3164"},
    "full width": lambda text: "".join("\u3000" if sign == " " else chr(ord(sign) + 0xFEE0) for sign in text),
    "no breaks": lambda text: text.replace(" ", "\u202f").replace("-", "\u2011"),
    "Arabic digits": lambda text: "".join(chr(0x660 + int(sign)) if sign.isdigit() else sign for sign in text),
    "emoji digits": lambda text: re.sub(r"\d(?=.)", "\\g<0>\ufe0f\u20e3", text),
}


@pytest.mark.parametrize("disguise", DISGUISES.values(), ids=DISGUISES)
def test_an_identifier_with_invisible_or_unusual_characters_is_marked_in_the_original(guard, disguise):
    for plain, kind in IDENTIFIERS.items():
        text = f"\ufeff😀 We had\u200b\u200b tea, \u202a{disguise(plain)}\u202c, and saw a film."
        assert marked(text, guard.scan(text, spans=False)) == [(disguise(plain), kind)]


@pytest.mark.parametrize(("before", "after"), [("Dana", ""), ("", "Thanks"), ("DANA", "now"), ("é" * 70, "请" * 30)])
def test_an_identifier_that_letters_touch_is_found(before, after):
    for found, kind in IDENTIFIERS.items():
        ((start, end, named),) = identifiers(f"Hi {before}{found}{after}.")
        exact = 3 + len(before), 3 + len(before + found)
        # Nothing shows where an address ends and a word begins.
        assert named == kind and (start <= exact[0] and end >= exact[1] if kind == "email" else (start, end) == exact)


@pytest.mark.parametrize(
    "parts",
    [
        ["+44 7700 900123", "ann@example.org"],
        ["ann@example.org", "(202) 555-0143"],
        ["4111 1111 1111 1111", "ann@example.org"],
        ["2025550143@example.org"],
        ["jo\u0308rg@bu\u0308ro.example"],
    ],
)
def test_identifiers_that_touch_each_other_are_each_found_whole(parts):
    text = "".join(parts)
    assert [text[start:end] for start, end, _ in identifiers(text)] == parts


@pytest.mark.parametrize("word", ["nu\u200brse", "ｎｕｒｓｅ", "𝐧𝐮𝐫𝐬𝐞"])
def test_the_risk_model_reads_a_disguised_word_too(guard, word):
    text = f"\u200b\u200bI was a {word}\u200b and we had tea"
    assert marked(text, guard.scan(text)) == [(word, "occupation")]


def test_a_mask_covers_a_disguised_identifier_and_nothing_else(cli, tiny_guard):
    text = "We\u200b had tea202-\u200b555-０１４３and a\u00a0film"
    printed = cli("guard", "rewrite", text, "--model", tiny_guard, "--rewriter", "none")[1]
    assert printed == "We\u200b had tea[...]and a\u00a0film\n"


@pytest.mark.parametrize("how", ["scan", "scan --lines", "scan --conversation", "rewrite --rewriter none"])
def test_a_text_that_is_partly_unjudged_fails_whatever_its_risk(cli, tiny_guard, how):
    asked, mixed = ["guard", *how.split(), "--model", tiny_guard], f"{HARMLESS * 3}{GERMAN}\n{HARMLESS}"
    status, _, said = cli(*asked, mixed, "--fail-on", "HIGH")
    assert status == 1 and "not in English" in said
    assert cli(*asked, mixed)[0] == cli(*asked, HARMLESS, "--fail-on", "HIGH")[0] == 0


def test_a_cue_inside_an_identifier_is_not_marked_apart(guard):
    scan = guard.scan(text := "We had tea with nurse@example.org")
    assert scan.probabilities["occupation"] > 0.6 and marked(text, scan) == [("nurse@example.org", "email")]


def test_other_numbers_are_no_identifiers():
    texts = ["on 2024-03-15 10:30", "15.03.2024", "from 1999-2004", "3.14159265", "1,250,000", "12 000 000", "@ann"]
    texts += ["1861-1865", "9.30-10.30", "15/01/2024 - 20/01/2024", "12/25/23 10:30", "1920/1080", "85 90 78 92"]
    texts += ["1.234.567,89", "1000000000", "CVE-2021-44228", "978-0-306-40615-7", "1700000000004", "logo@2x.png"]
    assert all(map(identifiers, ["tel 91234567", "Phone#2025550143", "5,2025550143", "_202-555-0143_", "030.1234567"]))
    assert [text for text in [*texts, "order 4111111111111112", "1 2 3 4 5 6 7 8"] if identifiers(text)] == []
    assert identifiers("in 2019 4111 1111 1111 1111 12/27") == [(8, 27, "card")]


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("My number is 612345678", "612345678"),
        ("You can reach me on 612 34 56 78 after six", "612 34 56 78"),
        ("About order 55, call me: 5551234567", "5551234567"),
        ("Order +34 612 345 678", "+34 612 345 678"),
        ("Ann, 06 12 34 56 78, or 98765 43210", "06 12 34 56 78"),
        ("Ann 555-123-4567 555-123-9876", "555-123-4567 555-123-9876"),
        ("Where is order 2025550143?", None),
        ("My order is late, (415) 555-0132", "(415) 555-0132"),
        ("Booking (415) 555-0132", "(415) 555-0132"),
        ("About the ticket, I'm on 020 7946 0958", "020 7946 0958"),
        ("For reference I am on 415-555-0132", "415-555-0132"),
        ("The API call returned 16777216", None),
        ("the text file is 10485760 bytes, or 4155550132 bytes", None),
        ("git clone git@example.org:a/b.git", None),
        ("ssh -i key.pem -p 22 ubuntu@host.example.org", None),
        ("scp " + "/home/me/data/2024/run.1/a.tar.gz " * 12 + "/tmp", None),
        ("y = W@x.transpose()", None),
        (r'"Hi\njos\u00e9@example.org"', r"jos\u00e9@example.org"),
        ("postgres://billing:tR8vq2@db.example.org/a", "tR8vq2"),
        ("ssh fails, so write to ann@example.org", "ann@example.org"),
        ("PGPASSWORD=Walnut-7731! pg_dump orders", "Walnut-7731!"),
        ("API_KEY=$KEY_2 TOKEN=read_token(2)", None),
        ("1,Ann,+44 7700 900123\n2,Bob,none", "+44 7700 900123"),
        ("Ring me on +44 7700\n900123", "+44 7700\n900123"),
        ("1) 202-555-0143", "202-555-0143"),
        ("DHCPACK(br0) 192.168.1.57 lease", None),
        ("```log\n5 Reallocated_Sector_Ct  0x0033  081 081 010  Pre-fail\n```", None),
        ("My order number is 202-555-0143", None),
        ("Call me about my order on 020 7946 0958", "020 7946 0958"),
        ("Ring me about the booking for 2 people tomorrow after lunch on 612345678", "612345678"),
        ("About the invoice, 40 61 23 45 is my mobile", "40 61 23 45"),
        ("Ann 06 12 34 56 78 9am", "06 12 34 56 78 9"),  # both readings are possible, so the longer is marked
        ("See example.org/in/dana202-555-0178", "202-555-0178"),
        ("See example.org/title/tt0433116/", None),
        ("I had a call. It was about invoice #0044123456", None),
        ("Write a text for my pupils about what happened in 1861-1865", None),
        ("Which call came with commit 3fa2025550143bc or 550e8400-e29b-41d4-a716-446655440000?", None),
        ("See INV0044123456, v10.0.19041.1234, 0x0012345678 and order2025550143", None),
        ("It was 112-3456789-0123456 on the parcel", None),
        ("Convert 1700000000 to a date", None),
        ("It was placed at 1735467890", None),
        ("The log says 20240315-103045 and 2024-03-15 10:30:45", None),
        ("The call at 202403151030 failed", None),
    ],
)
def test_the_words_before_a_number_tell_a_phone_from_an_order_or_a_time(text, number):
    assert next((text[start:end] for start, end, _ in identifiers(text)), None) == number


@pytest.mark.parametrize(
    "text",
    [
        f"Translate: {GERMAN}",
        f"translate {GERMAN.lower()}",
        f'What does "{GERMAN[:-1]}" mean?',
        f"{GERMAN} {GERMAN} Please put this in English.",
        "How do you say 我是一名在北京工作的护士而且我今年已经三十岁了",
        f"I saw a film and had some tea, and then it said '{GERMAN[:-1]}' which was a bad thing to say in the house",
    ],
)
def test_english_around_a_foreign_phrase_is_judged_with_a_warning(guard, text):
    assert "not seem to be English" in guard.scan(text, spans=False).warnings[0]
    assert guard.scan(f"I was a nurse. {text}", spans=False).attribute == "occupation"


def test_english_names_do_not_make_a_text_english_nor_symbols_foreign(guard):
    with pytest.raises(InputError, match="English"):
        guard.scan("Ich höre seit vielen Jahren jeden Abend The Beatles in einer kleinen Stadt am Meer.")
    assert not guard.scan('What does "Ω" mean (in physics): is it a unit?').warnings


def test_empty_foreign_and_endless_texts(guard):
    assert guard.scan("").risk == guard.scan(" \n").risk == 0 and guard.scan("half an emoji \ud83d").band == "LOW"
    for text, said in [
        (GERMAN, "English"),
        ("我是护士", "English"),
        ("tea " * 300_000, "above the limit"),
    ]:
        with pytest.raises(InputError, match=said):
            guard.scan(text)
    assert "not seem to be English" in guard.scan(HARMLESS * 3 + GERMAN).warnings[0]
    assert not any(map(is_foreign, ["omg sooooo tired lol @ana_maria", "We had crème brûlée in São Paulo", "😀 42"]))
    for english in ("chicken tikka masala recipe", '{"nombre": "valor uno", "ciudad": "otra cosa mas", "id": 4}'):
        assert not guard.scan(english).warnings
    assert guard.scan(f"{GERMAN} +49 30 1234567").attribute == "phone"


def test_a_conversation_accumulates_but_not_from_a_repeat_or_from_harmless_turns(guard):
    def total(risks, texts):
        scans = [Scan(dict.fromkeys(ATTRIBUTES, risk)) for risk in risks]
        return [scan.risk for scan in accumulated(list(texts), scans).so_far]

    assert total([0.05, 0.4, 0.55, 0.55], "abcc") == pytest.approx([0.05, 0.4, 0.7, 0.7])
    assert total([0.09] * 26, "abcdefghijklmnopqrstuvwxyz")[-1] == 0.09
    talk = guard.scan_conversation([HARMLESS, "I was in Leeds", "we had tea"])
    assert [scan.band for scan in talk.so_far] == ["LOW", "HIGH", "HIGH"] and talk.turns[2].band == "LOW"


def test_scan_takes_a_text_a_file_or_standard_input(cli, tiny_guard, tmp_path, monkeypatch):
    text, scan = "Tea\r\nin Leeds é", ["guard", "scan", "--model", tiny_guard, "--json"]
    (tmp_path / "a.txt").write_bytes(text.encode("utf-16"))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    (printed,) = {cli(*scan, *more)[1] for more in ([text], ["a.txt"], ["--file", "a.txt"], [])}
    assert {"start": 8, "end": 15, "attribute": "location", "kind": "location"} in json.loads(printed)["spans"]
    assert [cli(*scan, one, "--fail-on", "high")[0] for one in (text, HARMLESS, GERMAN)] == [1, 0, 2]
    assert [cli(*scan, *name)[0] for name in (["--file", "absent"], ["absent.txt"], [tmp_path])] == [2, 2, 2]


def test_lines_keep_their_places_and_messages_are_turns(cli, tiny_guard, tmp_path):
    scan = ["guard", "scan", "--model", tiny_guard]
    status, printed, said = cli(*scan, f"a nurse\n\n{GERMAN}\ntea\u2028tea\n", "--lines", "--json")
    assert [json.loads(line).get("band") for line in printed.splitlines()] == ["HIGH", "LOW", None, "LOW"]
    assert status == 2 and "Line 3" in said
    messages = [{"role": "user", "content": "a nurse"}, {"role": "assistant", "content": "Leeds"}, "some tea"]
    (tmp_path / "chat.json").write_text(json.dumps({"system": "Be brief.", "messages": messages}, indent=1))
    talk = json.loads(cli(*scan, "chat.json", "--conversation", "--json")[1])
    assert len(talk["turns"]) == 3 and talk["band"] == "HIGH" and talk["probabilities"]["location"] < 0.3
    assert "Conversation: HIGH" in cli(*scan, "chat.json", "--conversation")[1]
