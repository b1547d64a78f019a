import io
import json
import signal
import subprocess
import sys

import jax
import numpy as np
import pytest
from chain_posterior import chain_posterior

import montecert as mc
from montecert.cli import main
from montecert.cli._commands import COMMANDS

FORMULA = "vote ~ age + income + party"


@pytest.fixture
def run(capsys, election_path):
    def command(*options, formula=FORMULA, path=election_path):
        status = main(["fit", str(path), formula, "--family", "bernoulli", "--seed", "1", *options])
        return status, *capsys.readouterr()

    return command


def test_the_table_the_priors_and_the_verdict(run):
    status, out, err = run("--prior", "age=normal(0, 0.1)", "--probability", "age < 0", "--evidence")
    assert status == 0
    assert "4,000 exact independent draws. Computation proved; model fit not checked." in out
    assert "  age           normal(0, 0.1)\n" in out
    assert "P(age < 0) lies in [0.0" in out
    assert "log_evidence lies in [-" in out
    assert "'Dole' is 1" in err


def test_json_is_the_python_result(run, election):
    status, out, _ = run("--json", "--confidence", "0.99")
    result, posterior = (
        json.loads(out),
        mc.fit(FORMULA, election, family="bernoulli", confidence=0.99, seed=1),
    )
    assert status == 0
    assert [result[key] for key in ("grade", "reliable", "rows", "draws", "seed")] == [
        "proved",
        True,
        944,
        4000,
        1,
    ]
    assert list(result["parameters"]["age"]) == ["mean", "sd", "q05", "q50", "q95", "ess"]
    assert result["parameters"]["age"]["mean"] == pytest.approx(posterior.draws["age"].mean())
    assert tuple(map(mc.Certificate.from_dict, result["certificates"])) == posterior.certificates


@pytest.mark.parametrize(
    ("options", "formula", "cause"),
    [
        ([], "vote ~ aeg", "Did you mean 'age'"),
        (["--method", "exact"], "vote ~ (age|party)", "No exact route"),
        (["+", "news"], FORMULA, "in quotes"),
        (["--prior", "age"], FORMULA, "NAME=PRIOR"),
        (["--prior", "age=flat", "--prior", "age=flat"], FORMULA, "two priors"),
        (["--draws", "many"], FORMULA, "many"),
        (["--drwas", "5"], FORMULA, "--drwas"),
    ],
)
def test_bad_input_gives_one_line_and_status_two(run, options, formula, cause):
    status, out, err = run(*options, formula=formula)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err


def test_labels_stay_text_in_a_terminal(run, tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("y,f\n" + "\x1b[2Jb,[bold]x\na,\x1b[31m\na,[bold]x\n\x1b[2Jb,\x1b[31m\na,z\x1b[0m\n" * 2)
    status, out, err = run(formula="y ~ f", path=path)
    assert status == 0
    assert "f[[bold]x]" in out
    assert "\x1b" not in out + err


def test_an_ascii_terminal_gets_a_readable_table(run, monkeypatch):
    output = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
    monkeypatch.setattr(sys, "stdout", output)
    assert run()[0] == 0
    assert b" +/-0.0" in output.buffer.getvalue()


@pytest.mark.parametrize(("command", "word"), [("fit", "negative-binomial"), ("sample", "from_numpyro")])
def test_help_loads_nothing_heavy(command, word):
    code = f"import sys, montecert.cli; montecert.cli.main(['{command}', '--help']); sys.exit('numpy' in sys.modules)"
    text = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
    assert word in text
    assert "How many chains" in text


@pytest.fixture
def sample(capsys, tmp_path):
    def command(source, *options):
        path = tmp_path / "model.py"
        if source is not None:
            path.write_text(source)
        before = list(sys.path), jax.config.jax_enable_x64
        status = main(["sample", str(path), *options])
        assert (sys.path, jax.config.jax_enable_x64) == before
        return status, *capsys.readouterr()

    return command


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (None, "No such file"),
        ("x = 1\ndef model(:\n", "model.py, line 2: SyntaxError"),
        ("def load():\n    return 1 / 0\nload()\n", "model.py, line 2: ZeroDivisionError"),
        ("import json\njson.loads('{')\n", "model.py, line 2: JSONDecodeError"),
        ("import sys\nsys.exit(0)\n", "model.py, line 2: SystemExit"),
        ("if __name__ == '__main__':\n    model = 1\n", "does not define `model`"),
        ("\0\1", "binary"),
    ],
)
def test_a_bad_file_gives_one_line_and_status_two(sample, source, cause):
    status, out, err = sample(source)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err


NORMAL = """
import jax.numpy as jnp
from neighbour_of_model import CENTRE

print("loading")
outcomes = jnp.array([1.0, 2, 3, 2]) + CENTRE
init = {"mu": 0.0}

def model(values):
    print("tracing")
    return -jnp.sum((outcomes - CENTRE - values["mu"]) ** 2) / 2
"""


def test_sample_runs_a_file_in_float64(sample, tmp_path):
    (tmp_path / "neighbour_of_model.py").write_text("CENTRE = 1e8")
    status, out, err = sample(NORMAL, "--json", "--seed", "1", "--chains", "8", "--probability", "mu > 2")
    result = json.loads(out)
    assert (status, result["grade"], result["chains"], result["seed"]) == (0, "estimated", 8, 1)
    assert [result["parameters"]["mu"][key] for key in ("mean", "sd")] == pytest.approx([2, 0.5], abs=0.05)
    assert 0.45 < result["queries"][0]["lower"] < result["queries"][0]["upper"] < 0.55
    assert err.startswith("loading\ntracing\n")


def test_an_error_inside_the_density_is_placed(sample):
    status, out, err = sample("init = [0.0]\ndef model(x):\n    return -x @ x / scale\n")
    assert (status, out) == (2, "")
    assert "model.py, line 3" in err
    assert "'scale' is not defined" in err


def test_fit_runs_chains(run):
    status, out, _ = run("--method", "mcmc", "--chains", "8")
    assert status == 0
    assert "draws in 8 chains" in out
    assert "\nPriors\n" in out


def test_an_unreliable_result_is_printed_with_status_three(run, sample, monkeypatch):
    values = np.random.default_rng(1).normal(size=(1, 4, 200))
    values[0, 0] = 5
    for verb in ("fit", "sample"):
        monkeypatch.setitem(vars(mc), verb, lambda *arguments, **options: chain_posterior(values))
    status, out, err = run("--probability", "x[0] > 0")
    assert (status, out.count("NOT RELIABLE")) == (3, 3)
    assert "Note: A chain is stuck for x[0]" in err
    status, out, _ = sample("model = None", "--json")
    assert (status, json.loads(out)["reliable"]) == (3, False)


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_an_interrupt_gives_status_130(election_path):
    options = ["--family", "bernoulli", "--method", "transport", "--draws", "5000000", "--budget", "1e6"]
    # A shell's background job inherits an ignored SIGINT.
    code = "import runpy, signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
    command = [sys.executable, "-c", code + "runpy.run_module('montecert', run_name='__main__')"]
    with subprocess.Popen(
        [*command, "fit", election_path, FORMULA, *options], stderr=subprocess.PIPE, text=True
    ) as process:
        assert "accepts" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert (process.stderr.read(), process.wait(30)) == ("Interrupted.\n", 130)


@pytest.mark.parametrize("arguments", [[], ["--help"], ["-h"]])
def test_the_overview_lists_every_command(arguments, capsys):
    assert main(arguments) == 0
    listed = [line.split()[0] for line in capsys.readouterr().out.splitlines() if line.startswith("  ")]
    assert listed == [command.__name__ for command in COMMANDS]
