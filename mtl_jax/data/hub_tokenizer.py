"""Which of Transformers' tokenizer classes we can reproduce, and from which file."""

from typing import Any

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
    named = settings.get("tokenizer_class") or config.get("tokenizer_class")
    name = str(named or _BY_MODEL_TYPE.get(str(config.get("model_type")), "BertTokenizer"))
    family = name.removesuffix("Fast").removesuffix("Legacy").removesuffix("Tokenizer")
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


def _brings_code(settings: dict[str, Any]) -> bool:
    """An `auto_map` names code in the model's repository. Its old form, a list, is always a tokenizer's."""
    classes = settings.get("auto_map") or {}
    return isinstance(classes, list) or "AutoTokenizer" in classes
