"""torchvision's published weights, by name, through torch's hub cache."""

import hashlib
from collections.abc import Callable
from http.client import HTTPException
from pathlib import Path

import torch

from flowkit.core.errors import InputError
from flowkit.io.files import opened

BASE_URL = "https://download.pytorch.org/models/"
NAMED_WEIGHTS = {
    "raft-large": "raft_large_C_T_SKHT_V2-ff5fadd5.pth",
    "raft-small": "raft_small_C_T_V2-01064c6d.pth",
}
"""Each file name ends with the start of its SHA-256."""


def fetch(name: str, notify: Callable[[str], None] | None = None) -> Path:
    """The cached file for a name, downloaded if need be. Its hash is checked every time."""
    path = Path(torch.hub.get_dir(), "checkpoints", NAMED_WEIGHTS[name])
    url, expected = BASE_URL + path.name, path.stem.rpartition("-")[2]
    if not path.exists():
        if notify:
            notify(f"Downloading {url} to {path}")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            torch.hub.download_url_to_file(url, str(path), expected, progress=False)
        except (OSError, HTTPException, RuntimeError) as error:
            raise InputError(
                f"{name}: cannot be downloaded ({error}). Fetch {url} and save it as {path}"
            ) from error
    with opened(path) as stream:
        if not hashlib.sha256(stream.read()).hexdigest().startswith(expected):
            raise InputError(f"its SHA-256 does not start with {expected}; replace it with {url}")
    return path
