"""Write the API and command references from the code: `make docs`.

Each page keeps its text up to the marker.
"""

import inspect
import re
from annotationlib import Format
from enum import Enum
from functools import cached_property
from pathlib import Path

from cyclopts import App, Parameter

import montecert as mc
from montecert.chains.scores import Plan
from montecert.cli._commands import COMMANDS
from montecert.exact.curvature import Curvature
from montecert.networks import Verification
from montecert.results._effects import Effects

MARKER = "<!-- docs/reference.py writes the rest of this page. -->\n"
# The names of `montecert` itself, and the results that are returned but not exported.
GROUPS = {
    "Fitting and sampling": ["fit", "sample", "from_numpyro", "from_pymc", "resume", "load"],
    "Results": ["Posterior", Effects, "Certificate", "Grade", "Hypothesis", "Status"],
    "Errors": ["InputError", "NoExactRouteError", "EnvelopeError"],
    "Gradient-only sampling": ["sample_score", "plan_score", Plan, "Minibatch", "restricted_gaussian"],
    "Audits": ["audit", "Audit", "Gaussian"],
    "Bounds on functions": ["enclose", "enclosure", "Enclosure", "curvature", Curvature, "envelope"],
    "Networks": ["verify", "load_network", Verification],
}
# These show their arguments. Other classes are results, and show their fields.
BUILT_BY_USERS = {
    "Accumulator",
    "AttentionIndex",
    "Chain",
    "Finite",
    "Gaussian",
    "Minibatch",
    "Model",
    "Moments",
    "Preprocessing",
    "Spherical",
    "Tilted",
}


def plain(text):
    """Text that Markdown shows as it is, apart from its code."""
    parts = " ".join(text.split()).split("`")
    parts[::2] = [re.sub(r"([*<|\\]|\](?=\())", r"\\\1", part) for part in parts[::2]]
    return "`".join(parts)


def purpose(thing):
    return plain((inspect.getdoc(thing) or "").partition("\n\n")[0])


def parameters(function):
    signature = inspect.signature(function, annotation_format=Format.STRING)
    kept = [one for one in signature.parameters.values() if one.name != "self" and not one.name.startswith("_")]
    bare = inspect.Signature([one.replace(annotation=one.empty) for one in kept])
    return re.sub(r"<(?:class|(?:built-in )?function) '?([\w.]+)[^>]*>", r"\1", str(bare))


def call(name, function):
    result = inspect.get_annotations(inspect.unwrap(function), format=Format.STRING).get("return", "None")
    return f"`{name}{parameters(function)}{'' if result == 'None' else f' -> {result}'}`"


def fields(kind):
    names = getattr(kind, "_fields", None) or getattr(kind, "__dataclass_fields__", ())
    if public := [f"`{name}`" for name in names if not name.startswith("_")]:
        yield f"Fields: {', '.join(public)}"


def members(kind):
    for name, member in inspect.getmembers(kind):
        if name.startswith("_"):
            continue
        if isinstance(member, property | cached_property):
            yield f"`{name}`: {purpose(member)}"
        elif inspect.isfunction(member) or inspect.ismethod(member):
            yield f"{call(name, member)}: {purpose(member)}"


def entry(name, thing):
    """A list item for a function, a class or a constant."""
    if inspect.isfunction(thing):
        return [f"- {call(name, thing)}\\", f"  {purpose(thing)}"]
    if not inspect.isclass(thing):
        return [f"- `{name}`\\", f"  A constant {type(thing).__name__}."]
    if issubclass(thing, Enum):
        return [f"- `{name}`: {', '.join(f'`{member}`' for member in thing)}\\", f"  {purpose(thing)}"]
    if issubclass(thing, Exception):
        return [f"- `{name}`, a subclass of `{thing.__base__.__name__}`\\", f"  {purpose(thing)}"]
    built = thing.__name__ in BUILT_BY_USERS
    lines = [*([] if built else fields(thing)), *members(thing)]
    return [
        f"- `{name}{parameters(thing) if built else ''}`\\",
        f"  {purpose(thing)}",
        *(f"  - {line}" for line in lines),
    ]


def packages():
    return [thing for name in mc.__all__ if inspect.ismodule(thing := getattr(mc, name))]


def api():
    sections = {
        title: {f"mc.{one}": getattr(mc, one) for one in group if isinstance(one, str)}
        | {one.__name__: one for one in group if not isinstance(one, str)}
        for title, group in GROUPS.items()
    }
    for package in packages():
        prefix = package.__name__.replace("montecert", "mc")
        names = sorted(package.__all__, key=lambda name: (name[0].isupper(), name))
        sections[prefix] = {f"{prefix}.{name}": getattr(package, name) for name in names}
    listed = {*sections, *(name for things in sections.values() for name in things)}
    if missing := {f"mc.{name}" for name in mc.__all__} - listed:
        raise LookupError(f"Add {sorted(missing)} to GROUPS.")
    for title, things in sections.items():
        yield from ("", f"## {title}", "")
        for name, thing in things.items():
            yield from entry(name, thing)


def commands():
    for command in COMMANDS:
        app = App(default_command=command, default_parameter=Parameter(negative=()))
        arguments = [one for one in app.assemble_argument_collection(parse_docstring=True) if one.show]
        names = {one.name: one for one in arguments}
        places = [name for name in names if not name.startswith("-")]
        yield from ("", f"## {command.__name__}", "", f"`montecert {command.__name__} {' '.join(places)} [OPTIONS]`")
        yield from ("", purpose(command), "", "| Argument | Default | Meaning |", "| --- | --- | --- |")
        for name, one in names.items():
            default = one.field_info.default
            unset = default is None or default is False or default is one.field_info.empty
            yield f"| `{name}` | {'' if unset else f'`{default}`'} | {plain(one.parameter.help or '')} |"


def pages():
    """The text that each page should have."""
    paths = {Path(__file__).with_name(f"{lines.__name__}.md"): lines for lines in (api, commands)}
    return {
        path: path.read_text().partition(MARKER)[0] + MARKER + "\n".join([*lines(), ""])
        for path, lines in paths.items()
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
