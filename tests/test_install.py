"""The package as users get it: without extras, in a clean environment outside the checkout.

`make test-install` runs these. The variable PYTHON names the interpreter.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.install

ROOT = Path(__file__).parents[1]
FIT = ("fit", "election.csv", "vote ~ age + party", "--family", "bernoulli", "--seed", "1")


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, tmp_path_factory):
    """A function that runs one of the environment's programs, beside a copy of the examples."""
    folder = tmp_path_factory.mktemp(request.param)
    shutil.copytree(ROOT / "examples", folder, dirs_exist_ok=True)
    subprocess.run([os.environ.get("PYTHON", sys.executable), "-m", "venv", folder / "environment"], check=True)

    def run(program, *arguments, status=0):
        variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        command = [folder / "environment" / "bin" / program, *arguments]
        done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    if request.param == "wheel":
        run("pip", "wheel", "--no-deps", ROOT)
        run("pip", "install", *folder.glob("montecert-*.whl"))
    else:
        run("pip", "install", f"git+{ROOT.as_uri()}")
    assert Path(run("python", "-c", "import montecert; print(montecert.__file__)").stdout).is_relative_to(folder)
    yield run
    shutil.rmtree(folder)


def test_a_fit_is_proved_saved_and_reported(installed):
    result = json.loads(installed("montecert", *FIT, "--out", "run", "--json").stdout)
    assert result["grade"] == "proved"
    assert result["parameters"]["age"]["mean"] == pytest.approx(0.014, abs=0.003)
    assert installed("montecert", "report", "run").stdout.strip() == "run/report.html"
    assert len(installed("montecert", "predict", "run", "election.csv").stdout.splitlines()) == 1 + result["rows"]


@pytest.mark.parametrize(("method", "grade"), [("exact", "proved"), ("mcmc", "estimated")])
def test_an_own_model_is_sampled(installed, method, grade):
    done = installed("montecert", "sample", "eight_schools.py", "--method", method, "--seed", "1", "--json")
    result = json.loads(done.stdout)
    assert result["grade"] == grade
    assert result["parameters"]["mu"]["mean"] == pytest.approx(4.4, abs=0.3)


def test_every_public_name_loads(installed):
    code = """
import montecert
for package in (montecert, montecert.importance, montecert.risk, montecert.stein):
    for name in package.__all__:
        print(getattr(package, name).__name__)
"""
    assert {"fit", "cost_factor", "clt_bound", "verify"} <= set(installed("python", "-c", code).stdout.split())


@pytest.mark.parametrize("extra", ["numpyro", "pymc"])
def test_an_adapter_names_its_extra(installed, extra):
    refusal = installed("python", "-c", f"import montecert; montecert.from_{extra}(print)", status=1).stderr
    assert "InputError" in refusal
    assert f'pip install ".[{extra}]"' in refusal
    installed("python", "-c", f"open('model.py', 'w').write('import {extra}')")
    assert f'pip install ".[{extra}]"' in installed("montecert", "sample", "model.py", status=2).stderr


@pytest.mark.parametrize(
    ("extra", "arguments"),
    [("onnx", ("verify", "maximum.onnx", "maximum.vnnlib")), ("dask", (*FIT, "--scheduler", "tcp://127.0.0.1:8786"))],
)
def test_a_command_names_its_extra(installed, extra, arguments):
    assert f'pip install ".[{extra}]"' in installed("montecert", *arguments, status=2).stderr
