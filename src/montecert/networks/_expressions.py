"""Split SMT-LIB text into nested lists."""

import re
from typing import NamedTuple

from montecert.errors import InputError

MOST_NESTING = 100
_TOKEN = re.compile(r'[()\n]|;[^\n]*|"[^"\n]*"|[^\s();]+')


class Form(NamedTuple):
    """A list in brackets, and the line on which it opens."""

    line: int
    items: list[Expression]

    @property
    def head(self) -> str:
        """The operator, or nothing if the list does not start with a word."""
        return self.items[0] if self.items and isinstance(self.items[0], str) else ""

    def error(self, message: str) -> InputError:
        """A refusal that names the line."""
        return InputError(f"line {self.line}: {message}")


type Expression = Form | str


def quoted(word: str) -> str:
    """The start of a word, for a message."""
    return repr(word if len(word) <= 40 else word[:40] + "...")


def parse(text: str) -> list[Form]:
    """The outermost lists."""
    commands: list[Form] = []
    unclosed: list[Form] = []
    line = 1
    for match in _TOKEN.finditer(text.replace("\r\n", "\n").replace("\r", "\n")):
        token = match[0]
        if token == "\n":
            line += 1
        elif token == "(":
            if len(unclosed) == MOST_NESTING:
                raise InputError(f"line {line}: the nesting of brackets is deeper than the limit of {MOST_NESTING}.")
            unclosed.append(Form(line, []))
        elif token[0] == ";":
            continue
        elif not unclosed:
            raise InputError(f"line {line}: expected '(' or a comment after ';', but found {quoted(token)}.")
        elif token != ")":
            unclosed[-1].items.append(token)
        elif len(unclosed) == 1:
            commands.append(unclosed.pop())
        else:
            unclosed[-2].items.append(unclosed[-1])
            unclosed.pop()
    if unclosed:
        raise unclosed[0].error("this '(' is never closed.")
    return commands
