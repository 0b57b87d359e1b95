import pytest
import tokenizers
from hypothesis import example, given
from hypothesis import strategies as st

from mtl_jax.data.tokens.tokenizer import _MANY_TEXTS, Tokenizer

LETTERS = "abσςe東'"
PIECES = ["[UNK]", "[SEP]", "[CLS]", "ab", *LETTERS, *(f"##{letter}" for letter in LETTERS)]
TEXTS = st.text(st.sampled_from([*LETTERS, *"AΣé  \t\n\u00a0\u0301\u200b\x00.🙂"]), max_size=12)


def word_pieces(*added):
    bert = tokenizers.BertWordPieceTokenizer({piece: number for number, piece in enumerate(PIECES)})
    bert.add_tokens(list(added))
    return Tokenizer.from_json(bert.to_str())


@pytest.mark.parametrize(("added", "by_words"), [((), True), (("a b",), False)])
@given(texts=st.lists(TEXTS, min_size=1, max_size=6))
@example(texts=[""])
@example(texts=["a b", " ", "[SEP] ab" + "a" * 100, "AΣ \u0301e"])
def test_many_texts_get_the_ids_that_the_library_gives_each(added, by_words, texts):
    tokenizer = word_pieces(*added)
    assert tokenizer._reads_word_by_word == by_words
    expected = [tokenizer.backend.encode(text, add_special_tokens=False).ids for text in texts]
    copies = -(-_MANY_TEXTS // len(texts))
    ids, lengths = tokenizer.encode(texts * copies)
    assert ids.tolist() == [token for row in expected for token in row] * copies
    assert lengths.tolist() == list(map(len, expected)) * copies


def test_half_an_emoji_is_read_among_many_texts_as_it_is_alone():
    tokenizer, text = word_pieces(), "a \ud83d b"
    assert (
        tokenizer.encode([text] * _MANY_TEXTS)[0].tolist()
        == tokenizer.encode([text])[0].tolist() * _MANY_TEXTS
    )
