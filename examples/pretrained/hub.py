"""Where a pretrained model's files come from: a folder of yours, or the Hugging Face hub."""

from pathlib import Path


def add_flags(parser, example):
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--folder", type=Path, help="a folder that holds the model's files")
    source.add_argument("--hub", metavar="NAME", help=f"a model to download, such as {example}")


def folder_of(options, files):
    """Only --hub touches the network. The library's cache lets one rank of a machine download."""
    folder = options.folder
    if folder is None:
        from huggingface_hub import snapshot_download

        folder = Path(snapshot_download(options.hub, allow_patterns=files))
    if missing := [name for name in files if not (folder / name).is_file()]:
        raise SystemExit(f"{options.hub or folder} lacks {' and '.join(missing)}.")
    return folder
