import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from subduct_kernel.errors import KernelError
from subduct_kernel.loader.toolchain import compile_program, import_bcc

HIDE_BCC = """
from subduct_kernel import errors
from subduct_kernel.loader import toolchain
toolchain.DEBIAN_PACKAGES, toolchain.OTHER_PACKAGES = "/nonexistent", ()
try:
    toolchain.import_bcc()
except errors.KernelError as error:
    print(error)
"""


@pytest.mark.parametrize("impostor", [False, True])
def test_a_missing_bcc_names_the_package_to_install(tmp_path, impostor):
    if impostor:
        (tmp_path / "bcc.py").touch()
    said = subprocess.check_output([sys.executable, "-c", HIDE_BCC], cwd=tmp_path, text=True)
    assert "apt install python3-bpfcc" in said


@pytest.mark.kernel
@pytest.mark.parametrize(
    "folder", ["lib/python3.13/site-packages", "lib64/python3.9/dist-packages"]
)
def test_bcc_is_found_outside_debians_folder_even_behind_pips(tmp_path, folder):
    home = Path(import_bcc().__file__).parent
    shutil.copytree(home, tmp_path / "local" / folder / "bcc")
    (tmp_path / "bcc.py").touch()
    move = f'mount -t tmpfs none {home} && mount --bind local /usr/local && exec "$@"'
    find = "from subduct_kernel.loader.toolchain import import_bcc; print(import_bcc().__file__)"
    command = ["unshare", "-m", "sh", "-c", move, "-", sys.executable, "-c", find]
    said = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert said == f"/usr/local/{folder}/bcc/__init__.py\n"


@pytest.mark.kernel
def test_a_compiler_error_is_one_line_that_names_it(capfd):
    with pytest.raises(KernelError, match="no_such_helper") as failure:
        compile_program("int broken(void *context) { return no_such_helper(); }")
    assert "\n" not in str(failure.value)
    assert capfd.readouterr().err == ""


@pytest.mark.kernel
def test_no_header_is_taken_from_the_working_folder(tmp_path, monkeypatch):
    (tmp_path / "linux").mkdir()
    (tmp_path / "linux" / "types.h").write_text("#error planted by another user\n")
    monkeypatch.chdir(tmp_path)
    compile_program("int harmless(void *context) { return 0; }").cleanup()
    assert tmp_path.samefile(".")
