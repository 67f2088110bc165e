"""Regenerates the awkward pictures, sizes and resamplings in tests/fixtures/vision. Needs what vision.py needs."""

import struct
import zlib
from pathlib import Path
from unittest import mock

import numpy as np
import transformers
from PIL import ExifTags, Image, ImageOps
from vision import FOLDER, write_json
from vision_families import GEMMA4_PROCESSOR, IDEFICS3, PIXTRAL_PROCESSOR, QWEN_PROCESSOR

SMOLVLM = {"size": {"longest_edge": 2048}, "max_image_size": {"longest_edge": 512}}
PROCESSORS = {
    "smolvlm": {**IDEFICS3.files["preprocessor_config.json"], **SMOLVLM},
    "gemma4": GEMMA4_PROCESSOR,
    "qwen3vl": QWEN_PROCESSOR,
    "qwen35": QWEN_PROCESSOR,
    "mistral3": PIXTRAL_PROCESSOR,
}
SIZES = [
    *[(1, 1), (2, 3), (15, 17), (101, 67), (333, 777), (512, 512), (513, 511), (640, 480), (300, 900), (1920, 1080)],
    *[(1179, 2556), (4032, 3024), (3024, 4032), (5712, 4284), (2049, 2047), (1541, 1540), (2048, 513)],
    # Halfway between two multiples of 32, where Python rounds to the even one.
    *[(336, 368), (400, 1040)],
    *[(37, 1001), (10000, 50), (10001, 50), (50, 10000), (5000, 1), (1, 5000)],
]


def patches() -> Image.Image:
    """Six flat colours, each as large as a JPEG's block."""
    colours = [[(220, 30, 30), (30, 200, 60), (40, 60, 220)], [(240, 220, 40), (20, 20, 20), (150, 150, 150)]]
    return Image.fromarray(np.array(colours, np.uint8).repeat(16, 0).repeat(16, 1))


def write_deep_png(path: Path, pixels: np.ndarray) -> None:
    """Pillow cannot write RGB of 16 bits."""
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)
    header = struct.pack(">IIBBBBB", pixels.shape[1], pixels.shape[0], 16, 2, 0, 0, 0)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"]
    framed = [struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks]
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


def as_seen(path: Path) -> Image.Image:
    picture = ImageOps.exif_transpose(Image.open(path))
    if picture.mode == "I;16":
        # Pillow's own conversion clips at 255.
        picture = Image.fromarray((np.array(picture) >> 8).astype(np.uint8))
    seen = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return seen.convert("RGB")


def write_awkward(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    plain, exif = patches(), Image.Exif()
    for orientation in range(2, 9):
        exif[ExifTags.Base.Orientation] = orientation
        plain.save(folder / f"jpeg-orientation-{orientation}.jpg", exif=exif, quality=95, subsampling=0)
    plain.save(folder / "png-orientation-8.png", exif=exif)
    exif[ExifTags.Base.Orientation] = 6
    plain.save(folder / "webp-orientation-6.webp", exif=exif, lossless=True)

    alpha = np.tile(np.repeat(np.array([0, 64, 128, 255], np.uint8), 12), (32, 1))
    clear = Image.fromarray(np.dstack([np.array(plain) * (alpha > 0)[..., None], alpha]))
    clear.save(folder / "rgba.png")
    clear.save(folder / "webp-alpha.webp", lossless=True)
    clear.convert("LA").save(folder / "grey-alpha.png")
    plain.quantize(6).save(folder / "palette.png", transparency=bytes([0, 128, 255, 255, 255, 255]))
    plain.save(folder / "colour-key.png", transparency=(20, 20, 20))
    plain.convert("L").save(folder / "grey.png")
    plain.convert("L").save(folder / "jpeg-grey.jpg", quality=95)
    # The low byte differs from the high, and is near enough to it that rounding and truncating agree.
    deep = np.array(plain, np.uint16) * 257 ^ 15
    Image.fromarray(deep[..., 1]).save(folder / "grey-16.png")
    write_deep_png(folder / "rgb-16.png", deep)

    inks = 255 - np.array(plain)
    black = inks.min(2, keepdims=True) // 2
    Image.frombytes("CMYK", plain.size, np.dstack([inks - black, black]).tobytes()).save(
        folder / "cmyk.jpg", quality=95
    )
    plain.save(folder / "progressive.jpg", progressive=True, quality=95)
    plain.save(folder / "lossy.webp", quality=90)
    plain.save(folder / "lossless.webp", lossless=True)
    later = {"save_all": True, "append_images": [ImageOps.invert(plain)], "duration": 100}
    plain.save(folder / "animated.gif", **later)
    plain.save(folder / "webp-animated.webp", lossless=True, **later)
    plain.crop((0, 0, 1, 1)).save(folder / "one-pixel.png")
    for path in [path for path in folder.iterdir() if ".expected" not in path.name]:
        seen = as_seen(path)
        seen.info.clear()
        seen.save(path.with_suffix(".expected.png"), optimize=True)


def resizes(settings: dict, size: tuple[int, int]) -> list[tuple[int, int]] | None:
    """The sizes that the processor asks Pillow for, in turn."""
    kind = getattr(transformers, settings["image_processor_type"].removesuffix("Fast") + "Pil")
    # PixtralProcessor gives its image processor the side of two patches.
    merged = {"patch_size": 2 * settings["patch_size"]} if settings is PIXTRAL_PROCESSOR else {}
    processor, asked = kind(**{**settings, "do_rescale": False, "do_normalize": False}), []

    def resize(picture: Image.Image, size: tuple[int, int], *_arguments: object, **_options: object) -> Image.Image:
        if min(size) < 1:
            raise ValueError("Pillow refuses an empty picture")
        asked.append(size)
        return Image.new(picture.mode, size)

    with mock.patch.object(Image.Image, "resize", resize):
        try:
            pixels = np.zeros((3, size[1], size[0]), np.uint8)
            processor(images=[pixels], input_data_format="channels_first", **merged)
        except ValueError as error:
            print(f"{kind.__name__} refuses {size}: {error}")
            return None
    return asked or [size]


def write_sizes() -> None:
    found = {}
    for name, settings in PROCESSORS.items():
        cases = []
        for size in SIZES:
            asked = resizes(settings, size)
            cases.append({"size": size, "resized": asked[0] if asked and name != "smolvlm" else asked})
        found[name] = {"settings": settings, "cases": cases}
    write_json(FOLDER / "sizes.json", found)


def write_resampled(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    noise, cases = Image.fromarray(np.random.default_rng(0).integers(256, size=(23, 37, 3), dtype=np.uint8)), []
    noise.save(folder / "noise.png")
    for kind in ["bilinear", "bicubic", "lanczos"]:
        for size in [(16, 16), (64, 40), (50, 9)]:
            file = f"{folder.name}/{kind}-{size[0]}x{size[1]}.png"
            noise.resize(size, Image.Resampling[kind.upper()]).save(FOLDER / file, optimize=True)
            cases.append({"filter": kind, "size": size, "expected": file})
    write_json(FOLDER / "resample.json", {"source": f"{folder.name}/noise.png", "cases": cases})


if __name__ == "__main__":
    write_awkward(FOLDER / "awkward")
    write_resampled(FOLDER / "resample")
    write_sizes()
