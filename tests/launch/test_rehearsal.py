"""What `launch tpu` refuses before it creates anything."""

import json

import pytest

from tests.runs.helpers import config_file
from tests.tiny import tiny_config

BROKEN = """
from mtl_jax.kinds import Kind, register_kind

class Broken(Kind):
    def losses(self, outputs, batch):
        return outputs @ outputs[:1]

register_kind("broken", Broken)
"""


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("--set train.optimizer=custom", "exists only in Python"),
        ("--set train.optimizer=lino", "Did you mean 'lion'"),
        ("--set model.pretrained=./decoder", "'gpt2', which is not supported"),
        ("--accelerator=v5litepod-256", "leaves 240 of the 256 chips idle"),
        ("--set model.lstm_kernel=cudnn", "needs an NVIDIA GPU"),
        ("--set tasks.books.kind=regression", "is a classification task. Remove tasks.books.kind"),
        ("--seeds 2", "go with --study"),
        ("--study --seeds 1 --accelerator=v4-32", "2 runs, too few for 4 shards"),
    ],
)
def test_a_mistake_costs_no_vm(cloud, tmp_path, words, said):
    (tmp_path / "decoder").mkdir()
    (tmp_path / "decoder/config.json").write_text(json.dumps({"model_type": "gpt2"}))
    (tmp_path / "decoder/model.safetensors").touch()
    result = cloud.launch(*words.split(), config=config_file(tiny_config(), tmp_path))
    assert (result.status, cloud.calls()) == (2, [])
    assert said in result.err


def test_a_step_that_cannot_be_traced_costs_no_vm(cloud, tmp_path):
    (tmp_path / "broken.py").write_text(BROKEN)
    (tmp_path / "a.csv").write_text("text,label\n" + "".join(f"word {at},{at % 2}\n" for at in range(40)))
    entry = {"tasks__a__path": str(tmp_path / "a.csv"), "tasks__a__kind": "broken"}
    config = tiny_config(modules=["broken.py"], tasks=["books"], **entry)
    with pytest.raises(TypeError, match="dot_general"):
        cloud.launch(config=config_file(config, tmp_path))
    assert cloud.calls() == []


def test_a_batch_for_each_chip_passes_and_the_profile_is_asked_for(cloud, tmp_path):
    words = ["--accelerator=v5litepod-8", "--set", "train.batch_size_per_device=2", "--profile", "--detach"]
    result = cloud.launch(*words, config=config_file(tiny_config(train__batch_size=4), tmp_path))
    assert result.status == 0
    assert "Tracing a step of hard" in result.err
    assert cloud.arguments()[-1] == "--profile"
