"""`report`: one self-contained page for a run or a study, and its tables as files."""

import os
from collections.abc import Sequence

from mtl_jax.config.loading import import_modules
from mtl_jax.errors import UserError
from mtl_jax.methods import method_of
from mtl_jax.report.auto_sections import trials_section
from mtl_jax.report.curve_sections import curve_sections
from mtl_jax.report.error_sections import abstaining_sections, errors_section
from mtl_jax.report.page import Section, render, tables_in
from mtl_jax.report.probes import probe
from mtl_jax.report.run_sections import opening_sections, training_blocks
from mtl_jax.report.sharing_sections import TABLE_FILES, sharing_sections
from mtl_jax.report.study_sections import study_sections
from mtl_jax.report.tables import FORMATS
from mtl_jax.report.transfer_sections import transfer_sections
from mtl_jax.runs.files import TRANSFER
from mtl_jax.runs.folder import Folder
from mtl_jax.runs.storage import Store, open_store
from mtl_jax.study.analysis.summary import Summary, summary_of
from mtl_jax.study.folder import SUMMARY, Run, Study

REPORT, TABLES = "report.html", "tables"


def report(
    location: str | os.PathLike[str] | Store, *, gradients: bool = True, modules: Sequence[str] = ()
) -> str:
    """Writes `report.html` and `tables/` into the folder of a run or a study.

    Args:
        location: The folder.
        gradients: Whether to measure the cosines of the tasks' gradients, which compiles the model again.
        modules: Your own modules, if the config named any.

    Returns:
        The path of the page.

    Example:
        print(report("study", gradients=False))
    """
    import_modules(modules)
    store = open_store(location)
    if study := Study.find(store):
        report_study(study, gradients, modules)
    elif Folder(store).holds() != "run":
        raise UserError(
            f"{store} is not a run or a study. Name the --workdir of `mtl-jax train` or `compare`."
        )
    elif not (run := Run(store)).finished:
        raise UserError(f"{store} has not finished. Run `mtl-jax train` again to resume it.")
    elif run.results.auto or run.results.group:
        auto = run.results.auto
        chosen = [trials_section(auto)] if auto else transfer_sections(store.read_json(TRANSFER))
        opening = [*opening_sections(run), *chosen] if auto else [*chosen, *opening_sections(run)]
        _write(store, "Run", [*opening, errors_section(run), *abstaining_sections(run)])
    else:
        training = [Section("Training", blocks)] if (blocks := training_blocks(run)) else []
        _write(store, "Run", [*opening_sections(run), *training, *_inside(run, gradients, modules)])
    return str(store / REPORT)


def report_study(study: Study, gradients: bool, modules: Sequence[str]) -> Summary:
    """Writes a study's summary and report, which looks inside its best sharing run. Returns the summary."""
    summary = summary_of(study)
    study.store.write_json(SUMMARY, summary)
    methods = summary["methods"]
    name = max(
        methods,
        key=lambda name: (method_of(study.arms[name].config).learns_shared_layers, methods[name]["dev"]),
    )
    seed, run = next(iter(study.finished[name].items()))
    which = (
        f"The rest of this page is about one run: {name} with seed {seed}. For another, give its folder to "
        f"`mtl-jax report`."
    )
    training = Section(f"Inside {name}", [which, *training_blocks(run)])
    sections = [
        *curve_sections(summary),
        *study_sections(study, summary),
        training,
        *_inside(run, gradients, modules),
    ]
    _write(study.store, "Study", sections)
    return summary


def _inside(run: Run, gradients: bool, modules: Sequence[str]) -> list[Section]:
    """Returns the sections on what a run's tasks share, and on its errors."""
    return [
        *sharing_sections(run, probe(run, gradients, modules)),
        errors_section(run),
        *abstaining_sections(run),
    ]


def _write(store: Store, kind: str, sections: list[Section]) -> None:
    files = {
        f"{table.file}.{suffix}": convert(table)
        for table in tables_in(sections)
        if table.file
        for suffix, convert in FORMATS.items()
    }
    for name in (store / TABLES).names():  # An earlier report may have looked inside another run.
        if name not in files and TABLE_FILES.fullmatch(name.partition(".")[0]):
            store.delete(f"{TABLES}/{name}")
    for name, content in files.items():
        store.write(f"{TABLES}/{name}", content.encode(errors="replace"))
    store.write(REPORT, render(f"{kind} {store.root.name}", sections).encode(errors="replace"))
