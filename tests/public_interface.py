"""Describes what is public. `python -m tests.public_interface` writes that beside this file."""

import dataclasses
import enum
import inspect
import re
from importlib import import_module
from pathlib import Path

from jarilo.cli import COMMANDS, _Parser
from jarilo.compression.stage import STAGES
from jarilo.workflows.settings import Settings

FILE = Path(__file__).with_suffix(".txt")
ROOT = Path(__file__).parents[1]
# None stands for the module's __all__.
MODULES = {
    "jarilo": None,
    "jarilo.cluster": "RankError",
    "jarilo.compression": None,
    "jarilo.compression.marina": None,
    "jarilo.compression.tensor_encoding": None,
    "jarilo.data": None,
    "jarilo.ddp": None,
    "jarilo.errors": "BuildError DeviceError DivergenceError GraphError JariloError "
    "JariloTypeError JariloValueError",
    "jarilo.units": None,
    "jarilo.units.rates": "ArbitraryStep Exponential Fixed Inverse StepExponential "
    "WarmupConstantDecay WarmupCosine",
    "jarilo.units.updates": None,
    "jarilo.workflows.comparison": None,
}
# Private members whose names the manual uses for something else.
NAMESAKES = {
    "geometry",
    "input_shapes",
    "kernel_device",
    "key",
    "of",
    "root",
    "settings",
    "shapes",
    "words",
    "zeros",
}


def description():
    lines = ["# Written by `python -m tests.public_interface`. See docs/contributing.md."]
    public = {
        module: {name: getattr(import_module(module), name) for name in _names(module)}
        for module in MODULES
    }
    homes = {}
    for module, things in public.items():
        for name, thing in things.items():
            homes.setdefault(thing, f"{module}.{name}")
    words = _words_of_the_manual()
    for module, things in public.items():
        lines += ["", f"[{module}]"]
        for name, thing in things.items():
            if inspect.ismodule(thing):
                continue
            if homes[thing] != f"{module}.{name}":
                lines.append(f"{name} = {homes[thing]}")
            elif inspect.isclass(thing):
                lines += _class(name, thing, homes, words)
            else:
                lines.append(name + _signature(thing))
    lines += ["", "[settings of fit]", *_settings(), "", "[stages of a spec]", *_stages()]
    for name in COMMANDS:
        import_module(f"jarilo.cli.{name}").add_arguments(parser := _Parser(add_help=False))
        lines += ["", f"[jarilo {name}]", *map(_argument, parser._actions)]
    return "\n".join(lines) + "\n"


def _names(module):
    return sorted(MODULES[module].split() if MODULES[module] else import_module(module).__all__)


def _words_of_the_manual():
    """Those in its code. The pages for contributors name private things too."""
    pages = {*ROOT.glob("docs/*.md"), ROOT / "README.md"}
    pages -= {ROOT / "docs" / "architecture.md", ROOT / "docs" / "contributing.md"}
    text = "\n".join(page.read_text(encoding="utf-8") for page in sorted(pages))
    code = re.findall(r"```.*?```|`[^`]+`", text, re.DOTALL)
    return set(re.findall(r"\w+", " ".join(code))) - NAMESAKES


def _class(name, kind, homes, words):
    """Members that it takes from a public base stand under that base."""
    bases = [base for base in kind.__mro__[1:] if base in homes or base in (ValueError, TypeError)]
    nearest = [x for x in bases if not any(y is not x and issubclass(y, x) for y in bases)]
    title = f"class {name}({', '.join(x.__name__ for x in nearest)})".removesuffix("()")
    if issubclass(kind, enum.Enum):
        return [title, *(f"    {x.name} = {x.value!r}" for x in kind)]
    lines = [title]
    if issubclass(kind, tuple):
        lines.append(f"    __new__{_signature(kind)}")
    for member in sorted(dir(kind)):
        if member in ("__init__", "__call__") or (member in words and member[0] != "_"):
            line = _member(kind, member)
            if line and all(line != _member(base, member) for base in bases):
                lines.append(f"    {line}")
    return lines


def _member(kind, name):
    thing = inspect.getattr_static(kind, name, None)
    if isinstance(thing, property):
        return name
    if not (inspect.isfunction(thing) or isinstance(thing, classmethod | staticmethod)):
        return None
    return name + _signature(getattr(kind, name), _passed_on(kind) if name == "__init__" else ())


def _passed_on(kind):
    """The keywords that constructors hand up to their bases, as `**settings`."""
    first, *others = (vars(x)["__init__"] for x in kind.__mro__ if "__init__" in vars(x))
    found, parameters = {}, inspect.signature(first).parameters
    for constructor in others:
        if not any(x.kind is x.VAR_KEYWORD for x in parameters.values()):
            break
        parameters = inspect.signature(constructor).parameters
        found = {**{k: x for k, x in parameters.items() if x.kind is x.KEYWORD_ONLY}, **found}
    own = inspect.signature(first).parameters
    return [x for name, x in sorted(found.items()) if name not in own]


def _signature(function, more=()):
    """Without annotations, which each Python prints in its own way."""
    parameters = sorted(
        [*inspect.signature(function).parameters.values(), *more], key=lambda x: x.kind
    )
    plain = [
        x.replace(
            annotation=x.empty, default=x.empty if x.default is x.empty else _Shown(x.default)
        )
        for x in parameters
        if x.name != "self"
    ]
    return str(inspect.Signature(plain))


class _Shown:
    def __init__(self, value):
        self.value = value

    def __repr__(self):
        if hasattr(self.value, "__name__"):
            return self.value.__name__
        return "..." if repr(self.value).startswith("<") else repr(self.value)


def _settings():
    return [f"{x.name} = {_Shown(x.default)!r}" for x in dataclasses.fields(Settings)]


def _stages():
    """Tests define stages of their own, which join the same table."""
    ours = {name: x for name, x in STAGES.items() if x.__module__.startswith("jarilo.")}
    return [name + _signature(ours[name]) for name in sorted(ours)]


def _argument(action):
    words = action.option_strings or ([] if action.nargs != "?" else ["optional"])
    if action.nargs != 0:
        words = [*words, "|".join(action.choices) if action.choices else action.metavar]
    return " ".join(words) + (" ..." if action.nargs == "+" else "")


if __name__ == "__main__":
    FILE.write_text(description(), encoding="utf-8")
