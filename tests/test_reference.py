"""The API reference is up to date and names every export, and the docstrings are complete."""

import inspect
import re
import runpy
from pathlib import Path

import pytest

import kelpdist as kd
import kelpdist.compat.v1 as tf

DOCS = Path(__file__).parents[1] / "docs"


def committed():
    return {page.name: page.read_text("utf-8") for page in DOCS.glob("reference/*.md")}


def exports(module, prefix):
    public = [name for name in vars(module) if not name.startswith("_")]
    for name in [*getattr(module, "__all__", public), *["torch"] * (prefix == "kd")]:
        yield f"{prefix}.{name}", (thing := getattr(module, name))
        if inspect.ismodule(thing):
            yield from exports(thing, f"{prefix}.{name}")


def described(docstring):
    """The names under ``Args:``."""
    section = re.search(r"^Args:\n((?: .*\n?|\n)*)", inspect.cleandoc(docstring or ""), re.M)
    entries = re.findall(r"^ {4}([\w*, ]+):(?: |\n {5,})\S", section[1], re.M) if section else []
    return set(re.findall(r"\w+", " ".join(entries)))


def gaps(thing):
    """What the docstring of a function or a class lacks."""
    if not thing.__doc__:
        return ["a docstring"]
    if thing is kd.Tensor:  # Ops make tensors; users do not.
        return []
    function, sources = (
        (thing.__init__, thing.mro()) if inspect.isclass(thing) else (thing, [thing])
    )
    if not inspect.isfunction(function):
        return []
    known = {"self"}.union(*(described(source.__doc__) for source in sources))
    return [name for name in inspect.signature(function).parameters if name not in known]


def test_the_reference_is_up_to_date():
    fresh, old = runpy.run_path(str(DOCS / "generate_reference.py"))["pages"](), committed()
    stale = sorted(name for name in fresh | old if fresh.get(name) != old.get(name))
    assert not stale, f"Run `make reference`, and commit docs/reference. Stale: {', '.join(stale)}"


@pytest.mark.parametrize(("module", "prefix"), [(kd, "kd"), (tf, "tf")], ids=["kd", "tf"])
def test_the_reference_has_an_entry_for_every_export(module, prefix):
    entries = set(re.findall(r"^(?:#+ `)?((?:kd|tf)\.[\w.]+)", "".join(committed().values()), re.M))
    paths = [path for path, _ in exports(module, prefix)]
    assert len(paths) > 250
    assert [path for path in paths if path not in entries] == []


def test_public_functions_and_classes_describe_their_arguments():
    found = {path: gaps(thing) for path, thing in exports(kd, "kd") if callable(thing)}
    lines = [f"{path} lacks {', '.join(lacking)}" for path, lacking in found.items() if lacking]
    assert not lines, "\n".join(["Complete these docstrings:", *lines])


def test_gaps_are_found():
    class Base:
        """A base.

        Args:
            size: How large.
            empty:

        Attributes:
            rate: Not an argument.
        """

    class Bare(Base):
        pass

    class Derived(Base):
        """It mentions rate: in passing.

        Args:
            **options: Others.
        """

        def __init__(self, size, rate, empty, **options):
            pass

    assert gaps(Bare) == ["a docstring"]
    assert gaps(Derived) == ["rate", "empty"]
