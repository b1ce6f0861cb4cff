"""Folders of PNG and JPEG files, as people keep them."""

import hashlib
import logging
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from ccrl_avalanche.common.errors import InputError

log = logging.getLogger(__name__)

ENDINGS = (".png", ".jpg", ".jpeg", ".jpe", ".jfif")
MOST_PIXELS = 150_000_000
"""Above the cameras in common use. Decoding so many takes about 2 GB."""
TURNED = (5, 6, 7, 8)
"""The EXIF orientations that swap height and width."""
GREY = ("1", "L", "LA", "I", "I;16")
"""Pillow's modes without colour."""


@dataclass(frozen=True)
class ImageFiles:
    """Images that are decoded only when they are needed."""

    paths: Sequence[Path]

    def __len__(self) -> int:
        return len(self.paths)

    def shapes(self) -> list[tuple[int, int, int]]:
        """Each one's height, width and channels when upright, from its header."""
        shapes = []
        for path in self.paths:
            with _opened(path) as image:
                # A PNG's orientation may follow its pixels, so asking for it would decode them all.
                turned = "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation) in TURNED
                width, height = image.size[:: -1 if turned else 1]
                shapes.append((height, width, 1 if image.mode in GREY else 3))
        return shapes

    def read(self, index: int, side: int) -> np.ndarray:
        """(height, width, 1 or 3) bytes, upright, and on white where it is transparent.

        A JPEG file may come smaller, but no side falls below `side`.
        """
        with _opened(self.paths[index]) as opened:
            opened.draft(None, (side, side))
            image = ImageOps.exif_transpose(opened)
            if image.mode in ("I", "I;16"):
                return np.rint(np.asarray(image)[..., None] / 257).astype(np.uint8)  # 65,535 / 255
            mode = "L" if image.mode in GREY else "RGB"
            if image.has_transparency_data:
                image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
            return np.atleast_3d(np.array(image.convert(mode)))

    def prints(self) -> np.ndarray:
        """A number for each file's content, by which a copy is known under any name."""
        digests = (hashlib.blake2b(path.read_bytes(), digest_size=8).digest() for path in self.paths)
        return np.frombuffer(b"".join(digests), np.int64)


def image_folders(folder: Path) -> dict[Path, list[Path]]:
    """The images of this folder or, if it has none, of each folder inside it, in the order of their names."""
    images, folders = _contents(folder)
    if images:
        if folders:
            log.warning("%s has images of its own, so the folders inside it are not read.", folder)
        return {folder: images}
    found = {inner: own for inner in folders if (own := _contents(inner)[0])}
    if not found:
        raise InputError(f"{folder} holds no PNG or JPEG files, and nor does a folder directly inside it")
    if empty := [inner.name for inner in folders if inner not in found]:
        log.warning("%s: these folders hold no PNG or JPEG files: %s.", folder, ", ".join(empty))
    return found


def _contents(folder: Path) -> tuple[list[Path], list[Path]]:
    """Its images and folders. Names that start with a dot, and __MACOSX, are a system's own."""
    entries = sorted((one for one in folder.iterdir() if not one.name.startswith((".", "__MACOSX"))), key=_natural)
    folders = [one for one in entries if one.is_dir()]
    files = [one for one in entries if not one.is_dir()]
    images = [one for one in files if one.suffix.lower() in ENDINGS]
    if images and (strays := [one.name for one in files if one.suffix.lower() not in ENDINGS]):
        log.warning("%s: left out %d files that are not PNG or JPEG, such as %s.", folder, len(strays), strays[0])
    return images, folders


def _natural(path: Path) -> tuple[list[str | int], str]:
    """So that frame2 comes before frame10."""
    parts = re.split(r"([0-9]+)", path.name.casefold())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], path.name


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    """Whatever goes wrong with the file, here or in the caller, is blamed on it by name."""
    too_large = f"{path} has more than {MOST_PIXELS:,} pixels, which is the limit"
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(path, formats=("PNG", "JPEG"))
        with image:
            if image.width * image.height > MOST_PIXELS:
                raise InputError(too_large)
            yield image
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise InputError(too_large) from None
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"{path} cannot be read as a PNG or JPEG image; mend or remove it: {error}") from error
