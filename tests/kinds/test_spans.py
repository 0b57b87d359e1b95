"""Raw text as words, and spans of characters as tags and back."""

import itertools

import pytest
import regex
from hypothesis import given, settings
from hypothesis import strategies as st

from mtl_jax.data.tokens.spans import CUT, OUTSIDE, OVERLAP, WORDLESS, Span, to_spans, to_tags
from mtl_jax.data.tokens.words import split_words, word_offsets

FAMILY, FLAG, THUMB = "👨\u200d👩\u200d👧", "🇨🇭", "👍🏽"
SPACED = ["Marbex", "Zu\u0308rich", "İzmir", "Straße", "ﬁn", "दिल्ली", "مَدِينَة", "서울", "Αθήνα", "𝐀𝐁", "3.14"]
UNSPACED = ["北", "𠮷", "か\u3099", "カ", "ー", "น้ำ", "ที่", FAMILY, FLAG, THUMB, "❤️", "，"]
SPACES = [" ", "  ", "\t", "\r\n", "\u00a0", "\u3000", "\u200b"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("मुझे दिल्ली का मौसम बताओ", "मुझे दिल्ली का मौसम बताओ"),
        ("今天会下雨吗？", "今 天 会 下 雨 吗 ？"),
        ("meet me in Zu\u0308rich at 5 p.m.", "meet me in Zu\u0308rich at 5 p . m ."),
        ("iPhone12をコピー", "iPhone12 を コ ピ ー"),
        ("ที่นี่", "ที่ นี่"),
        (f"ok{FAMILY}{FLAG}{FLAG}{THUMB}!", f"ok {FAMILY} {FLAG} {FLAG} {THUMB} !"),
        ("写信给al@example.com，谢谢", "写 信 给 al@example.com ， 谢 谢"),
        ("看https://example.com/a?b=1。", "看 https://example.com/a?b=1 。"),
        ("\ufeffco\u00adop می\u200cروم\u200f", "co\u00adop می\u200cروم"),
        ("CAN'T... x²--½ she's", "CA N'T ... x² -- ½ she 's"),
    ],
)
def test_words_follow_unicode(text, words):
    assert split_words(text) == words.split(" ")


@st.composite
def annotated(draw):
    """A text put together from known words, and spans over runs of them."""
    words = draw(st.lists(st.sampled_from(SPACED + UNSPACED), max_size=12))
    text, offsets = draw(st.sampled_from(["", *SPACES])), []
    for word, following in itertools.pairwise([*words, None]):
        offsets.append((len(text), len(text) + len(word)))
        may_touch = not (word in SPACED and following in SPACED)
        text += word + draw(st.sampled_from(SPACES + [""] * 7 * may_touch))
    edges = sorted(draw(st.sets(st.integers(0, len(words)))))
    labels = st.sampled_from([None, "ORG", "LOC", "O", "I-x", "first name", "地名"])
    runs = [(first, after, draw(labels)) for first, after in itertools.pairwise(edges)]
    return text, words, [Span(offsets[a][0], offsets[b - 1][1], label) for a, b, label in runs if label]


@settings(max_examples=200)
@given(annotated())
def test_spans_go_to_tags_and_back(case):
    text, words, spans = case
    tagged = to_tags(text, reversed(spans))
    assert (tagged.words, tagged.problems) == (words, [])
    assert to_spans(text, tagged.tags) == spans


@settings(max_examples=200)
@given(annotated(), st.lists(st.tuples(st.integers(-1, 30), st.integers(0, 30)), max_size=4))
def test_any_span_comes_back_or_is_reported(case, edges):
    text, spans = case[0], [Span(start, end, f"t{at}") for at, (start, end) in enumerate(edges)]
    tagged = to_tags(text, spans)
    back = {span.label: text[span.start : span.end] for span in to_spans(text, tagged.tags)}
    causes = {problem.span: problem.cause for problem in tagged.problems}
    for span in spans:
        wanted = text[span.start : span.end].strip("".join(SPACES))
        if span not in causes:
            assert back[span.label] == wanted
        elif causes[span] == CUT:
            assert wanted in back[span.label] != wanted
        else:
            assert span.label not in back


@given(st.text(st.characters(exclude_categories=()), max_size=30))
def test_the_words_of_any_text_hold_all_that_is_visible(text):
    edges = [0, *itertools.chain(*word_offsets(text)), len(text)]
    assert edges == sorted(edges)
    between = "".join(text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
    assert regex.fullmatch(r"[\s\x1c-\x1f\p{Cf}\p{Variation_Selector}]*", between)


def test_each_problem_names_its_span():
    spans = [(0, 8, "LOC"), (4, 8, "CITY"), (9, 12, "JOB"), (8, 9, "X"), (15, 99, "Y")]
    tagged = to_tags("New York bakers unite", spans)
    assert tagged.tags == ["B-LOC", "I-LOC", "B-JOB", "O"]
    causes = {span.label: cause for cause, span in tagged.problems}
    assert causes == {"CITY": OVERLAP, "JOB": CUT, "X": WORDLESS, "Y": OUTSIDE}
