"""From texts to token ids: tokenizers, vocabularies, word vectors and the rows that a model reads."""
