import csv
import html.parser
import io
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest

from mtl_jax.config import Config, TaskConfig
from mtl_jax.errors import UserError
from mtl_jax.evaluation.outcomes import Outcome
from mtl_jax.layers.activation import adaptive_activation
from mtl_jax.report.charts import logged
from mtl_jax.report.error_sections import confusion
from mtl_jax.report.page import Number, Table
from mtl_jax.report.probes import sketch
from mtl_jax.report.sharing_sections import activation, label_covariances
from mtl_jax.report.study_sections import methods_table, study_sections
from mtl_jax.report.tables import as_csv, as_latex, as_markdown
from mtl_jax.study import compare, report, summarise
from mtl_jax.study.folder import Study
from tests.study.fabricated import Fabricator
from tests.tiny import tiny_config

SCRIPT = "<script>document.title='ran'</script>"
ODD_NAMES = [SCRIPT, "=1+1", r"\input{x}|$_%"]


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def read_csv(path):
    return list(csv.reader(io.StringIO(path.read_text())))


@pytest.fixture(scope="module")
def odd_study(tmp_path_factory):
    """Its task names, labels and texts all look like code."""
    folder = tmp_path_factory.mktemp("odd")
    rows = ({"text": f"text number {n}", "label": ["<img src=x>", "=2+2"][n % 2]} for n in range(80))
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    tasks = {name: TaskConfig(path=str(folder / "rows.jsonl")) for name in ODD_NAMES}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mtl_jax.study.executors.base.resolve_and_run", Fabricator())
        mistake = {"texts": ["<iframe>"], "gold": "<img src=x>", "predicted": "=2+2", "confidence": 0.9}
        patch.setattr("mtl_jax.study.running.report_study", lambda *arguments: {"methods": {}, "linear": {}})
        compare(Config(tasks=tasks, model=tiny_config().model), folder / "study", ["BC"], 1)
    (folder / "study/BC-seed0/mistakes.json").write_text(json.dumps({SCRIPT: [mistake]}))
    report(folder / "study")
    return folder / "study"


def test_users_text_stays_text_in_a_self_contained_page(odd_study):
    page = Page((odd_study / "report.html").read_text())
    assert not page.tags & {"script", "iframe", "link"}
    assert {link[:9] for link in page.links} == {"#section-", "data:imag"}
    for text in [*ODD_NAMES, "<img src=x>", "<iframe>", "The run's checkpoints are gone."]:
        assert text in page.text
    assert [row[0] for row in read_csv(odd_study / "tables/scores.csv")[1:]] == [
        SCRIPT,
        "'=1+1",
        ODD_NAMES[2],
    ]
    assert "<" not in (odd_study / "tables/gains.md").read_text()
    assert r"\input" not in (odd_study / "tables/gains.tex").read_text()


def test_a_method_added_later_is_listed_under_its_own_baseline(tmp_path, monkeypatch):
    monkeypatch.setattr("mtl_jax.study.executors.base.resolve_and_run", Fabricator())
    monkeypatch.setattr(
        "mtl_jax.study.running.report_study", lambda *arguments: {"methods": {}, "linear": {}}
    )
    compare(tiny_config(), tmp_path, ["D", "hard"], 1)
    compare(tiny_config(), tmp_path, ["E"], 1)
    summary = summarise(tmp_path)
    assert list(summary["methods"]) == ["single", "D", "E", "single-stack", "hard"]
    assert [row[0] for row in methods_table(summary).rows[:5]] == list(summary["methods"])


def test_gates_are_those_at_the_best_step(odd_study):
    rows = read_csv(odd_study / "tables/gates.csv")
    assert rows[1][1] == ""
    np.testing.assert_allclose([float(rows[1][2]), float(rows[1][3]), float(rows[2][1])], [0.41, 0.42, 0.43])


def in_browser(page, scratch):
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --dump-dom" + " --no-sandbox" * (os.geteuid() == 0)
    command = [
        "chromium",
        *flags.split(),
        "--window-size=1200,900",
        f"--user-data-dir={scratch}",
        page.as_uri(),
    ]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout


@pytest.mark.long
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_runs_nothing(odd_study, tmp_path):
    page = in_browser(odd_study / "report.html", tmp_path)
    assert "<title>Study study</title>" in page
    assert "script" not in Page(page).tags


def test_each_format_escapes_text_and_leaves_numbers():
    rows = [["[a]_b|<c>\n&", Number(-0.12345678)], ["-1", Number(1234, ",d")], [" @x", Number(None)]]
    table = Table("", ["=x", "50%"], rows)
    assert as_csv(table) == '"\'=x","50%"\r\n"[a]_b|<c>\n&",-0.12345678\r\n"\'-1",1234\r\n"\' @x",""\r\n'
    assert as_markdown(table).splitlines()[1:3] == [
        "| --- | --: |",
        r"| \[a\]\_b\|&lt;c&gt; &amp; | -0.1235 |",
    ]
    assert as_latex(table).splitlines()[2:6] == [
        r"=x & 50\% \\",
        r"\hline",
        r"{[}a{]}\_b\textbar{}\textless{}c\textgreater{} \& & $-0.1235$ \\",
        r"-1 & $1{,}234$ \\",
    ]


@pytest.mark.usefixtures("no_charts")
def test_a_run_of_every_kind_of_task(tmp_path):
    config = tiny_config("taan", ("stars", "agreement", "pos", "chunk", "parse"))
    Fabricator()(config, tmp_path)
    distance = np.arange(2 * 3 * 25.0).reshape(2, 3, 5, 5)
    relations = {"alpha": np.ones((2, 3, 5, 4)), "beta": np.ones((2, 3, 4)), "distance": distance}
    relations = {"tasks": list(config.tasks)} | {key: array.tolist() for key, array in relations.items()}
    (tmp_path / "relations.json").write_text(json.dumps(relations))
    (tmp_path / "tables").mkdir()
    for name in ("gates.csv", "mine.csv"):
        (tmp_path / "tables" / name).write_text("")
    assert report(tmp_path, gradients=False) == f"{tmp_path}/report.html"
    text = Page((tmp_path / "report.html").read_text()).text
    for phrase in ("Block 2: F(h) − h at position 3", "stars: predicted score", "without --no-gradients"):
        assert phrase in text
    assert float(read_csv(tmp_path / "tables/distances_block2.csv")[1][2]) == distance[1, :, 0, 1].mean()
    assert [(tmp_path / "tables" / name).exists() for name in ("gates.csv", "mine.csv")] == [False, True]
    (tmp_path / "results.json").unlink()
    with pytest.raises(UserError, match="has not finished"):
        report(tmp_path)


@pytest.mark.usefixtures("no_charts")
def test_tagging_tasks_on_the_same_sentences_get_their_covariances(tmp_path):
    """The two columns agree at the first word, and the second is constant after it."""
    sentences = (f"w{n} {'AB'[n % 2]} {'XY'[n % 2]}\nend {'AB'[n % 2]} X\n\n" for n in range(400))
    (tmp_path / "words.conll").write_text("".join(sentences))
    tasks = {"words": TaskConfig(path=str(tmp_path / "words.conll"), label=("2", "3"))}
    Fabricator()(Config(tasks=tasks), tmp_path / "run")
    report(tmp_path / "run")
    header, *rows = read_csv(tmp_path / "run/tables/covariances1.csv")
    assert header[2:] == ["1", "2"]
    found = {(one, two): list(map(float, values)) for one, two, *values in rows}
    assert found["A", "X"] == pytest.approx([0.25, 0], abs=0.02)
    assert found["A", "Y"] == pytest.approx([-0.25, 0], abs=0.02)


def test_label_covariances_match_numpy_on_the_common_sentences():
    random = np.random.default_rng(0)
    sentences = {key: random.integers(3, size=(2, random.integers(2, 6))) for key in range(80)}

    def outcome(row, keys):
        gold = np.concatenate([sentences[key][row] for key in keys])
        offsets = np.cumsum([0, *(sentences[key].shape[1] for key in keys)])
        return Outcome(gold, gold, np.array(["a", "b", "c"]), np.array(keys), offsets)

    found = label_covariances(outcome(0, range(70)), outcome(1, range(79, 9, -1)))
    for position, own in enumerate(found):
        tags = np.array(
            [sentences[k][:, position] for k in range(10, 70) if sentences[k].shape[1] > position]
        )
        assert own[0, 2] == pytest.approx(np.cov(tags[:, 0] == 0, tags[:, 1] == 2, bias=True)[0, 1])
    assert len(found) >= 4
    assert label_covariances(outcome(0, range(40)), outcome(1, range(40, 80))) is None


def test_confusion_keeps_every_count_when_labels_are_many():
    gold = np.repeat(np.arange(20), np.arange(1, 21))
    table = confusion("task", gold, np.full(len(gold), 19), [f"label{n}" for n in range(20)])
    assert (table.header[1], table.header[-1]) == ("label6", "(6 others)")
    assert [row[-2].value for row in table.rows] == [*range(7, 21), 21]


def test_the_curves_drawn_are_the_layers_own():
    random = np.random.default_rng(0)
    alpha, beta, inputs = (random.normal(size=shape).astype(np.float32) for shape in ((2, 3), 3, 7))
    expected = adaptive_activation(np.tile(inputs, (2, 1, 1, 1)), alpha[:, None], beta[None])[:, 0, 0]
    np.testing.assert_allclose(activation(alpha, beta, inputs), expected, atol=1e-5)


def test_independent_models_get_a_curve_each():
    lines = [{"epoch": epoch, "loss": loss} for loss, epoch in enumerate([1, 2, 3, 1, 2])] + [{"epoch": 3}]
    assert [curve.y.tolist() for curve in logged(lines, "loss")] == [[0, 1, 2], [3, 4]]
    assert logged(lines, "other") == []


def test_a_sketch_keeps_cosines():
    first, second = np.random.default_rng(0).normal(1, 1, (2, 100_001))
    short = [sketch(vector, 10_000) for vector in (first, second)]
    assert len(short[0]) == 10_000
    assert short[0] @ short[1] / np.prod(np.linalg.norm(short, axis=1)) == pytest.approx(0.5, abs=0.03)


LONG = "customer_satisfaction_with_the_delivery_of_WIDE_PARCELS_"


@pytest.fixture(scope="module")
def wide_study(tmp_path_factory):
    """Twelve tasks with long names, under the 16 settings of a grid."""
    tasks = {
        f"{LONG}{n}" if n % 2 else "x" * 5 * (n + 1): TaskConfig(dataset="synthetic/books") for n in range(12)
    }
    grid = {
        "train.learning_rate": [0.1, 0.01],
        "train.balancer": ["fixed", "uncertainty"],
        "model.word_dropout": [0, 0.1],
    }
    folder, fabricator = tmp_path_factory.mktemp("wide"), Fabricator()
    fabricator.accuracy = {("hard", f"{LONG}1"): 1.0, ("hard", f"{LONG}3"): 0.5}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mtl_jax.study.executors.base.resolve_and_run", fabricator)
        patch.setattr("mtl_jax.study.running.fit_baselines", lambda *arguments: {"methods": {}, "linear": {}})
        compare(
            Config(tasks=tasks, model=tiny_config().model),
            folder,
            ["hard", "mmoe"],
            2,
            grid=grid,
            gradients=False,
        )
    return folder


@pytest.mark.usefixtures("no_charts")
def test_a_study_opens_with_its_gains_and_has_one_grid_of_them(tmp_path, fabricator):
    fabricator.accuracy = {("hard", "books"): 1.0, ("hard", "kitchen"): 0.9, "mmoe": 0.5}
    summary = compare(tiny_config(), tmp_path, ["mmoe", "hard"], 3, gradients=False)
    first, _, by_task, *_ = study_sections(Study.find(tmp_path), summary)
    (picture,), grid = first.blocks, by_task.blocks[1]
    assert [row[0] for row in picture.rows] == ["hard", "tfidf-pooled", "tfidf", "mmoe"]
    places, labels = zip(*picture.ticks, strict=True)
    on_axis = np.poly1d(np.polyfit(places, list(map(float, labels)), 1))
    for (name, *_), bar in zip(picture.rows, picture.bars, strict=True):
        own = (summary["methods"] | summary["linear"])[name]
        assert on_axis(bar[:4]) == pytest.approx(
            [own["gain_interval"][0], own["gain"], own["gain_interval"][1], 0], abs=2e-3
        )
    for name, *cells in grid.rows:
        wanted = [
            (own["gain"], own["verdict"] in ("better", "worse"))
            for own in summary["methods"][name]["tasks"].values()
        ]
        assert [(cell.value, cell.strong) for cell in cells] == wanted
    assert len(read_csv(tmp_path / "tables/gains.csv")) == 5
    assert "Each task<" not in (tmp_path / "report.html").read_text()


def test_a_wide_table_comes_in_parts_that_lose_nothing():
    table = Table("", ["name", *map(str, range(60))], [["a", *map(Number, range(60))]])
    parts = table.parts()
    assert len(parts) > 2
    assert {part.rows[0][0] for part in parts} == {"a"}
    assert [cell for part in parts for cell in part.rows[0][1:]] == table.rows[0][1:]


# Names every element that is cut off or scrolls sideways. The page forbids scripts, so a copy gets this one.
CLIPPED = """<script>
document.querySelectorAll("details").forEach(own => own.open = true);
const clipped = [...document.querySelectorAll("html, .scroll, td, th:not(.axis), p, h2, figure")]
    .filter(own => own.scrollWidth > own.clientWidth + 1).map(own => own.textContent.slice(0, 60));
document.title = `${innerWidth} wide, clipped: ${JSON.stringify(clipped)}`;
</script>"""


@pytest.mark.long
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_nothing_is_clipped_at_1200_pixels(wide_study, tmp_path):
    text = re.sub("<meta http-equiv.*", "", (wide_study / "report.html").read_text())
    (tmp_path / "page.html").write_text(text + CLIPPED)
    assert (
        re.findall("<title>(.*)</title>", in_browser(tmp_path / "page.html", tmp_path))[0]
        == "1200 wide, clipped: []"
    )
