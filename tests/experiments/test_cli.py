import subprocess
import sys


def test_the_bench_speaks_before_its_slow_imports(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "subduct", "bench", "absent.toml"]
    output = subprocess.run(
        [*command, "--out", "out"],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ).stdout
    before, after = output.split("Reading the plan absent.toml\n")
    for module in "numpy", "pyarrow", "pyroute2", "rich":
        assert f" {module}\n" not in before and f" {module}\n" in after
