"""The command line: what is refused before anything is created, and a real run from start to end."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from mtl_jax.cli import main
from mtl_jax.launch.accelerators import parse_accelerator


@pytest.mark.parametrize(
    ("text", "name", "runtime", "hosts"),
    [
        ("v4-8", "v4-8", "tpu-ubuntu2204-base", 1),
        ("v4-32", "v4-32", "tpu-ubuntu2204-base", 4),
        ("v5litepod-8", "v5litepod-8", "v2-alpha-tpuv5-lite", 1),
        ("v5e-16", "v5litepod-16", "v2-alpha-tpuv5-lite", 4),
        ("v5p-16", "v5p-16", "v2-alpha-tpuv5", 2),
        ("v6e-1", "v6e-1", "v2-alpha-tpuv6e", 1),
    ],
)
def test_the_type_decides_the_runtime_and_the_hosts(cloud, text, name, runtime, hosts):
    (cloud.path / "bin/gcloud").unlink()
    printed = cloud.launch(f"--accelerator={text}", "--dry-run").out
    assert f"--accelerator-type={name} --version={runtime} " in printed
    assert ("--distributed" in printed) == (hosts > 1)
    assert parse_accelerator(text).hosts == hosts


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--set=train.epoch=3"], "train.epochs"),
        (["--set=train.balancer=pcgard"], "pcgrad"),
        (["--task=mine=nowhere.csv"], "nowhere.csv"),
        (["--task=mine=rows.csv", "--set=tasks.mine.label=stars"], "stars"),
        (["--set=tasks.mine.dataset=glue/colla"], "glue/cola"),
        (["--accelerator=v3-8"], "v6e-8"),
        (["--accelerator=v6e-12"], "Choose a size"),
        (["--accelerator=v4-4"], "multiple of 8"),
        (["--name=My VM"], "cannot name a VM"),
        (["--zone=us-central2"], "not a zone"),
        (["--workdir=runs/first"], "gs://BUCKET/RUN"),
        (["--workdir=gs://bucket"], "gs://BUCKET/RUN"),
        (["--workdir=/tmp/run", "--delete-when-done"], "delete the results"),
        (["--env=NOT_SET_HERE"], "not set here"),
        (["--env=A B=1"], "cannot name a variable"),
        (["--create-flag=--labels=a=b"], "Leave it out"),
    ],
)
def test_a_mistake_is_found_before_gcloud_is_run(cloud, words, message):
    Path("rows.csv").write_text("text,label\na fine book,pos\na dull book,neg\n")
    result = cloud.launch(*words)
    assert result.status == 2
    assert message in result.err
    assert not cloud.calls()


def test_a_missing_gcloud_is_explained(cloud):
    (cloud.path / "bin/gcloud").unlink()
    result = cloud.launch()
    assert result.status == 2
    assert "gcloud is not on PATH" in result.err


def test_status_without_a_name_lists_the_zone(cloud, capsys):
    cloud.add_foreign_vm()
    create = "compute tpus queued-resources create next --node-id=next --zone=us-central2-b"
    cloud.serve(f"{create} --accelerator-type=v6e-8 --runtime-version=x --labels=created-by=mtl-jax".split())
    assert main(["launch", "status", "--zone=us-central2-b"]) == 0
    queued, cure, foreign = capsys.readouterr().out.splitlines()
    assert "next (v6e-8, us-central2-b) is WAITING_FOR_RESOURCES and will cost money" in queued
    assert cure == "  mtl-jax launch delete --name=next --zone=us-central2-b"
    assert "costs money" in foreign
    assert "will not delete it" in foreign


def test_help_imports_no_jax():
    command = [sys.executable, "-X", "importtime", "-m", "mtl_jax", "launch", "tpu", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--accelerator" in done.stdout
    assert "jaxlib" not in done.stderr


ON_THE_CPU = ["--env=JAX_PLATFORMS=cpu", "--env=JAX_NUM_CPU_DEVICES=1", "--env=MTL_JAX_CACHE"]
SHRUNK = """method=hard model.hidden_size=8 model.blocks=1 train.max_steps=100 train.checkpoint_every=20
tasks.stars.dataset=synthetic/books tasks.brands.dataset=synthetic/kitchen"""  # One kind of task to compile.


@pytest.mark.long
def test_the_quick_start_trains_through_a_preemption(cloud, tmp_path):
    run = tmp_path / "the run"

    def preempt_after_a_checkpoint():
        ended = cloud.file(".mtl_jax/state/status")
        cloud.wait_for(lambda: ended.exists() or any(run.glob("checkpoints/*/commit_success.txt")))
        assert not ended.exists(), cloud.file(".mtl_jax/train.log").read_text()
        cloud.preempt()

    cloud.use_real_trainer()
    result = cloud.launch(
        "--spot",
        f"--workdir={run}",
        *(f"--set={setting}" for setting in SHRUNK.split()),
        *ON_THE_CPU,
        events=[preempt_after_a_checkpoint, cloud.wait_for_exit],
    )
    assert result.status == 0, result.err
    assert len(cloud.calls("create")) == 2
    results = json.loads((run / "results.json").read_text())
    assert 0 < results["train"]["resumed_from"] < results["train"]["steps"]
    assert set(results["test"]) >= {"books", "kitchen", "stars", "brands"}
    assert cloud.command("delete").status == 0
    assert not cloud.names()


@pytest.mark.long
def test_the_users_files_train_after_they_are_gone_from_this_side(cloud, tmp_path, monkeypatch):
    rows = [(number % 2, f"review {number} was {['bad', 'good'][number % 2]}") for number in range(300)]
    files = {
        "mine/my rows.csv": "label,text\n" + "".join(f"{label},{text}\n" for label, text in rows),
        "mine/vectors.txt": "good 1 0 0 1\nbad 0 1 1 0\n",
        "mine/extra.py": "print('the module ran')\n",
    }
    # This public set is never downloaded, so the run has only the copy that is sent.
    for split in ("train", "valid", "test"):
        sentences = (f"Ann NNP I-NP I-PER\n{split}{number} VBD I-VP O\n\n" for number in range(40))
        files[f"mine/conll2003/{split}.txt"] = "".join(sentences)
    Path("mine/conll2003").mkdir(parents=True)
    for name, text in files.items():
        Path(name).write_text(text)
    monkeypatch.setenv("MTL_JAX_DATA", "mine")
    settings = """tasks.names.dataset=conll2003 model.vectors=mine/vectors.txt modules=mine/extra.py
    model.hidden_size=8 model.blocks=1 data.buckets=1 train.max_steps=5"""

    def grant():
        shutil.rmtree("mine")
        cloud.grant()

    cloud.use_real_trainer()
    result = cloud.launch(
        "--queued",
        "--task=own=mine/my rows.csv",
        f"--workdir={tmp_path / 'run'}",
        *(f"--set={setting}" for setting in settings.split()),
        *ON_THE_CPU,
        config=None,
        events=[grant, cloud.wait_for_exit],
    )
    assert result.status == 0, result.err
    assert set(json.loads(Path("run/results.json").read_text())["test"]) == {"own", "names"}
    assert "the module ran" in cloud.command("logs").out


def test_a_worker_with_several_network_interfaces_counts_once(cloud):
    cloud.add_foreign_vm(acceleratorType="v4-16", networkConfigs=[{"network": "a"}, {"network": "b"}])
    result = cloud.command("status")
    assert (result.status, result.out.count("not started")) == (0, 2)
    assert "The last is 1" in cloud.command("logs", "--worker=2").err
