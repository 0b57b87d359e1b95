"""Reproduces Transformers' tokenizer classes from their files, and refuses those that we cannot."""

from typing import Any

import tokenizers

from mtl_jax.errors import UserError

# These are BERT's word pieces, which vocab.txt and three settings describe in full.
_WORD_PIECES = (
    "Bert",
    "ConvBert",
    "DistilBert",
    "DPRContextEncoder",
    "DPRQuestionEncoder",
    "DPRReader",
    "Electra",
    "LayoutLM",
    "Lxmert",
    "MobileBert",
    "SqueezeBert",
)
# These cut texts with Python code of their own, which no tokenizer.json describes.
_IN_PYTHON = (
    "Bartpho",
    "BertJapanese",
    "Bertweet",
    "BioGpt",
    "ByT5",
    "Canine",
    "Cpm",
    "CpmAnt",
    "CTRL",
    "Esm",
    "Flaubert",
    "FSMT",
    "GPTNeoXJapanese",
    "Phobert",
    "ProphetNet",
    "RoCBert",
    "RoFormer",
    "Tapas",
    "XLM",
)
# Where no class is named, Transformers goes by the model_type. The types left out are taken for BERT's.
_BY_MODEL_TYPE = {
    "camembert": "CamembertTokenizer",
    "esm": "EsmTokenizer",
    "mpnet": "MPNetTokenizer",
    "roberta": "RobertaTokenizer",
    "roc_bert": "RoCBertTokenizer",
    "roformer": "RoFormerTokenizer",
    "xlm-roberta": "XLMRobertaTokenizer",
}
_ANOTHER_MODEL = (
    "Choose a model whose tokenizer.json is its whole tokenizer, such as "
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2 or FacebookAI/xlm-roberta-base, which "
    "read many languages."
)


def check_class(source: str, settings: dict[str, Any], config: dict[str, Any], has_json: bool) -> None:
    """Refuses a tokenizer whose tokens we would get wrong.

    `settings` is tokenizer_config.json, which overrules `config`. `has_json` says if there is tokenizer.json.
    """
    name, family = _class_and_family(settings, config)
    if family in _IN_PYTHON or _brings_code(settings) or _brings_code(config):
        raise UserError(
            f"{source} has a tokenizer of the class {name}, which cuts texts with Python code that mtl-jax "
            f"cannot reproduce, so the model would get the wrong tokens. {_ANOTHER_MODEL}"
        )
    if not has_json and family not in _WORD_PIECES:
        raise UserError(
            f"{source} has a tokenizer of the class {name} and no tokenizer.json, and vocab.txt alone "
            "describes only BERT's. Write the file with Transformers: "
            "`AutoTokenizer.from_pretrained(...).save_pretrained(FOLDER)`, beside the model's other files, "
            "and name that folder. If no such file appears, choose another model."
        )


def apply_settings(
    tokenizer: tokenizers.Tokenizer,
    settings: dict[str, Any],
    config: dict[str, Any],
    added: dict[int, dict[str, Any]],
) -> tokenizers.Tokenizer:
    """Returns the tokenizer with the casing of tokenizer_config.json and the `added` tokens, by their ids."""
    _, family = _class_and_family(settings, config)
    # These classes build their normaliser from the settings, whatever tokenizer.json says.
    if family in (*_WORD_PIECES, "MPNet") and isinstance(tokenizer.model, tokenizers.models.WordPiece):
        tokenizer.normalizer = tokenizers.normalizers.BertNormalizer(
            handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
            strip_accents=settings.get("strip_accents"),
            lowercase=bool(settings.get("do_lower_case", True)),
        )
        # Reading it again normalises the tokens that it has added already.
        tokenizer = tokenizers.Tokenizer.from_str(tokenizer.to_str())
    present = {token.content for token in tokenizer.get_added_tokens_decoder().values()}
    rows = config.get("vocab_size", float("inf"))  # A token beyond the model's table has no vector.
    tokenizer.add_tokens(
        [
            tokenizers.AddedToken(**{key: value for key, value in token.items() if key != "__type"})
            for index, token in sorted(added.items())
            if token["content"] not in present and index < rows
        ]
    )
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def special_tokens(settings: dict[str, Any]) -> set[str]:
    """Returns the tokens that keys such as `cls_token` and `additional_special_tokens` name."""
    tokens = [value for key, value in settings.items() if key.endswith("_token")]
    for key in ("additional_special_tokens", "extra_special_tokens"):
        tokens += settings.get(key) or []
    return {token["content"] if isinstance(token, dict) else token for token in tokens}


def _class_and_family(settings: dict[str, Any], config: dict[str, Any]) -> tuple[str, str]:
    """Returns the name of the tokenizer's class, such as BertTokenizerFast, and its stem, such as Bert."""
    named = settings.get("tokenizer_class") or config.get("tokenizer_class")
    name = str(named or _BY_MODEL_TYPE.get(str(config.get("model_type")), "BertTokenizer"))
    return name, name.removesuffix("Fast").removesuffix("Legacy").removesuffix("Tokenizer")


def _brings_code(settings: dict[str, Any]) -> bool:
    """Returns whether `auto_map` names a tokenizer in the model's repository, as a list always does."""
    classes = settings.get("auto_map") or {}
    return isinstance(classes, list) or "AutoTokenizer" in classes
