"""Writes docs/reference from the docstrings and the commands' help: ``make reference``.

The imported package says what is exported, since factories make many of the ops. Types are read
from the source with griffe, so that an alias keeps its name. Nothing in the pages may depend on
the version of Python or on the machine.
"""

import argparse
import ast
import functools
import importlib.util
import inspect
import json
import re
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any
from unittest import mock

import griffe

import kelpdist as kd
import kelpdist.compat.v1 as tf
from kelpdist import cli
from kelpdist.cli.parsing import Parser

FOLDER = Path(__file__).parent / "reference"
WIDTH = 100
NOTICE = "<!-- Written by `make reference` from the source. Edit that, not this page. -->"
TOPICS = {
    "kelpdist": "models, sessions, graphs, variables, gradients and ranks",
    "ops": "the functions on tensors, such as `kd.matmul`",
    "fft": "`kd.fft`",
    "layers": "`kd.layers`",
    "activations": "`kd.activations`",
    "initializers": "`kd.initializers`",
    "regularizers": "`kd.regularizers`",
    "losses": "`kd.losses`",
    "metrics": "`kd.metrics`",
    "optimizers": "`kd.optimizers` and `kd.optimizers.schedules`",
    "callbacks": "`kd.callbacks`",
    "data": "`kd.data`",
    "utils": "`kd.utils`",
    "summary": "`kd.summary`",
    "onnx": "`kd.onnx`",
    "torch": "`kd.torch`",
    "errors": "`kd.errors`",
    "compat": "`kelpdist.compat.v1`, with TensorFlow 1's names",
    "commands": "the `kelpdist` command and its flags",
}
# A function from one of these is listed under ops.
OP_MODULES = ("kelpdist.ops.", "kelpdist.nn.", "kelpdist.optimizers.")
PUBLIC_PATHS = """\
## What is public

- The names that `import kelpdist as kd` exports, and those of the modules among them, as in
  `kd.layers.Dense`, `from kelpdist import layers` or `from kelpdist.optimizers import schedules`.
- `kelpdist.compat.v1` and the modules that it exports.
- The commands: `kelpdist COMMAND`, `python -m kelpdist COMMAND` and `python -m kelpdist.train`.

These pages list all of them. Every other path is internal and may change in any release, even if
Python lets you import it: write `kd.matmul` and `kd.losses`, not `kelpdist.ops.matmul` and
`kelpdist.nn.losses`."""
TYPES = """\
## Types

Signatures use these names for what an argument may be. They are not exported. `ArrayLike` is
numpy's: anything that `np.asarray` takes."""


def is_ours(thing: Any) -> bool:
    return (getattr(thing, "__module__", None) or "").startswith("kelpdist")


def exports(module: ModuleType, prefix: str) -> Iterator[tuple[str, Any]]:
    """What the module and the modules in it export, under the paths that users write."""
    names = getattr(module, "__all__", None) or [
        name for name, thing in vars(module).items() if is_ours(thing) and name[0] != "_"
    ]
    if prefix == "kd":
        names = [*names, "torch"]
    found = [(f"{prefix}.{name}", getattr(module, name)) for name in sorted(names, key=str.lower)]
    yield from found
    for path, thing in found:
        if inspect.ismodule(thing):
            yield from exports(thing, path)


# Types and signatures.


@functools.cache
def source_of(name: str) -> griffe.Module:
    file = Path(importlib.util.find_spec(name).origin)
    return griffe.visit(name, file, file.read_text("utf-8"))


@functools.cache
def lines_of(module: griffe.Module) -> list[str]:
    return module.filepath.read_text("utf-8").splitlines()


@functools.cache
def functions_in(module: griffe.Module) -> dict[int, ast.FunctionDef]:
    """By their first lines. Unlike griffe's members, these include the functions in factories."""
    nodes = ast.walk(ast.parse("\n".join(lines_of(module))))
    return {
        min(each.lineno for each in [node, *node.decorator_list]): node
        for node in nodes
        if isinstance(node, ast.FunctionDef)
    }


def definition_of(dotted: str, module: griffe.Module) -> griffe.Object | None:
    """The class or the alias of ours that a name in ``module`` stands for."""
    first, _, rest = dotted.partition(".")
    member = module.members.get(first)
    if member is None or not member.is_alias:
        return member
    if not member.target_path.startswith("kelpdist."):
        return None
    home, _, name = member.target_path.rpartition(".")
    if rest:
        imported = getattr(importlib.import_module(home), name)
        return definition_of(rest, source_of(imported.__name__))
    return definition_of(name, source_of(home))


def default_text(value: Any) -> str:
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, tuple):
        return f"({', '.join(map(default_text, value))}{',' * (len(value) == 1)})"
    if isinstance(value, list):
        return f"[{', '.join(map(default_text, value))}]"
    if value is None or isinstance(value, (bool, int, float)):
        return re.sub(r"e-0(\d)", r"e-\1", repr(value))
    return getattr(value, "__name__", None) or getattr(value, "name", "...")


def call_text(name: str, parameters: Iterable[str], result: str = "") -> str:
    parameters, arrow = list(parameters), f" -> {result}" * bool(result)
    if len(line := f"{name}({', '.join(parameters)}){arrow}") <= WIDTH:
        return line
    return "\n".join([f"{name}(", *(f"    {each}," for each in parameters), f"){arrow}"])


def parameters_of(thing: Any, is_method: bool = False) -> list[inspect.Parameter]:
    if inspect.isclass(thing):
        if "__signature__" in vars(thing):  # It was made from a function.
            return list(thing.__signature__.parameters.values())
        thing, is_method = thing.__init__, True
    if not isinstance(thing, FunctionType):
        return []
    return list(inspect.signature(thing).parameters.values())[is_method:]


def starred(parameter: inspect.Parameter) -> str:
    stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}
    return stars.get(parameter.kind, "") + parameter.name


def parameter_texts(parameters: list[inspect.Parameter], types: dict[str, str]) -> Iterator[str]:
    has_star = False
    for each in parameters:
        if each.kind == each.KEYWORD_ONLY and not has_star:
            yield "*"
        has_star = each.kind in (each.VAR_POSITIONAL, each.KEYWORD_ONLY)
        text, equals = starred(each), "="
        if each.name in types:
            text, equals = f"{text}: {types[each.name]}", " = "
        yield text if each.default is each.empty else text + equals + default_text(each.default)


# Docstrings.


def own_docstring(thing: Any) -> str:
    text = vars(thing).get("__doc__") if inspect.isclass(thing) else thing.__doc__
    return inspect.cleandoc(text or "")


@functools.cache
def sections_of(docstring: str) -> list[griffe.DocstringSection]:
    options = {"returns_multiple_items": False, "returns_named_value": False, "warnings": False}
    return griffe.parse_google(griffe.Docstring(docstring), **options) if docstring else []


def markdown(text: str) -> str:
    """A docstring's prose. Outside code, nothing in it is meant as emphasis or as a tag."""

    def convert(found: re.Match[str]) -> str:
        if found["inline"]:
            return f"`{found['inline']}`"
        return f"\\{found[0]}" if found[0] in "*<" else found[0]

    text = re.sub(r"::$", ":", text, flags=re.M)
    code = r"^```.*?^```|(?<=\n\n)(?: {4}[^\n]*(?:\n|\Z))+|``(?P<inline>.+?)``|`[^`]+`"
    return re.sub(rf"{code}|[*<]", convert, text, flags=re.M | re.S)


def bullet(names: str, text: str) -> str:
    label = ", ".join(f"`{name}`" for name in names.split(", "))
    return f"- {label}: " + markdown(text).replace("\n", "\n  ").replace("\n  \n", "\n\n")


def described_arguments(docstring: str) -> dict[str, str]:
    return {
        name.strip(" *"): item.description
        for section in sections_of(docstring)
        if section.kind.value == "parameters"
        for item in section.value
        for name in item.name.split(",")
    }


def argument_list(parameters: list[inspect.Parameter], docstrings: list[str]) -> str:
    """Each argument, in the words of the first docstring that describes it."""
    described: dict[str, str] = {}
    for docstring in reversed(docstrings):
        described |= described_arguments(docstring)
    rows = {starred(each): described.get(each.name) for each in parameters}
    # Keywords that go through ** are in no signature.
    named = {each.name for each in parameters}
    rows |= {k: v for k, v in described_arguments(docstrings[0]).items() if k not in named}
    return "\n".join(bullet(name, text) for name, text in rows.items() if text)


def body(docstring: str, arguments: str = "") -> Iterator[str]:
    """The docstring as Markdown, with the list of arguments after the opening prose."""
    sections = sections_of(docstring)
    if sections and sections[0].kind.value == "text":
        yield markdown(sections[0].value)
        sections = sections[1:]
    if arguments:
        yield from ("**Arguments:**", arguments)
    for section in sections:
        kind, value = section.kind.value, section.value
        if kind == "text":
            yield markdown(value)
        elif kind in ("returns", "yields"):
            # griffe takes what comes before a colon for a type.
            parts = filter(None, (value[0].annotation, value[0].description))
            yield f"**{kind.title()}:** {markdown(': '.join(map(str, parts)))}"
        elif kind in ("raises", "warns", "attributes"):
            yield f"**{kind.title()}:**"
            names = (getattr(item, "name", item.annotation) for item in value)
            yield "\n".join(map(bullet, map(str, names), (item.description for item in value)))
        elif kind == "admonition":
            yield f"**{section.title}:**"
            is_code = value.annotation == "example"
            yield fenced(value.description) if is_code else markdown(value.description)
        elif kind == "examples":
            yield "**Examples:**"
            yield from (fenced(text) for _, text in value)
        elif kind != "parameters":
            raise ValueError(f"The reference cannot show a section of {kind}:\n{docstring}")


def fenced(code: str, language: str = "python") -> str:
    return code if code.startswith("```") else f"```{language}\n{code}\n```"


def page(title: str, *blocks: str) -> str:
    return "\n\n".join(filter(None, [NOTICE, f"# {title}", *blocks])) + "\n"


def link(label: str, path: str) -> str:
    return f"[`{label}`](#{path.lower().replace('.', '').replace(' ', '-')})"


def members_of(cls: type) -> Iterator[tuple[str, Any]]:
    """The class's own methods and properties, less the overrides that add no words."""
    for name, member in vars(cls).items():
        if isinstance(member, (staticmethod, classmethod)):
            member = getattr(cls, name)
        elif not isinstance(member, (FunctionType, property, functools.cached_property)):
            continue
        if callable(member) and not member.__qualname__.startswith(f"{cls.__qualname__}."):
            continue  # An op that the class computes with.
        is_special = name.startswith("__") and name != "__init__"
        is_override = any(hasattr(base, name) for base in cls.__bases__)
        if name.startswith("_") and not is_special:
            continue
        if own_docstring(member) or not (is_special or is_override):
            yield name, member
    for base in cls.__bases__:
        if base.__name__.endswith("Mixin") and is_ours(base):
            yield from members_of(base)


class Reference:
    """Renders the pages of ``kd``, and collects the types that their signatures mention."""

    def __init__(self) -> None:
        self.exports = dict(exports(kd, "kd"))
        self.classes = {
            thing: path
            for path, thing in self.exports.items()
            if inspect.isclass(thing) and not self.original_of(path)
        }
        self.types: dict[str, griffe.Object] = {}

    def original_of(self, path: str) -> str | None:
        """The path of the class for which this is only another name, if it is."""
        thing = self.exports[path]
        own = f"{path.rpartition('.')[0]}.{getattr(thing, '__name__', '')}"
        is_alias = inspect.isclass(thing) and own != path and self.exports.get(own) is thing
        return own if is_alias else None

    def type_text(self, annotation: Any, module: griffe.Module) -> str:
        def shorten(found: re.Match[str]) -> str:
            if found[0].startswith("'"):
                return found[0].replace("'", '"')
            if (target := definition_of(found[0], module)) is None:
                return found[0]
            self.types[target.path] = target
            return target.name

        return re.sub(r"'[^']*'|[A-Za-z_][\w.]*", shorten, str(annotation))

    def annotations(self, function: Any) -> dict[str, str]:
        """The types of the parameters and of ``return``, as the source spells them."""
        if not isinstance(function := inspect.unwrap(function), FunctionType):
            return {}
        module = source_of(function.__globals__["__name__"])
        if (node := functions_in(module).get(function.__code__.co_firstlineno)) is None:
            return {}
        arguments = (each for each in ast.walk(node.args) if isinstance(each, ast.arg))
        written = {each.arg: each.annotation for each in arguments} | {"return": node.returns}
        types = {
            name: self.type_text(griffe.get_expression(each, module, parse_strings=True), module)
            for name, each in written.items()
            if each is not None
        }
        if any("contextmanager" in ast.unparse(each) for each in node.decorator_list):
            types["return"] = types["return"].replace("Iterator", "ContextManager")
        return types

    def function(self, name: str, function: Any, is_method: bool = False) -> Iterator[str]:
        parameters, types = parameters_of(function, is_method), self.annotations(function)
        yield fenced(call_text(name, parameter_texts(parameters, types), types.get("return", "")))
        docstring = own_docstring(function)
        yield from body(docstring, argument_list(parameters, [docstring]))

    def class_(self, path: str, cls: type) -> Iterator[str]:
        name, docstrings = (
            path.rpartition(".")[2],
            [*map(own_docstring, filter(is_ours, cls.mro()))],
        )
        # Ops make tensors; users do not.
        parameters = [] if cls is kd.Tensor else parameters_of(cls)
        if parameters:
            types = self.annotations(cls.__init__)
            yield fenced(call_text(name, parameter_texts(parameters, types)))
        yield from body(docstrings[0], argument_list(parameters, docstrings))
        if bases := list(self.bases(cls, page_of(path, cls))):
            yield f"Extends {' and '.join(bases)}."
        members = dict(members_of(cls))
        properties = {k: v for k, v in members.items() if not callable(v)}
        if properties:
            yield "**Properties:**"
            yield "\n".join(self.property_(*each) for each in properties.items())
        for key, member in members.items():
            if key not in properties:
                yield f"### `{path}.{key}`"
                if isinstance(inspect.getattr_static(cls, key), FunctionType):
                    yield from self.function(key, member, is_method=True)
                else:
                    function = getattr(member, "__func__", member)
                    yield from self.function(key, function, is_method=function is not member)

    def bases(self, cls: type, here: str) -> Iterator[str]:
        """The nearest bases that users can name."""
        for base in cls.__bases__:
            if path := self.classes.get(base):
                there = page_of(path, base)
                yield link(path, path).replace("(#", "(#" if there == here else f"({there}.md#")
            elif is_ours(base):
                yield from self.bases(base, here)
            elif issubclass(base, BaseException):
                yield f"`{base.__name__}`"

    def property_(self, name: str, member: Any) -> str:
        kind = self.annotations(getattr(member, "fget", None) or member.func).get("return")
        facts = [f"`{kind}`"] * bool(kind) + ["can be set"] * bool(getattr(member, "fset", None))
        text = bullet(name, own_docstring(member)).removesuffix(": ")
        return text.replace(f"`{name}`", f"`{name}` ({', '.join(facts)})", 1) if facts else text

    def entry(self, path: str, thing: Any) -> Iterator[str]:
        yield f"## `{path}`"
        if inspect.ismodule(thing):
            yield from body(own_docstring(thing))
        elif original := self.original_of(path):
            yield f"Another name for {link(original, original)}."
        elif inspect.isclass(thing):
            yield from self.class_(path, thing)
        elif callable(thing):
            yield from self.function(path.rpartition(".")[2], thing)
        else:
            yield f"A `{type(thing).__name__}`."

    def module_page(self, name: str) -> str:
        own = {path: thing for path, thing in self.exports.items() if page_of(path, thing) == name}
        if module := own.pop(f"kd.{name}", None):
            title, opening = f"`kd.{name}`", list(body(own_docstring(module)))
        else:
            title, opening = (
                name.replace("ops", "Ops"),
                [f"{TOPICS[name][0].upper()}{TOPICS[name][1:]}."],
            )
        stem = f"kd.{name}." if module else "kd."
        index = ",\n".join(link(path.removeprefix(stem), path) for path in own)
        see = "The [index](README.md#types) explains the types in the signatures."
        entries = [block for each in own.items() for block in self.entry(*each)]
        return page(title, *opening, see, index, *entries)

    def index_page(self) -> str:
        """Call it last, when all signatures have been seen."""
        rows = [f"| [{name}]({name}.md) | {topic} |" for name, topic in TOPICS.items()]
        table = "\n".join(["| page | what it lists |", "| --- | --- |", *rows])
        exported = {f"{cls.__module__}.{cls.__name__}" for cls in self.classes}
        explained: dict[str, str] = {}
        # An alias may bring up others.
        while left := self.types.keys() - exported - explained.keys():
            explained |= {path: self.explanation(self.types[path]) for path in left}
        types = "\n".join(sorted(set(explained.values()), key=str.lower))
        return page("API reference", table, PUBLIC_PATHS, TYPES, types)

    def explanation(self, target: griffe.Object) -> str:
        summary = target.docstring.value.split("\n\n")[0] if target.docstring else ""
        if target.is_class:
            return bullet(target.name, summary or outline(target))
        lines, row = lines_of(target.module), target.lineno - 1
        comments = [lines[row].partition("  # ")[2]]
        while lines[row := row - 1].startswith("# "):
            comments.insert(0, lines[row][2:])
        statement = ast.parse("\n".join(lines[target.lineno - 1 : target.endlineno])).body[0]
        value = griffe.get_expression(statement.value, target.module, parse_strings=True)
        is_variable = str(value).startswith(("TypeVar(", "ParamSpec("))
        meaning = "any type" if is_variable else f"`{self.type_text(value, target.module)}`"
        words = markdown(summary or " ".join(comments))
        return f"- `{target.name}`: {meaning}. {words}".rstrip()


def outline(cls: griffe.Class) -> str:
    """Says what a protocol or a dict of keywords holds, if it has no docstring."""
    actual = getattr(importlib.import_module(cls.module.name), cls.name)
    if issubclass(actual, dict):
        return f"The keywords {', '.join(f'`{key}`' for key in actual.__annotations__)}."
    return f"An object with {', '.join(f'`{name}`' for name in cls.members if name[0] != '_')}."


def page_of(path: str, thing: Any) -> str:
    parts = path.split(".")
    if len(parts) > 2 or inspect.ismodule(thing):
        return parts[1]
    is_op = inspect.isfunction(thing) and thing.__module__.startswith(OP_MODULES)
    return "ops" if is_op else "kelpdist"


def compat_page() -> str:
    def line(path: str, thing: Any, is_method: bool = False) -> str:
        if not callable(thing):
            return path
        text = f"{path}({', '.join(parameter_texts(parameters_of(thing, is_method), {}))})"
        return textwrap.fill(text, WIDTH, subsequent_indent=" " * 8, break_on_hyphens=False)

    groups: dict[str, list[str]] = {"tf": []}
    for path, thing in exports(tf, "tf"):
        if inspect.ismodule(thing):
            groups[path] = []
            continue
        lines = groups[path.rpartition(".")[0]]
        lines.append(line(path, thing))
        if inspect.isclass(thing):
            own = [base for base in reversed(thing.mro()) if ".compat." in base.__module__]
            members = {name: each for base in own for name, each in vars(base).items()}
            lines += [
                "    " + line(f".{name}", member, is_method=True)
                for name, member in members.items()
                if name[0] != "_" and (name.isupper() or isinstance(member, FunctionType))
            ]
    blocks = [
        block
        for path, lines in groups.items()
        for block in (f"## `{path}`", lines and fenced("\n".join(lines), "text"))
    ]
    see = "[TensorFlow 1 scripts](../tensorflow1.md) says where they differ from TensorFlow's."
    return page("`kelpdist.compat.v1`", *body(own_docstring(tf)), see, *blocks)


# Commands.


def command_parser() -> argparse.ArgumentParser:
    with mock.patch.object(Parser, "parse_args", autospec=True) as parse:
        parse.return_value = argparse.Namespace(command=lambda _: 0)
        cli.main([])
    return parse.call_args.args[0]


def help_text(parser: argparse.ArgumentParser) -> str:
    """What ``--help`` says. argparse's own layout differs between versions of Python."""
    formatter = parser._get_formatter()

    def spelled(action: argparse.Action) -> str:
        default = action.dest.upper() if action.option_strings else action.dest
        if action.nargs == argparse.REMAINDER:
            return f"{action.metavar or default}..."
        values = "" if action.nargs == 0 else formatter._format_args(action, default)
        return f"{', '.join(action.option_strings)} {values}".strip()

    needed = [each for each in parser._actions if each.required or not each.option_strings]
    usage = parser.usage or " ".join([parser.prog, *map(spelled, needed), "[flags]"])
    blocks = [f"usage: {usage}", parser.description]
    for group in parser._action_groups:
        lines = []
        for action in group._group_actions:
            if action.dest == "help" or action.help == argparse.SUPPRESS:
                continue
            text = formatter._expand_help(action) if action.help else ""
            words = textwrap.wrap(text, WIDTH - 28, break_on_hyphens=False)
            if len(flag := f"  {spelled(action)}") > 26 or not words:
                words.insert(0, "")
            lines += [f"{flag:28}{words[0]}".rstrip(), *(" " * 28 + each for each in words[1:])]
        if lines:
            blocks.append("\n".join(filter(None, [f"{group.title}:", group.description, *lines])))
    return "\n\n".join(filter(None, [*blocks, parser.epilog]))


def commands_page() -> str:
    (commands,) = (each for each in command_parser()._actions if isinstance(each.choices, dict))
    rows = [
        f"| {link(each.dest, f'kelpdist {each.dest}')} | {each.help} |"
        for each in commands._choices_actions
    ]
    blocks = [
        block
        for parser in commands.choices.values()
        for block in (f"## `{parser.prog}`", fenced(help_text(parser), "text"))
    ]
    opening = (
        "This is what `kelpdist COMMAND --help` says. `python -m kelpdist` is the same as "
        "`kelpdist`, and\n`python -m kelpdist.train` as `kelpdist train`. `kelpdist --version` "
        "prints the version."
    )
    table = "\n".join(["| command | what it does |", "| --- | --- |", *rows])
    return page("Commands", opening, table, *blocks)


def pages() -> dict[str, str]:
    """The text of each page, by its file's name."""
    reference = Reference()
    names = {page_of(*each) for each in reference.exports.items()}
    if missing := names - TOPICS.keys():
        raise ValueError(f"Add {sorted(missing)} to TOPICS in docs/generate_reference.py.")
    texts = {name: reference.module_page(name) for name in TOPICS if name in names}
    texts |= {"compat": compat_page(), "commands": commands_page()}
    texts["README"] = reference.index_page()
    return {f"{name}.md": text for name, text in texts.items()}


def main() -> None:
    texts = pages()
    for file in FOLDER.glob("*.md"):
        file.unlink()
    for name, text in texts.items():
        (FOLDER / name).write_text(text, "utf-8")


if __name__ == "__main__":
    main()
