import dataclasses
import json
import runpy
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy

import mtl_jax
from mtl_jax.data.batches import Batch, join_tasks
from mtl_jax.data.tokens.marks import shape_mark
from mtl_jax.data.tokens.tokenizer import Tokenizer
from mtl_jax.errors import UserError
from mtl_jax.experiment.resolve import with_defaults
from mtl_jax.layers.transformer import EncoderShape
from mtl_jax.models import hard_sharing
from mtl_jax.runs import export as export_module
from mtl_jax.runs.export import export, task_function
from mtl_jax.runs.spec import ModelSpec
from mtl_jax.runs.weights import flat_weights
from tests.harness import corpus_of
from tests.runs.helpers import every_kind, trained
from tests.tiny import tiny_config

INPUTS = {
    "agreement": [("a gripping read", "the plot is dull"), ("dull", "not a good book at all")],
    "stars": ["a gripping read", "the plot is not very dull", "dull"],
    "brands": [["the", "Acme", "kettle", "is", "dull"], ["good"]],
}

# A program that follows the first release's docs, and so knows nothing of windows. Its tagger has taken
# the changelog's upgrade steps: it gets its words' marks, and passes `starts`.
STRANGER = """
import json, pathlib, sys
import jax, numpy as np, safetensors.numpy, tokenizers

folder, inputs = pathlib.Path(sys.argv[1]), json.loads(sys.argv[2])
manifest = json.loads((folder / "functions.json").read_text())
tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
ids = lambda text: tokenizer.encode(text, add_special_tokens=False).ids
answers = {}
for name, task in manifest["tasks"].items():
    function = jax.export.deserialize(bytearray((folder / task["function"]).read_bytes()))
    assert function.platforms == ("cpu", "cuda", "tpu")
    rows = []
    for item in inputs[name]:
        if task["pair"]:
            first, second = ids(item[0]) + manifest["middle"], ids(item[1])
            rows.append((first + second, [0] * len(first) + [1] * len(second)))
        elif task["kind"] == "tagging":
            rows.append(([ids(word)[0] for word in item], [inputs["marks"][word] for word in item]))
        else:
            rows.append((ids(item), [0] * len(ids(item))))
    # One length within the tables of alpha and beta, and one beyond them.
    tokens, marks, mask = np.zeros((3, len(rows), 1, 70 if name == "stars" else 11), np.int32)
    for at, (own, own_marks) in enumerate(rows):
        tokens[at, 0, : len(own)], marks[at, 0, : len(own)], mask[at, 0, : len(own)] = own, own_marks, 1
    weights = safetensors.numpy.load_file(folder / task["weights"])
    arrays = {"tokens": tokens, "marks": marks, "mask": mask > 0, "starts": mask[:, 0] > 0}
    outputs = function.call(weights, {key: arrays[key] for key in task["inputs"]})
    answers[name] = {key: value.tolist() for key, value in outputs.items()}
assert not {"mtl_jax", "flax"} & set(sys.modules)
print(json.dumps(answers))
"""


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    export(trained(every_kind()), folder)
    return folder


def test_an_export_predicts_what_its_run_does(exported):
    ours, theirs = mtl_jax.load(exported), mtl_jax.load(trained(every_kind()))
    for task, inputs in INPUTS.items():
        assert ours.predict(task, inputs) == theirs.predict(task, inputs)


def test_it_holds_tables_and_nothing_of_training(exported):
    functions = {f"task_{number}.jaxexport" for number in range(3)}
    described = {"config.json", "model.json", "tokenizer.json", "functions.json"}
    assert {path.name for path in exported.iterdir()} - {".lock"} == {
        *described,
        *functions,
        "weights_0.safetensors",
        "seen.npz",
    }
    names = [name.split("/") for name in safetensors.numpy.load_file(exported / "weights_0.safetensors")]
    assert {name[1] for name in names} == {
        "alpha",
        "beta",
        "embedding",
        "encoder",
        "in_both",
        "marks",
        "shapes",
        "tasks",
    }
    assert {name[3] for name in names if name[1] == "tasks"} == {"head"}
    assert json.loads((exported / "functions.json").read_text())["jax_version"] == jax.__version__
    stars = json.loads((exported / "functions.json").read_text())["tasks"]["stars"]
    assert stars["inputs"]["tokens"] == {"dtype": "int32", "shape": ["rows", "windows", "length"]}
    assert stars["outputs"] == {"score": {"dtype": "float32", "shape": ["rows"]}}


def test_its_stablehlo_runs_without_mtl_jax(exported):
    given = INPUTS | {"marks": {word: shape_mark(word) for words in INPUTS["brands"] for word in words}}
    done = subprocess.run([sys.executable, "-c", STRANGER, exported, json.dumps(given)], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    answers, model = json.loads(done.stdout), mtl_jax.load(trained(every_kind()))
    wanted = {task: model.predict(task, inputs) for task, inputs in INPUTS.items()}
    probabilities = [list(row["probabilities"].values()) for row in wanted["agreement"]]
    np.testing.assert_allclose(answers["agreement"]["probabilities"], probabilities, atol=1e-5)
    np.testing.assert_allclose(
        answers["stars"]["score"], [row["score"] for row in wanted["stars"]], atol=1e-5
    )
    for tags, row in zip(answers["brands"]["tags"], wanted["brands"], strict=True):
        assert [model.tasks["brands"].labels[tag] for tag in tags[: len(row["words"])]] == row["tags"]


def assert_recipe_gives_the_models_answers(folder, model, task, inputs):
    names = runpy.run_path(str(Path(__file__).parents[2] / "examples/call_export.py"))
    for item, wanted in zip(inputs, model.predict(task, inputs), strict=True):
        labels, outputs = names["answer"](folder, task, *([item] if isinstance(item, str) else item))
        if labels:
            assert outputs["probabilities"][0] == pytest.approx(
                list(wanted["probabilities"].values()), abs=1e-5
            )
        else:
            assert outputs["score"][0] == pytest.approx(wanted["score"], abs=1e-5)


LONG = "The plot is dull, but Acme's kettle isn't [SEP] bad. " * 5 + "A GRIPPING read, very good. " * 6


def test_the_documented_recipe_gives_the_runs_answers_on_long_texts_and_pairs(exported):
    model = mtl_jax.load(trained(every_kind()))
    assert_recipe_gives_the_models_answers(exported, model, "stars", [LONG])
    assert_recipe_gives_the_models_answers(exported, model, "agreement", [("a dull read", LONG)])


def test_the_documented_recipe_reads_a_text_as_words_beside_a_tagger(tmp_path):
    rows = [(f"{name}'s book {n} is fine", name == "Acme") for n in range(20) for name in ("Acme", "the")]
    words = [text.replace("'", " '").split() for text, _ in rows]
    tags = [["B" if word == "Acme" else "O" for word in sentence] for sentence in words]
    tasks = {
        "branded": mtl_jax.TaskConfig(
            train={"text": [" ".join(w) for w in words], "label": [str(b) for _, b in rows]}
        ),
        "slots": mtl_jax.TaskConfig(train={"tokens": words, "tags": tags}),
    }
    config = tiny_config(train__max_steps=2, model__causal=True).model_copy(update={"tasks": tasks})
    mtl_jax.train(config, tmp_path / "run", devices=1)
    assert export(tmp_path / "run", tmp_path / "out")["tasks"]["branded"]["as_words"]
    model = mtl_jax.load(tmp_path / "run")
    assert_recipe_gives_the_models_answers(tmp_path / "out", model, "branded", ["Acme's BOOK isn't fine"])


@pytest.mark.parametrize("long_texts", ["windows", "cut"])
def test_the_documented_recipe_gives_a_frozen_runs_answers_with_its_prompt(long_texts, tiny_bert, tmp_path):
    tasks = {"agreement": mtl_jax.TaskConfig(dataset="synthetic/agreement", max_rows=40)}
    changes = {
        "model.pretrained": str(tiny_bert),
        "options.frozen.prompt": "the plot ",
        "data.long_texts": long_texts,
    }
    config = mtl_jax.config.override(mtl_jax.Config(method="frozen", tasks=tasks), changes)
    mtl_jax.train(config, tmp_path / "run", devices=1)
    export(tmp_path / "run", tmp_path / "out")
    model = mtl_jax.load(tmp_path / "run")
    assert_recipe_gives_the_models_answers(tmp_path / "out", model, "agreement", [(LONG, "a dull read")])


def test_a_second_export_to_a_folder_is_refused_while_the_first_is_under_way(tmp_path, monkeypatch):
    run, out, write_weights = tmp_path / "run", tmp_path / "out", export_module.write_weights
    mtl_jax.train(
        mtl_jax.Config(method="tfidf", tasks={"books": mtl_jax.TaskConfig(dataset="synthetic/books")}), run
    )

    def write_and_export_again(*arguments):
        monkeypatch.undo()
        write_weights(*arguments)
        with pytest.raises(UserError, match="Another process"):
            export(run, out)

    monkeypatch.setattr(export_module, "write_weights", write_and_export_again)
    export(run, out)
    assert mtl_jax.load(out).predict("books", ["dull"])[0]["label"] in mtl_jax.load(run).tasks["books"].labels


def untrained(config, pretrained=None):
    """Random parameters, drawn without compiling."""
    config = with_defaults(config)
    tokenizer = Tokenizer.from_words(["a", "b"], lowercase=True)
    spec = ModelSpec(config, corpus_of(config).tasks, tokenizer, 6)
    spec = dataclasses.replace(spec, pretrained=pretrained and {"model_type": "bert", **vars(pretrained)})
    model, random = spec.stages[0].model, np.random.default_rng(0)
    tokens = np.zeros((1, 1), int)
    shapes = jax.eval_shape(lambda: model.for_inference(model.init(jax.random.key(0), tokens, tokens)))
    return spec, jax.tree.map(lambda leaf: random.normal(0, 0.5, leaf.shape).astype(leaf.dtype), shapes)


def assert_function_is_the_network(spec, params, name):
    task, member = spec.tasks[name], spec.stages[0]
    function = jax.export.deserialize(task_function(spec, task, params).serialize())
    shape = (3, 2 if task.pair and not spec.preprocessor.joined else 1, 7)
    inputs = {
        "tokens": np.random.default_rng(1).integers(4, size=shape, dtype=np.int32),
        "marks": np.zeros(shape, np.int32),
        "mask": np.broadcast_to(np.arange(7) < np.array([7, 2, 5])[:, None, None], shape),
    }
    if task.kind == "parsing":
        inputs["starts"] = inputs["mask"][:, 0]
    fields = {key: own[:, 0] if own.shape[1] == 1 else own for key, own in inputs.items()}
    batch = join_tasks([Batch(np.array(member.layout.indices[name]), example_weights=np.ones(3), **fields)])

    def stacked(variables):
        stack, group = member.stack, member.layout.group_of[name]
        own = stack.select_tasks(stack.stack(variables["params"], member.layout.names), group, batch.task)
        return stack.map_tasks(
            lambda apply, one: apply("predict", one), own, variables.get("tables", {}), group, batch
        )

    wanted = jax.jit(stacked)(params)
    for key, values in function.call(flat_weights(params), inputs).items():
        np.testing.assert_allclose(values, np.asarray(wanted[key])[0], atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("task", ["agreement", "parse"])
def test_towers_with_every_mechanism_export_at_any_size(task):
    spec, params = untrained(tiny_config("ABCDE", ("books", "agreement"), adversarial__form="reversal"))
    assert not any("adversarial" in name or "discriminator" in name for name in flat_weights(params))
    assert_function_is_the_network(spec, params, task)


def test_attention_blocks_export_at_any_size():
    config = tiny_config("htan-spd", model__block="attention", model__causal=True, model__dtype="bfloat16")
    assert_function_is_the_network(*untrained(config), "kitchen")


def test_a_pretrained_encoder_exports_at_any_length_that_it_takes():
    shape = EncoderShape(
        vocab_size=4, width=6, layers=1, heads=2, inner_size=8, max_positions=9, segment_types=2, epsilon=1e-6
    )
    assert_function_is_the_network(
        *untrained(tiny_config("htan", ("agreement", "books")), shape), "agreement"
    )


def test_a_users_code_that_needs_a_known_length_gets_one(monkeypatch, caplog):
    spec, params = untrained(tiny_config())
    spec = dataclasses.replace(spec, config=spec.config.model_copy(update={"modules": ("mine",)}))

    def pool_in_a_loop(states, mask):
        return jax.numpy.tile(sum(states[..., at, :] for at in range(states.shape[-2])), 2)

    monkeypatch.setattr(hard_sharing, "mean_max_pool", pool_in_a_loop)
    assert str(task_function(spec, spec.tasks["books"], params).in_avals[-1]) == "int32[rows,windows,24]"
    assert "exactly 24 tokens" in caplog.text
