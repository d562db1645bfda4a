"""Config files: a job's flags as TOML. A relative path in one starts at the file's own folder."""

import argparse
import sys
from pathlib import Path
from typing import Any

from kelpdist import checks, files
from kelpdist.cli import parsing
from kelpdist.cli.job.flags import FLAGS, Flag
from kelpdist.cli.job.own_model import Source
from kelpdist.cli.parsing import UsageError

VERSION = 1
HEADING = "# Written by kelpdist train. To run this job again: kelpdist train --config THIS_FILE\n"
# A flag on the command line also overrides the keys that it would clash with.
_REPLACES = {
    "val-data": ("val-split", "split-by", "split-time"),
    "val-split": ("val-data",),
    "split-by": ("val-data", "split-time"),
    "split-time": ("val-data", "split-by"),
}


def merged(given: argparse.Namespace) -> argparse.Namespace:
    """The flags, over the config file, over the defaults that do not depend on the data."""
    stored = {} if given.config is None else read(given.config)
    for flag_name, replaced in _REPLACES.items():
        if getattr(given, FLAGS[flag_name].attribute) is not None:
            stored = {name: x for name, x in stored.items() if name not in replaced}
    options = argparse.Namespace()
    for name, flag in FLAGS.items():
        value = getattr(given, flag.attribute)
        value = stored.get(name, flag.default) if value is None else value
        setattr(options, flag.attribute, tuple(value) if flag.is_list else value)
    return options


def read(path: Path) -> dict[str, Any]:
    table = _load(path)
    version = table.pop("version", VERSION)
    if type(version) is not int or not 1 <= version <= VERSION:
        raise UsageError(
            f"{path} has the version {version!r}, and this kelpdist reads whole numbers up to "
            f"{VERSION}. If a later kelpdist wrote it, upgrade."
        )
    values: dict[str, Any] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            raise UsageError(f"{path} has a section [{key}]. Put all keys at the top, without one.")
        if (name := key.replace("_", "-")) not in FLAGS:
            hint = checks.suggestion(name, FLAGS) or " The keys are the flags of `kelpdist train`."
            raise UsageError(f"{path} has the unknown key {key!r}.{hint}")
        if name in values:
            raise UsageError(f"{path} sets {name} twice. Remove one of the two lines.")
        try:
            values[name] = _anchored(_parsed(FLAGS[name], value), path.parent)
        except argparse.ArgumentTypeError as error:
            raise UsageError(f"{path}, key {key}: {error}") from None
    return values


def _load(path: Path) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        return tomllib.loads(path.read_bytes().decode("utf-8-sig"))
    except OSError as error:
        raise UsageError(f"Cannot read the config file {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text, as TOML must be. Save it as that.") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(
            f'{path} is not valid TOML: {error}. Lines look like epochs = 5 or model = "mlp".'
        ) from None


def _parsed(flag: Flag, value: Any) -> Any:
    """A value passes the same checks as the flag's text would."""
    if not flag.is_list:
        return flag.parse(_as_text(value))
    items = value if isinstance(value, list) else parsing.listed(_as_text(value))
    return [flag.parse(_as_text(item)) for item in items]


def _as_text(value: Any) -> str:
    if isinstance(value, (bool, list, dict)):
        raise argparse.ArgumentTypeError(f"it must be one number or text, got {value!r}.")
    return str(value)


def _anchored(value: Any, folder: Path) -> Any:
    if isinstance(value, Source):
        return value._replace(file=folder / value.file)
    return folder / value if isinstance(value, Path) else value


def write(path: Path, options: argparse.Namespace) -> None:
    """All but the run folder, so that running it again makes a new one."""
    import tomli_w

    table: dict[str, Any] = {"version": VERSION}
    for name, flag in FLAGS.items():
        value = _anchored(getattr(options, flag.attribute), Path.cwd())
        if name != "out" and value not in (None, ()):
            table[name] = str(value) if isinstance(value, (Path, Source)) else value
    lines = (_line(tomli_w.dumps({name: value})) for name, value in table.items())
    with files.replacing(path) as temporary:
        temporary.write_text(HEADING + "".join(lines), "utf-8", "replace")


def _line(entry: str) -> str:
    """The library gives each item of a list a line. A line break within text is escaped."""
    return entry.replace(",\n]", "]").replace("[\n    ", "[").replace(",\n    ", ", ")
