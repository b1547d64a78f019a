"""Read a VNN-LIB 1.0 file. Its numbers stay exact."""

import re
from fractions import Fraction
from itertools import pairwise
from pathlib import Path

from charset_normalizer import from_bytes

from montecert.errors import InputError
from montecert.networks._expressions import Expression, Form, parse, quoted
from montecert.networks._files import read_limited
from montecert.networks._property import Formula, Inequality, Junction, Property, Variable, normal_form

MOST_MEGABYTES = 20
_MOST_BITS = 4000
_LARGEST = 10**100
_NUMBER = re.compile(r"[+-]?(\d{1,400}(\.\d{0,1100})?|\.\d{1,1100})([eE][+-]?\d{1,3})?", re.ASCII)
_VARIABLE = re.compile(r"([XY])_(0|[1-9]\d{0,8})", re.ASCII)
_IGNORED = {"set-logic", "set-info", "set-option", "check-sat", "get-model", "exit"}
_ONE = Fraction(1)

# Coefficients by variable, with the constant under None.
_Sum = dict[Variable | None, Fraction]
_Names = dict[str, Variable]


def _checked(number: Fraction, form: Form) -> Fraction:
    if number.denominator.bit_length() > _MOST_BITS or abs(number.numerator) > _LARGEST * number.denominator:
        raise form.error("a number is past the limit of 1e100 in size, or of 1,200 decimal places.")
    return number


def _combine(parts: list[tuple[Fraction, _Sum]], form: Form) -> _Sum:
    total: _Sum = {}
    for factor, part in parts:
        for key, value in part.items():
            total[key] = _checked(total[key] + factor * value if key in total else factor * value, form)
    return {key: value for key, value in total.items() if value}


def _term(expression: Expression, around: Form, names: _Names) -> _Sum:
    if isinstance(expression, str):
        if expression in names:
            return {names[expression]: _ONE}
        if _NUMBER.fullmatch(expression):
            return {None: _checked(Fraction(expression), around)}
        raise around.error(f"{quoted(expression)} is neither a declared variable nor a decimal number like -0.5.")
    operator = expression.head
    if operator not in ("+", "-", "*", "/"):
        raise expression.error(f"{quoted(operator)} is not supported in a term. Use +, -, * or /.")
    if len(expression.items) < (2 if operator in "+-" else 3):
        raise expression.error(f"{operator!r} has too few arguments.")
    first, *others = (_term(item, expression, names) for item in expression.items[1:])
    if operator in "+-":
        sign = _ONE if operator == "+" else -_ONE
        return _combine([(_ONE if others else sign, first), *((sign, other) for other in others)], expression)
    scale = _ONE
    for other in others:
        if operator == "*" and other.keys() - {None}:
            first, other = other, first
        if other.keys() - {None}:
            raise expression.error(f"this {operator!r} is not linear in the variables.")
        factor = other.get(None, Fraction(0))
        if operator == "/" and not factor:
            raise expression.error("division by zero.")
        scale = _checked(scale * factor if operator == "*" else scale / factor, expression)
    return _combine([(scale, first)], expression)


def _compare(small: _Sum, large: _Sum, form: Form, *, strict: bool, holds: bool) -> Formula:
    if not holds:
        small, large, strict = large, small, not strict
    difference = _combine([(_ONE, small), (-_ONE, large)], form)
    terms = {key: value for key, value in difference.items() if key}
    inequality = Inequality(terms, -difference.get(None, Fraction(0)), strict)
    if inequality.bounds_an_input:
        _checked(inequality.bound / next(iter(terms.values())), form)
    return inequality if terms else Junction(inequality.admits(Fraction(0)), [])


def _formula(expression: Expression, around: Form, names: _Names, holds: bool = True) -> Formula:
    """The formula, or its negation unless it `holds`."""
    if isinstance(expression, str):
        if expression not in ("true", "false"):
            raise around.error(f"expected a comparison in brackets, but found {quoted(expression)}.")
        return Junction((expression == "true") == holds, [])
    operator, arguments = expression.head, expression.items[1:]
    if operator not in ("and", "or", "not", "<=", ">=", "<", ">", "="):
        raise expression.error(f"{quoted(operator)} is not supported. Use and, or, not, <=, >=, <, > or =.")
    if len(arguments) < (1 if operator.isalpha() else 2) or (operator == "not" and len(arguments) > 1):
        raise expression.error(f"{operator!r} cannot take {len(arguments)} argument(s).")
    if operator == "not":
        return _formula(arguments[0], expression, names, not holds)
    if operator in ("and", "or"):
        return Junction((operator == "and") == holds, [_formula(one, expression, names, holds) for one in arguments])
    sums = [_term(argument, expression, names) for argument in arguments]
    pairs = [] if ">" in operator else list(pairwise(sums))
    pairs += [] if "<" in operator else pairwise(reversed(sums))
    return Junction(holds, [_compare(*pair, expression, strict="=" not in operator, holds=holds) for pair in pairs])


def _declare(command: Form, names: _Names) -> None:
    match command.items:
        case ["declare-const", str(name), "Real"] | ["declare-fun", str(name), Form(_, []), "Real"]:
            if not (parts := _VARIABLE.fullmatch(name)):
                raise command.error(f"inputs are named X_0, X_1, ... and outputs Y_0, Y_1, ..., not {quoted(name)}.")
            names[name] = Variable(parts[1], int(parts[2]))
        case _:
            raise command.error("a declaration has the form (declare-const X_0 Real).")


def _declared(letter: str, names: _Names) -> int:
    count = sum(variable.letter == letter for variable in names.values())
    for place in range(max(count, 1)):
        if f"{letter}_{place}" not in names:
            raise InputError(f"{letter}_{place} is not declared.")
    return count


def parse_property(text: str) -> Property:
    """The property that the text states."""
    names: _Names = {}
    assertions = []
    for command in parse(text):
        if command.head in ("declare-const", "declare-fun"):
            _declare(command, names)
        elif command.head == "assert":
            if len(command.items) != 2:
                raise command.error("'assert' takes one formula. Is a ')' misplaced?")
            assertions.append(_formula(command.items[1], command, names))
        elif command.head not in _IGNORED:
            raise command.error(f"the command {quoted(command.head)} is not part of VNN-LIB 1.0.")
    return normal_form(assertions, _declared("X", names), _declared("Y", names))


def read_property(path: Path) -> Property:
    """The property in a VNN-LIB file."""
    content = read_limited(path, MOST_MEGABYTES)
    text = from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=10).best()
    if text is None or "\0" in str(text):
        raise InputError(f"{str(path)!r} is not a VNN-LIB file: it is not text. Give the network first.")
    try:
        return parse_property(str(text))
    except InputError as error:
        raise InputError(f"In {str(path)!r}, {error}") from None
