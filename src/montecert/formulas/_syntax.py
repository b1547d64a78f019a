"""Split a formula into its outcome, terms, offsets and group terms. Nothing in it is ever executed.

Each variable or call is a leaf, which has a placeholder while the operators between leaves are expanded.
"""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from montecert.errors import InputError
from montecert.formulas._terms import expand_terms
from montecert.tables import tidy

# The calls that make a factor.
CODERS = ("C", "T", "factor")
_LONGEST = 50_000
_TOKEN = re.compile(
    r"""`[^`]+` | "[^"]*" | '[^']*' | (?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\w.])
    | [^\W\d][\w.]* | \*\* | \|\| | [=!<>]= | \S""",
    re.VERBOSE,
)
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
# R's operators, as Python writes them with the same precedence.
_SPELLING = {"^": "**", "&": "and", "|": "or", "!": "not", "TRUE": "True", "FALSE": "False", "as.factor": "factor"}


@dataclass(frozen=True)
class Leaf:
    """A variable or a call. In its tree, every `ast.Name` outside a call's own name is a column."""

    name: str
    tree: ast.expr = field(compare=False)
    columns: tuple[str, ...] = field(compare=False)

    def calls(self, *functions: str) -> bool:
        """Whether this is a call to one of the functions."""
        return isinstance(self.tree, ast.Call) and ast.unparse(self.tree.func) in functions

    @property
    def is_bare(self) -> bool:
        """Whether this is a column as it stands, or like C(x)."""
        arguments = self.tree.args if isinstance(self.tree, ast.Call) and self.calls(*CODERS) else []
        return isinstance(arguments[0] if arguments else self.tree, ast.Name)


# A product of leaves. The empty product is the intercept.
Term = tuple[Leaf, ...]


@dataclass(frozen=True)
class Formula:
    """A formula with its operators expanded. Each group term is a slope and a grouping."""

    outcome: Leaf
    terms: tuple[Term, ...]
    offsets: tuple[Leaf, ...]
    groups: tuple[tuple[Term, Term], ...]
    # The slopes that share a single bar, and their grouping.
    correlated: tuple[tuple[tuple[Term, ...], Term], ...]

    @property
    def columns(self) -> list[str]:
        """The columns that it uses."""
        terms = [
            (self.outcome,),
            *self.terms,
            self.offsets,
            *(part for group in self.groups for part in group),
        ]
        return list(dict.fromkeys(name for term in terms for leaf in term for name in leaf.columns))


def term_name(term: Term) -> str:
    """The term as it is written."""
    return ":".join(leaf.name for leaf in term)


def _is_name(token: str) -> bool:
    return token[0] == "`" or token[0] == "_" or token[0].isalpha()


def _closing(tokens: Sequence[str], start: int) -> int:
    """The position of the bracket that closes the one at `start`."""
    depth = 0
    for at in range(start, len(tokens)):
        depth += (tokens[at] in _CLOSERS) - (tokens[at] in _CLOSERS.values())
        if depth > 50:
            raise InputError("The formula nests brackets more than 50 deep.")
        if depth == 0 and tokens[at] == _CLOSERS[tokens[start]]:
            return at
    raise InputError(f"The formula never closes the {tokens[start]!r} before {' '.join(tokens[start + 1 :])[:40]!r}.")


def _leaf(tokens: Sequence[str]) -> Leaf:
    """Parse with Python's grammar, hiding column names from it so that any name will do."""
    columns: list[str] = []
    source = []
    for token, before, after in zip(tokens, ["", *tokens], [*tokens[1:], ""], strict=False):
        if _is_name(token) and after not in ("(", "=") and token not in ("True", "False", "TRUE", "FALSE"):
            if before == "[" and len(tokens) == 4:
                source.append(repr(token.strip("`")))
                continue
            columns.append(token.strip("`"))
            source.append(f"column{len(columns) - 1}")
        else:
            source.append(_SPELLING.get(token, token) if token[0] not in "'\"" else repr(token[1:-1]))
    try:
        tree = ast.parse(" ".join(source), mode="eval").body
        functions = {id(node.func) for node in ast.walk(tree) if isinstance(node, ast.Call)}
        for node in ast.walk(tree):
            if isinstance(node, ast.Name) and id(node) not in functions and re.fullmatch(r"column\d+", node.id):
                node.id = columns[int(node.id.removeprefix("column"))]
        return Leaf(ast.unparse(tree), tree, tuple(dict.fromkeys(columns)))
    except SyntaxError, ValueError, RecursionError, MemoryError:
        raise InputError(f"Cannot read {' '.join(tokens)[:80]!r} in the formula.") from None


def _pieces(tokens: Sequence[str]) -> Iterator[str | Leaf]:
    """The tokens, with those of each leaf joined."""
    at = 0
    while at < len(tokens):
        token, stop = tokens[at], at + 1
        if token == "{":
            stop = _closing(tokens, at) + 1
            yield _leaf(["I", "(", *tokens[at + 1 : stop - 1], ")"])
        elif _is_name(token):
            if tokens[stop : stop + 1] in (["("], ["["]):
                stop = _closing(tokens, stop) + 1
            yield _leaf(tokens[at:stop])
        else:
            yield "**" if token == "^" else token
        at = stop


def _shown(piece: str | Leaf) -> str:
    return repr(piece.name if isinstance(piece, Leaf) else piece)


def _check_order(pieces: Sequence[str | Leaf]) -> None:
    """Refuse what `formulae` would drop or misread without a word."""
    for before, piece in zip(["~", *pieces], [*pieces, "+"], strict=True):
        ends = isinstance(before, Leaf) or before in (")", ".") or before[0].isdigit()
        starts = isinstance(piece, Leaf) or piece in ("(", ".") or piece[0].isdigit()
        if isinstance(piece, str) and before == "**":
            if piece not in list("23456789"):
                raise InputError("In a formula, ^ takes a whole number from 2 to 9. For a power, write I(x^0.5).")
        elif isinstance(piece, str) and piece not in ("0", "1", "(", ")", ".", "+", "-", "*", ":", "/", "**"):
            hint = {"|": "Write a group term as + (1|group).", "~": "A formula has only one."}
            advice = hint.get(piece, "Put arithmetic inside I(...), and unusual column names inside backticks.")
            raise InputError(f"The formula cannot have {piece!r} after {_shown(before)}. {advice}")
        if ends and starts:
            raise InputError(
                f"The formula has no operator between {_shown(before)} and {_shown(piece)}. "
                "Join terms with +, or put a name that has spaces inside backticks."
            )
        if before == "-" and isinstance(piece, Leaf) and piece.calls("offset"):
            raise InputError("In a formula, - removes a term. To subtract an offset, write + offset(-x).")
        if piece == "**" and isinstance(before, Leaf):
            raise InputError(f"In a formula, ^ crosses terms. For a power, write I({before.name}^2).")
        if not ends and not starts and not (before in ("~", "(", "+") and piece == "-"):
            raise InputError(f"The formula lacks a term after {_shown(before)}.")


def _expand(pieces: Sequence[str | Leaf], others: Sequence[Leaf] = (), *, intercept: bool = True) -> list[Term]:
    """The terms that the operators give. A dot stands for `others`."""
    _check_order(pieces)
    leaves = list(dict.fromkeys([*(piece for piece in pieces if isinstance(piece, Leaf)), *others]))
    names = {leaf: f"v{at}" for at, leaf in enumerate(leaves)}
    if "." in pieces and not others:
        raise InputError("The formula's dot stands for all other columns, and here there are none.")
    dot = f"({' + '.join(names[leaf] for leaf in others)})"
    words = [names[piece] if isinstance(piece, Leaf) else dot if piece == "." else piece for piece in pieces]
    if words.count("(") != words.count(")"):
        raise InputError("The formula's brackets do not match.")
    text = " ".join(["1 +" if intercept else "0 +", *words])
    return [tuple(leaves[int(name[1:])] for name in product) for product in expand_terms(text)]


def _group_terms(pieces: Sequence[str | Leaf]) -> tuple[list[Term], list[Term]]:
    """The slopes and the groupings."""
    bar = next(at for at, piece in enumerate(pieces) if piece in ("|", "||"))
    slopes, groupings = _expand(pieces[:bar]), _expand(pieces[bar + 1 :], intercept=False)
    if not slopes or not groupings or () in groupings:
        raise InputError("A group term needs an effect and a grouping column, as in (1|group).")
    if offsets := [leaf.name for slope in slopes for leaf in slope if leaf.calls("offset")]:
        raise InputError(f"{offsets[0]} cannot be part of a group term.")
    return slopes, groupings


class FormulaText:
    """A formula that has been read, but whose dot has not yet met a table."""

    def __init__(self, text: str) -> None:
        if not isinstance(text, str) or "~" not in text:
            given = repr(text[:80]) if isinstance(text, str) else f"a {type(text).__name__}"
            raise InputError(f"The formula must be text like 'y ~ x', not {given}. Is it swapped with the table?")
        if len(text) > _LONGEST:
            raise InputError(f"The formula has over {_LONGEST:,} characters, which is the limit.")
        tokens = _TOKEN.findall(tidy(text))
        if stray := {"`", "'", '"'} & set(tokens):
            raise InputError(f"The formula opens a {stray.pop()} and never closes it.")
        pieces = list(_pieces(tokens))
        if pieces[1:2] != ["~"] or not isinstance(pieces[0], Leaf):
            raise InputError(
                f"The formula {text[:80]!r} must start with one outcome and a ~, like 'y ~ x'. "
                + (
                    "Write standard errors as se(y, error), and trials as p(successes, trials)."
                    if pieces[1:2] == ["|"]
                    else "Put a name that has spaces inside backticks."
                )
            )
        self.outcome = pieces[0]
        self.has_dot = "." in pieces
        self.columns = list(dict.fromkeys(name for leaf in pieces if isinstance(leaf, Leaf) for name in leaf.columns))
        self.groups: list[tuple[Term, Term]] = []
        self.correlated: list[tuple[tuple[Term, ...], Term]] = []
        self.fixed = self._take_groups(pieces[2:])
        labelled = [leaf for _, grouping in self.groups for leaf in grouping]
        labelled += [leaf for leaf in pieces if isinstance(leaf, Leaf) and leaf.calls(*CODERS)]
        self.label_columns = {name for leaf in labelled for name in leaf.columns if leaf.is_bare}

    def _take_groups(self, pieces: list[str | Leaf]) -> list[str | Leaf]:
        marks = [piece if isinstance(piece, str) else "" for piece in pieces]
        fixed: list[str | Leaf] = []
        at = 0
        while at < len(pieces):
            stop = _closing(marks, at) + 1 if marks[at] == "(" else at + 1
            if marks[at] == "(" and {"|", "||"} & set(marks[at:stop]):
                if fixed[-1:] not in ([], ["+"]) or marks[stop : stop + 1] not in ([], ["+"], ["-"]):
                    raise InputError("A group term can only be added, as in y ~ x + (1|group).")
                slopes, groupings = _group_terms(pieces[at + 1 : stop - 1])
                self.groups += [(slope, grouping) for grouping in groupings for slope in slopes]
                if "|" in marks[at:stop]:
                    self.correlated += [(tuple(slopes), grouping) for grouping in groupings]
                if fixed:
                    fixed.pop()
                else:
                    fixed.append("1")
            else:
                fixed += pieces[at:stop]
            at = stop
        return fixed

    def expand(self, names: Sequence[str]) -> Formula:
        """The formula for a table with these columns."""
        taken = {
            *self.outcome.columns,
            *(name for _, group in self.groups for leaf in group for name in leaf.columns),
        }
        taken |= {
            name for leaf in self.fixed if isinstance(leaf, Leaf) and leaf.calls("offset") for name in leaf.columns
        }
        others = [Leaf(name, ast.Name(name), (name,)) for name in names if self.has_dot and name not in taken]
        terms = _expand(self.fixed, others)
        for term in terms:
            if term == (self.outcome,):
                raise InputError(f"{self.outcome.name!r} is on both sides of the formula.")
            if len(term) > 1 and any(leaf.calls("offset") for leaf in term):
                raise InputError(f"An offset cannot be part of the interaction {term_name(term)!r}.")
        offsets = tuple(term[0] for term in terms if term and term[0].calls("offset"))
        terms = [term for term in terms if not set(term) & set(offsets)]
        return Formula(self.outcome, tuple(terms), offsets, tuple(dict.fromkeys(self.groups)), tuple(self.correlated))
