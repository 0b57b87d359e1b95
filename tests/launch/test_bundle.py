"""What reaches the workers."""

import json
import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

from mtl_jax.config import Config, load_config, override
from mtl_jax.errors import UserError
from mtl_jax.launch import requirements
from mtl_jax.launch.inputs import Inputs

ODD = 'it\'s  "a" $(touch ran) `touch ran`; é*'
ROWS = "text,label\n" + "".join(f"review number {row},{'pos' if row % 2 else 'neg'}\n" for row in range(40))


def write(*names, text=""):
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def test_names_paths_and_values_arrive_as_text(cloud):
    write(f"{ODD}.csv", text=ROWS)
    words = [
        f"--task={ODD}={ODD}.csv",
        "--set=seed=7",
        f"--workdir=gs://bucket/{ODD}",
        f"--env=NOTE={ODD}\n!",
    ]
    assert cloud.launch(*words, "--pip=einops>=0.8", "--detach", config=None).status == 0
    assert cloud.arguments()[-1] == f"--workdir=gs://bucket/{ODD}"
    assert cloud.file("note").read_text() == f"{ODD}\n!"
    assert not list(cloud.path.parent.rglob("ran"))
    assert "NOTE" not in json.dumps(cloud.calls())
    job = cloud.file(".mtl_jax/job")
    config = load_config(job / "config.py")
    assert config.seed == 7
    assert (job / config.tasks[ODD].path).read_text() == ROWS
    assert (job / "requirements.txt").read_text().endswith("jax[tpu]\neinops>=0.8\n")


def test_the_code_that_is_sent_can_launch_in_its_turn(cloud):
    """It is laid out as a wheel installs it, so this is a launch from a wheel."""
    cloud.launch("--detach")
    code = cloud.file(".mtl_jax/job/code")
    script = (
        "import json; from mtl_jax.launch import bundle, requirements;"
        "files = {name: str(path) for name, path in bundle._package_files().items()};"
        "print(json.dumps([files, requirements.worker_requirements()]))"
    )
    sent = {f"code/{path.relative_to(code)}": str(path) for path in code.rglob("*") if path.is_file()}
    output = subprocess.check_output(
        [sys.executable, "-c", script], env={**os.environ, "PYTHONPATH": str(code)}
    )
    files, (python, lines) = json.loads(output)
    assert files == sent
    assert {"code/mtl_jax/configs/quickstart.py", "code/mtl_jax/launch/worker.sh"} < set(files)
    assert python == "{}.{}".format(*sys.version_info)
    assert {f"jax=={metadata.version('jax')}", f"etils[epath]=={metadata.version('etils')}"} < set(lines)
    assert not [line for line in lines if "pytest" in line or "cuda" in line]


def test_a_checkout_sends_its_pins(monkeypatch, tmp_path):
    write("requirements.txt", text="jax==0.10.2\n")
    monkeypatch.setattr(requirements, "shipped_folder", lambda name: tmp_path / name)
    assert requirements.worker_requirements() == ("3.11", ["jax==0.10.2", "jax[tpu]"])


def test_only_the_files_that_the_config_needs_are_sent(monkeypatch, tmp_path):
    write("a/data.csv", "b/data.csv", "splits/train.csv", "splits/dev.csv", "splits/.env", "extra.py")
    write("bert/config.json", "bert/model.safetensors", "bert/pytorch_model.bin", "lib/my_parts/gate.py")
    monkeypatch.syspath_prepend(tmp_path / "lib")
    paths = {"a": "a/data.csv", "b.v2": "b/data.csv", "again": str(tmp_path / "a/data.csv"), "c": "splits"}
    tasks = {name: {"path": path} for name, path in paths.items()}
    inputs = Inputs(Config(tasks=tasks, modules=("extra.py", "my_parts.gate"), model={"vectors": "hub:bert"}))
    sent = {name: str(path.resolve().relative_to(tmp_path)) for name, path in inputs.files.items()}
    config = inputs.config
    assert sent == {
        config.tasks["again"].path: "a/data.csv",
        config.tasks["b.v2"].path: "b/data.csv",
        f"{config.tasks['c'].path}/train.csv": "splits/train.csv",
        f"{config.tasks['c'].path}/dev.csv": "splits/dev.csv",
        config.modules[0]: "extra.py",
        "code/my_parts/gate.py": "lib/my_parts/gate.py",
        f"{config.model.vectors[4:]}/config.json": "bert/config.json",
        f"{config.model.vectors[4:]}/model.safetensors": "bert/model.safetensors",
    }
    assert config.tasks["a"] == config.tasks["again"]


def test_what_lies_beside_a_module_or_a_model_stays_at_home(monkeypatch, tmp_path):
    code = ["kit/__init__.py", "kit/gate.py", "kit/more/helper.py"]
    model = ["config.json", "added_tokens.json", "model.safetensors", "modules.json", "1_Pooling/config.json"]
    write(*code, "kit/.env", "kit/keys.json", "kit/rows.csv", "kit/.venv/site.py", "kit/old-copy/gate.py")
    write(*(f"bert/{name}" for name in [*model, "credentials.json", "train.txt", "optimizer.safetensors"]))
    monkeypatch.syspath_prepend(tmp_path)
    inputs = Inputs(Config(modules=("kit.gate",), model={"pretrained": "bert"}))
    assert set(inputs.files) == {*(f"code/{name}" for name in code), *(f"files/0/{name}" for name in model)}


def test_of_a_tfds_folder_only_the_version_that_is_read_is_sent():
    for version in ("glue/cola/1.0.0", "glue/cola/2.0.0", "glue/rte/2.0.0", "patients/1.0.0"):
        write(f"tfds/{version}/dataset_info.json", text=json.dumps({"name": version.partition("/")[0]}))
        write(f"tfds/{version}/train.tfrecord-00000-of-00001")
    inputs = Inputs(Config(tasks={"a": {"dataset": "tfds:glue/cola", "path": "tfds"}}))
    names = ("dataset_info.json", "train.tfrecord-00000-of-00001")
    place = inputs.config.tasks["a"].path
    assert inputs.files == {f"{place}/{name}": Path("tfds/glue/cola/2.0.0", name) for name in names}


@pytest.mark.parametrize("installs", [True, False])
def test_no_secret_stays_on_the_vm_and_a_repeated_install_ends_as_the_first(cloud, installs):
    if not installs:
        (cloud.path / "broken-installer").touch()
    assert (cloud.launch("--env=NOTE=hunter2", "--detach").status == 0) == installs
    if installs:
        cloud.end()
        assert cloud.file("note").read_text() == "hunter2"
        cloud.file("note").unlink()
    files = [path for path in cloud.file("").rglob("*") if path.is_file()]
    assert not [path for path in files if path.suffix == ".gz" or b"hunter2" in path.read_bytes()]
    install = next(words for words in cloud.calls("ssh") if "worker.sh install" in " ".join(words))
    assert (subprocess.run(["gcloud", *install], capture_output=True).returncode == 0) == installs


def test_all_files_of_a_layout_are_sent():
    names = ["train/seq.in", "train/seq.out", "test/good/1.txt", "test/bad/2.txt"]
    write(*(f"set/{name}" for name in names), "set/train/notes.md", "text.txt", "labels.txt")
    inputs = Inputs(
        Config(tasks={"a": {"path": "set"}, "b": {"path": "text.txt"}}, model={"vectors": "none"})
    )
    assert set(inputs.files) == {
        *(f"files/0/{name}" for name in names),
        "files/1/text.txt",
        "files/1/labels.txt",
    }


def test_the_users_copy_of_public_data_is_sent_if_it_is_used(monkeypatch, tmp_path):
    used = ["glue_data/RTE/train.tsv.gz", "glove/glove.6B.zip"]
    write(*(f"data/{name}" for name in [*used, "glue_data/CoLA/train.tsv", "conll2000/train.txt"]))
    monkeypatch.setenv("MTL_JAX_DATA", str(tmp_path / "data"))
    config = Config(tasks={"rte": {"dataset": "glue/rte"}}, model={"vectors": "glove.6B.50d"})
    assert Inputs(config).files == {f"public/{name}": tmp_path / "data" / name for name in used}
    assert Inputs(config).config == config
    assert "public/conll2000/train.txt" in Inputs(override(config, {"method": "A"})).files


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tasks.a.dataset": "conll2003"}, "cannot download"),
        ({"tasks.a.dataset": "tfds:snli"}, "Set tasks.a.path"),
        ({"model.vectors": "vectors.txt"}, "no file vectors.txt"),
        ({"model.pretrained": "./bert"}, "no folder ./bert"),
        ({"modules": "not_a_module_here"}, "Cannot import"),
    ],
)
def test_what_the_workers_could_not_find_is_refused(changes, message):
    with pytest.raises(UserError, match=message):
        Inputs(override(Config(), changes))
