"""Models by their name on the Hugging Face hub, or from a folder."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from ns_splat.errors import InputError

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@contextmanager
def loading(name: str, flag: str) -> Iterator[Any]:
    """Yields `transformers`, quietened. What goes wrong in the block becomes a line that says what to do."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield transformers
    except InputError:
        raise
    except Exception as error:  # The hub, its HTTP client and the weights' readers share no base class.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"the model {name} could not be loaded ({cause}). Without a connection, fetch it elsewhere with "
            f"`hf download NAME --local-dir FOLDER`, and pass {flag} FOLDER"
        ) from error


def pretrained(kind: Any, name: str, **options: Any) -> Any:
    """`kind.from_pretrained`, which would otherwise make up the weights that are missing."""
    model, loaded = kind.from_pretrained(name, output_loading_info=True, **options)
    if loaded["missing_keys"]:
        raise InputError(f"{name}: it is not a {kind.__name__}: it lacks {min(loaded['missing_keys'])}")
    return model.float().requires_grad_(False)


def fingerprint(name: str) -> list[Any]:
    """For a cache's key, without loading the model: it changes when a local model does."""
    path = Path(name)
    files = sorted(path.iterdir()) if path.is_dir() else [path] * path.is_file()
    return [name, *((file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files)]


def prepared(
    picture: Float[Tensor, "h w 3"], height: int, width: int, statistics: tuple[tuple[float, ...], ...] = IMAGENET
) -> Float[Tensor, "1 3 height width"]:
    """Resized and normalised."""
    batch = F.interpolate(picture.permute(2, 0, 1)[None], (height, width), mode="bilinear", antialias=True)
    mean, deviation = batch.new_tensor(statistics)[..., None, None]
    return (batch - mean) / deviation
