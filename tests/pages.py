"""Run a page of the manual in the current folder, and check the output that it shows: `python tests/pages.py PAGE`.

A page shows output in three ways:

- under a `$ command` of a `console` block;
- in a `text` block that follows a `python` or `sh` block with nothing between;
- in the comment that ends a Python expression, up to any semicolon. Its grades and truth values must be in the
  output, and so must its numbers if one has a decimal point.

A line of `...` stands for any lines.
"""

import ast
import io
import os
import re
import subprocess
import sys
from contextlib import redirect_stdout
from decimal import Decimal
from itertools import pairwise
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
# All that is not run: a command that installs or calls make, and a script for a cluster's scheduler.
LEFT_OUT = re.compile(r"^(?:pip install|make) .*$|\A#!.*\n#SBATCH(?s:.*)", re.MULTILINE)
NUMBER = re.compile(r"(-?\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]?\d+)?)")
SECONDS = re.compile(NUMBER.pattern + r" s\b")
VERDICT = re.compile(r"\b(?:proved|assumed|estimated|True|False)\b")
BAD_INPUT, NOT_RELIABLE = 2, 3


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def same_number(shown, real):
    """Whole numbers are equal. Others may differ by 1%, or by one in the last digit shown."""
    shown, real = (Decimal(text.replace(",", "")) for text in (shown, real))
    exponent = shown.as_tuple().exponent
    if exponent == 0:
        return shown == round(real)
    return abs(shown - real) <= max(Decimal(10) ** exponent, abs(shown) / 100)


def same_line(shown, real):
    """The same words and numbers, whatever the spacing and the seconds."""
    shown, real = (NUMBER.split(" ".join(SECONDS.sub("s", line).split())) for line in (shown, real))
    return shown[::2] == real[::2] and all(map(same_number, shown[1::2], real[1::2], strict=True))


def same_output(shown, real):
    real = real.strip().splitlines()
    reached = {0}
    for line in shown.strip().splitlines():
        if line.strip() == "...":
            reached = {place for place in range(len(real) + 1) if reached and place >= min(reached)}
        else:
            reached = {place + 1 for place in reached if place < len(real) and same_line(line, real[place])}
    return len(real) in reached


def comment_holds(comment, real):
    claim = comment.partition(";")[0]
    numbers = NUMBER.findall(claim) if re.search(r"\d\.\d", claim) else []
    remaining = iter(NUMBER.findall(real))
    in_order = all(any(same_number(shown, found) for found in remaining) for shown in numbers)
    return in_order and set(VERDICT.findall(claim)) <= set(VERDICT.findall(real))


def run_python(source, path, namespace, faults):
    lines, printed = source.splitlines(), ""
    for statement in ast.parse(source, path).body:
        with redirect_stdout(io.StringIO()) as output:
            if isinstance(statement, ast.Expr):
                value = eval(compile(ast.Expression(statement.value), path, "eval"), namespace)
                comment = lines[statement.end_lineno - 1].encode()[statement.end_col_offset :].decode()
                real = output.getvalue() or f"{value!r} {value}"
                if not comment_holds(comment, real):
                    faults.append(f"{path}:{statement.end_lineno} says{comment}\nbut gives\n{real}")
            else:
                exec(compile(ast.Module([statement], []), path, "exec"), namespace)
        printed += output.getvalue()
    return printed


def run_shell(script, place, faults, allowed=(0,)):
    done = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", LEFT_OUT.sub("", script)],
        env=os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if done.returncode not in allowed:
        faults.append(f"{place} exits with {done.returncode}:\n{done.stdout[-2000:]}")
    return done.stdout


def run(page):
    """The page's faults. Its Python blocks share one namespace, and an exception in one ends the run."""
    faults, namespace = [], {"__name__": "__main__"}

    def compare(shown, real, place):
        if not same_output(shown, real):
            faults.append(f"{place} shows other output than\n{real[:4000]}")

    for block, after in pairwise([*tokens(page), None]):
        if block.type != "fence" or block.info == "text":
            continue
        place = f"{page}:{block.map[0] + 1}"
        if block.info == "console":
            for command, shown in re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", block.content, re.MULTILINE):
                real = run_shell(command, place, faults, (0, BAD_INPUT, NOT_RELIABLE) if shown else (0,))
                if shown:
                    compare(shown, real, place)
            continue
        if block.info == "python":
            # The blank lines give a traceback the page's own line numbers.
            real = run_python("\n" * (block.map[0] + 1) + block.content, str(page), namespace, faults)
        elif block.info == "sh":
            real = run_shell(block.content, place, faults)
        else:
            return [f"{place} must be marked python, sh, console or text."]
        if after and after.type == "fence" and after.info == "text":
            compare(after.content, real, place)
    return faults


if __name__ == "__main__":
    sys.path[0] = str(Path.cwd())
    sys.exit("\n\n".join(run(Path(sys.argv[1]))) or None)
