"""A picture side by side with itself, under the truth and under each one's answer."""

from colorsys import hsv_to_rgb
from typing import TYPE_CHECKING

import numpy as np

from runner.datasets.classes import Classes
from runner.tasks.boxes import CLASS, SCORE

if TYPE_CHECKING:
    from PIL.Image import Image
    from PIL.ImageDraw import ImageDraw

SIDE, BAR = 480, 22
SHOWN_SCORE, SHOWN_BOXES = 0.3, 20


def masks(picture: "Image", answers: dict[str, np.ndarray], classes: Classes) -> "Image":
    """Class 0, the usual background, and ignored pixels keep their colours."""
    from PIL import Image, ImageDraw

    base, panels = _fitted(picture), {}
    colours = np.array([_colour(index) for index in range(classes.count)], np.uint8)
    for who, answer in answers.items():
        cells = np.asarray(Image.fromarray(answer.astype(np.int32)).resize(base.size, Image.Resampling.NEAREST))
        tinted = np.where(cells[..., None] > 0, 0.4 * np.asarray(base) + 0.6 * colours[cells], np.asarray(base))
        panels[who] = Image.fromarray(tinted.astype(np.uint8))
        counts = np.bincount(cells[cells > 0])
        for line, index in enumerate(index for index in np.argsort(-counts)[:6].tolist() if counts[index]):
            _tag(ImageDraw.Draw(panels[who]), (4, 4 + 16 * line), classes.name(index), index)
    return _side_by_side(panels)


def boxes(picture: "Image", answers: dict[str, np.ndarray], classes: Classes | None) -> "Image":
    """The confident detections, or else the best three."""
    from PIL import ImageDraw

    panels = {}
    for who, found in answers.items():
        panels[who] = panel = _fitted(picture)
        pen, count = ImageDraw.Draw(panel), int((found[:, SCORE] >= SHOWN_SCORE).sum()) or 3
        for row in found[: None if who == "truth" else min(count, SHOWN_BOXES)][::-1]:
            corners, index = np.sort(row[:4].reshape(2, 2), axis=0) * panel.width / picture.width, int(row[CLASS])
            pen.rectangle(corners.ravel().tolist(), outline=_colour(index), width=2)
            name = classes.name(index) if classes else f"class {index}"
            _tag(pen, tuple(corners[0] + 2), name if who == "truth" else f"{name} {row[SCORE]:.2f}", index)
    return _side_by_side(panels)


def _fitted(picture: "Image") -> "Image":
    factor = SIDE / max(picture.size)
    return picture.convert("RGB").resize(
        (max(1, round(picture.width * factor)), max(1, round(picture.height * factor)))
    )


def _colour(index: int) -> tuple[int, ...]:
    return tuple(round(255 * part) for part in hsv_to_rgb(index * 0.618 % 1, 0.75, 1))


def _tag(pen: "ImageDraw", at: tuple, text: str, index: int) -> None:
    left, top, right, bottom = pen.textbbox(at, text, font_size=12)
    pen.rectangle((left - 2, top - 2, right + 2, bottom + 2), fill=_colour(index))
    pen.text(at, text, fill="black", font_size=12)


def _side_by_side(panels: dict[str, "Image"]) -> "Image":
    from PIL import Image, ImageDraw

    width, height = next(iter(panels.values())).size
    sheet = Image.new("RGB", (len(panels) * (width + 6) - 6, height + BAR), "white")
    for position, (who, panel) in enumerate(panels.items()):
        sheet.paste(panel, (position * (width + 6), BAR))
        ImageDraw.Draw(sheet).text((position * (width + 6) + 2, 2), who, fill="black", font_size=15)
    return sheet
