"""The notebooks run in one kernel, so that they share a JVM and the analysis of each store."""

import re
import sys
from pathlib import Path

import nbformat
import pytest
from jupyter_client import KernelManager
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError

from spark.stores import StoreWriter

FOLDER = Path(__file__).parents[2] / "spark/notebooks"
# What each must say of the sample.
NOTEBOOKS = {
    "kernel_vs_userspace": "The kernel beats userspace in latency",
    "messages_per_syscall": "io_uring_enter",
    "tail_latency": "Corrected, a closed loop",
    "brokers": "about 1.5 ms",
}
SETUP = """%reset -f
import functools, os, subduct_spark.notebook as module
os.environ["SUBDUCT_RESULTS"] = {store!r}
cached = vars(module).setdefault("cached", dict(real=module.open_bench))
module.open_bench = cached.setdefault({store!r}, functools.cache(cached["real"]))
"""
CAPTURE = "capture_to_verdict"
LACKING = "nothing to show here"


def read(name):
    return nbformat.read(FOLDER / f"{name}.ipynb", as_version=4)


@pytest.fixture(scope="module")
def execute(tmp_path_factory, class_cache):
    scratch = tmp_path_factory.mktemp("jupyter")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", class_cache)
        patch.setenv("IPYTHONDIR", str(scratch))
        # This environment's kernel must win over one that the user installed under its name.
        patch.setenv("JUPYTER_PATH", str(Path(sys.prefix, "share/jupyter")))
        kernel = KernelManager(connection_file=str(scratch / "kernel.json"))
        kernel.start_kernel(cwd=FOLDER)

    def run(name, store="", *, last=False, parameters=""):
        notebook = read(name)
        for cell in notebook.cells:
            cell.source += (
                f"\n{parameters}" if "parameters" in cell.metadata.get("tags", ()) else ""
            )
        notebook.cells.insert(0, nbformat.v4.new_code_cell(SETUP.format(store=str(store))))
        client = NotebookClient(
            notebook, km=kernel, skip_cells_with_tag="" if last else "stops-spark"
        )
        try:
            client.execute()
        finally:
            client.kc.stop_channels()
        outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
        assert not [output for output in outputs if output.get("name") == "stderr"]
        shown = [output.get("data", {"text/html": output.get("text")}) for output in outputs]
        return "".join(d.get("text/html", "") for d in shown), sum("image/png" in d for d in shown)

    yield run
    kernel.shutdown_kernel()


def test_all_are_tested_valid_and_without_outputs():
    assert {path.stem for path in FOLDER.glob("*.ipynb")} == {*NOTEBOOKS, CAPTURE}
    for notebook in map(read, [*NOTEBOOKS, CAPTURE]):
        nbformat.validate(notebook)
        assert not any(c.get("outputs") or c.get("execution_count") for c in notebook.cells)


@pytest.mark.spark
@pytest.mark.kernel
def test_real_capture_is_streamed_profiled_and_replayed_to_a_verdict(execute):
    text, plots = execute(CAPTURE, parameters='TRACE, REPEATS, DURATION = None, 2, "200ms"')
    assert re.search(r"[1-9][\d,]* messages on [1-9]\d+ subjects; 3 of 3 runs", text)
    assert re.search(r"Fits a frame: 9[5-8]\.\d%", text)
    assert "Variants mode-full and mode-off" in text
    assert (plots, LACKING in text) == (4, False)


@pytest.mark.spark
def test_missing_store_is_named(execute, tmp_path):
    with pytest.raises(CellExecutionError) as caught:
        execute("brokers", tmp_path / "absent")
    assert f"{tmp_path}/absent does not exist" in caught.value.evalue


@pytest.mark.spark
@pytest.mark.parametrize("name", NOTEBOOKS)
def test_notebook_answers_from_the_sample(execute, name):
    text, plots = execute(name)
    assert NOTEBOOKS[name] in text
    assert plots >= 3
    # No run of the sample failed.
    assert text.count(LACKING) == (name == "brokers")


@pytest.fixture(scope="module")
def bare_store(tmp_path_factory):
    store = StoreWriter(tmp_path_factory.mktemp("bare store"))
    store.add_failed(variant="<b>bold")
    return store.folder


@pytest.mark.spark
@pytest.mark.parametrize("name", NOTEBOOKS)
def test_notebook_says_what_a_store_lacks(execute, name, bare_store):
    text, plots = execute(name, bare_store, last=name == list(NOTEBOOKS)[-1])
    assert (text.count(LACKING) >= 4, plots, "<b>bold" in text) == (True, 0, False)
