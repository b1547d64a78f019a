import io
import json
import signal
import subprocess
import sys

import pytest

import montecert as mc
from montecert.cli import main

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
        ([], "vote ~ (1|party)", "No exact route"),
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


def test_help_loads_nothing_heavy():
    code = "import sys; from montecert.cli import main; main(['fit', '--help']); sys.exit('numpy' in sys.modules)"
    assert (
        "--drop-missing"
        in subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
    )


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_an_interrupt_gives_status_130(election_path):
    options = ["--family", "bernoulli", "--method", "transport", "--draws", "5000000", "--budget", "1e6"]
    with subprocess.Popen(
        [sys.executable, "-m", "montecert", "fit", election_path, FORMULA, *options],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert "accepts" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert (process.stderr.read(), process.wait(30)) == ("Interrupted.\n", 130)
