import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer as Backend
from tokenizers import models, pre_tokenizers, processors, trainers

from mtl_jax.data.batches import join_tasks, split_rows, task_batch
from mtl_jax.data.examples import Examples
from mtl_jax.data.tokens.marks import CAPITALISED, UPPER_CASE
from mtl_jax.data.tokens.preprocessor import Preprocessor
from mtl_jax.data.tokens.tokenizer import Tokenizer
from mtl_jax.data.tokens.words import split_words
from mtl_jax.errors import UserError
from mtl_jax.tasks import Task

LETTERS = "abcdefghij"
WORDS = Tokenizer.from_words(LETTERS, lowercase=True)
TEXTS = Task("texts", "classification", labels=("x", "y"))
TAGS = Task("tags", "tagging", labels=("x", "y"))


def word_pieces():
    """As BERT's: every letter is a piece."""
    tokens = ["[UNK]", "[CLS]", "[SEP]", *LETTERS, *(f"##{letter}" for letter in LETTERS)]
    backend = Backend(models.WordPiece({token: n for n, token in enumerate(tokens)}, unk_token="[UNK]"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    backend.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    return Tokenizer(backend)


def shown(preprocessor, rows):
    sentences = np.split(rows.tokens, rows.offsets.ravel()[1:])
    return [" ".join(map(preprocessor.tokenizer.backend.id_to_token, ids)) for ids in sentences]


def test_long_texts_keep_head_and_tail_and_are_counted():
    preprocessor = Preprocessor(WORDS, 5, joined=False)
    rows = preprocessor.encode(TEXTS, Examples(["a b c d e f g h", "A zebra", ""]))
    assert shown(preprocessor, rows) == ["a b c g h", "a [UNK]", ""]
    assert rows.too_long == 1


def test_long_texts_are_split_into_equal_windows_and_a_short_partner_is_repeated():
    preprocessor = Preprocessor(word_pieces(), 100, joined=True, limit=7, long_texts="windows")
    rows = preprocessor.encode(TEXTS, Examples(["a b c d e f g", "a", ""]))
    assert shown(preprocessor, rows)[:3] == ["[CLS] a b c [SEP]", "[CLS] d e f g [SEP]", "[CLS] a [SEP]"]
    assert (len(rows), rows.too_long, rows.window_counts.tolist()) == (3, 1, [2, 1, 1])
    rows = preprocessor.encode(TEXTS, Examples(["a"], seconds=["b c d e f"]))
    assert shown(preprocessor, rows) == ["[CLS] a [SEP] b c [SEP]", "[CLS] a [SEP] d e f [SEP]"]
    assert rows.marks[:6].tolist() == preprocessor.tokenizer.backend.encode("a", "b c").type_ids


@given(st.integers(0, 60), st.integers(0, 60), st.booleans())
def test_windows_hold_every_token_of_a_pair_within_the_limit(first, second, joined):
    words = [f"w{number}" for number in range(first + second)]
    preprocessor = Preprocessor(Tokenizer.from_words(words, True), 7, joined, limit=10, long_texts="windows")
    rows = preprocessor.encode(TEXTS, Examples([" ".join(words[:first])], seconds=[" ".join(words[first:])]))
    assert set(" ".join(shown(preprocessor, rows)).split()) - {"[SEP]"} == set(words)
    assert rows.lengths.max() <= rows.window_length <= 10
    batch = task_batch(TEXTS, 0, rows, np.array([0, -1]), 2, max(1, rows.longest[0]))
    assert sorted(batch.tokens[batch.mask]) == sorted(rows.tokens)


@pytest.mark.parametrize("prompt", ["query: ", "query:", "Instruct: sort\nQuery:  "])
def test_a_prompt_and_a_text_have_the_tokens_of_the_two_as_one_string(prompt):
    """That string is what sentence-transformers encodes. Under byte-level BPE a space joins the next word."""
    texts = ["good book", "(good) book", " book"]
    backend = Backend(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = trainers.BpeTrainer(special_tokens=["<s>", "</s>"], show_progress=False)
    backend.train_from_iterator([*texts, "a", *(prompt + text for text in texts)], trainer)
    backend.post_processor = processors.RobertaProcessing(("</s>", 1), ("<s>", 0))
    rows = Preprocessor(Tokenizer(backend), 50, False, 60, prompt).encode(TEXTS, Examples(texts))
    assert rows.tokens.tolist() == [token for text in texts for token in backend.encode(prompt + text).ids]


def test_a_pair_is_two_sentences_or_one_with_a_separator():
    pair = Examples(["a b"], seconds=["c d e f g"])
    apart, joined = Preprocessor(WORDS, 4, joined=False), Preprocessor(WORDS, 4, joined=True)
    assert shown(apart, apart.encode(TEXTS, pair)) == ["a b", "c d f g"]
    rows = joined.encode(TEXTS, pair)
    assert shown(joined, rows) == ["a b [SEP] c d f g"]
    assert rows.marks.tolist() == [0, 0, 0, 1, 1, 1, 1]


def test_a_pair_fits_a_pretrained_encoder_and_the_longer_text_gives_way():
    preprocessor = Preprocessor(word_pieces(), 100, joined=True, limit=9)
    rows = preprocessor.encode(TEXTS, Examples(["a b", "a b c d e"], seconds=["c d e f g h"] * 2))
    assert shown(preprocessor, rows) == ["[CLS] a b [SEP] c d g h [SEP]", "[CLS] a b e [SEP] c d h [SEP]"]
    assert rows.marks[:9].tolist() == preprocessor.tokenizer.backend.encode("a b", "c d g h").type_ids


@given(st.lists(st.lists(st.text(LETTERS + "\u200b", max_size=9), max_size=12), min_size=1, max_size=4))
def test_tagging_never_drops_a_word(sentences):
    tags = [["xy"[len(word) % 2] for word in sentence] for sentence in sentences]
    rows = Preprocessor(word_pieces(), 100, joined=True, limit=8).encode(TAGS, Examples(sentences, tags))
    assert rows.longest.max() <= 8
    assert rows.targets["labels"][rows.starts].tolist() == [
        len(word) % 2 for words in sentences for word in words
    ]
    assert set(rows.tokens[rows.offsets[:, 0]]) == {1}
    assert not set(rows.tokens[rows.starts]) & {1, 2, *range(13, 23)}


def test_heads_point_at_first_pieces_and_case_is_marked():
    task = Task("parse", "parsing", labels=("x",))
    sentence = Examples([["abc", "De", "FG"]], [["x"] * 3], heads=[[3, 0, 2]])
    rows = Preprocessor(word_pieces(), 4, joined=False).encode(task, sentence)
    assert np.flatnonzero(rows.starts).tolist() == [0, 3, 4]
    assert rows.targets["heads"][rows.starts].tolist() == [5, 0, 4]
    assert rows.marks[rows.starts].tolist() == [0, CAPITALISED, UPPER_CASE]
    with pytest.raises(UserError, match="Split it into sentences"):
        Preprocessor(WORDS, 4, joined=False).encode(task, Examples([["a"] * 2000]))


@given(st.text(st.characters(), max_size=30) | st.just("half \ud83d emoji [SEP]"))
def test_any_text_encodes_and_never_to_the_separator(text):
    assert 1 not in Preprocessor(WORDS, 8, joined=False).encode(TEXTS, Examples([text])).tokens


def test_raw_text_is_split_as_treebanks_are():
    assert split_words("I don’t owe Al's $1,200.") == ["I", "do", "n’t", "owe", "Al", "'s", "$", "1,200", "."]


def test_batch_weights_sum_to_one_over_devices_and_take_class_weights():
    task = Task("texts", "classification", labels=("x", "y"), class_weights=(1.0, 4.0))
    rows = Preprocessor(WORDS, 8, joined=False).encode(task, Examples(["a", "b c", "d e f"], ["x", "x", "y"]))
    batch = split_rows(join_tasks([task_batch(task, 0, rows, np.array([2, 0, 1]), 4, 5)]), (2,))
    assert batch.mask.sum((1, 3)).tolist() == [[3, 2], [1, 0]]
    np.testing.assert_allclose(batch.example_weights[:, 0] * 3, [[1, 1], [1, 0]])
    np.testing.assert_allclose(batch.label_weights[:, 0] * 3, [[4, 1], [1, 0]])
