"""Clips: video files, or folders of frames. A model gets frames that are spread evenly over the whole clip."""

from collections import defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING

from runner.datasets.base import Picture, Sample
from runner.datasets.files import VIDEOS, PictureFile
from runner.errors import RunError, first_line
from runner.hashing import hash_value
from runner.libraries import require

if TYPE_CHECKING:
    from PIL.Image import Image


def spread(length: int, count: int) -> list[int]:
    """The middle of each of `count` equal stretches."""
    return [(2 * part + 1) * length // (2 * count) for part in range(count)]


@dataclass
class VideoFile(PictureFile):
    def frames(self, count: int) -> "list[Image]":
        """In two passes, because a container's own count of frames is often missing or wrong."""
        import av

        try:
            with av.open(self.path) as file:
                length = sum(1 for _ in file.decode(video=0))
            wanted = spread(length, count)
            with av.open(self.path) as file:
                kept = {
                    index: frame.to_image().rotate(frame.rotation, expand=True)
                    for index, frame in enumerate(file.decode(video=0))
                    if index in wanted
                }
            return [kept[index] for index in wanted]
        except (av.FFmpegError, IndexError, KeyError) as error:
            cause = first_line(error) if isinstance(error, av.FFmpegError) else "it has no frames"
            raise RunError(f"Cannot decode the clip '{self.path}': {cause}.") from error


@dataclass
class Frames(Picture):
    pictures: list[Picture]

    def content_hash(self) -> str:
        return hash_value([picture.content_hash() for picture in self.pictures])

    def load(self) -> "Image":
        return self.frames(1)[0]

    def frames(self, count: int) -> "list[Image]":
        return [self.pictures[index].load() for index in spread(len(self.pictures), count)]


def suited(samples: list[Sample], clips: bool) -> list[Sample]:
    """For a model that takes clips, each video file is one, or else each folder of pictures within a class's folder."""
    videos = [s for s in samples if isinstance(s.picture, PictureFile) and s.id.lower().endswith(VIDEOS)]
    if not clips:
        if len(videos) == len(samples):
            raise RunError(f"There are only clips, such as '{videos[0].id}', and this model takes pictures.")
        return [sample for sample in samples if not sample.id.lower().endswith(VIDEOS)]
    if videos:
        require("av", extra="video")
        return [Sample(s.id, VideoFile(vars(s.picture)["path"]), s.label) for s in videos]
    folders: dict[str, list[Sample]] = defaultdict(list)
    for sample in sorted(samples, key=lambda sample: (len(sample.id), sample.id)):  # so that frame 10 follows 9
        folders[sample.id.rpartition("/")[0] if sample.id.count("/") > 1 else sample.id].append(sample)
    return [
        Sample(name, Frames([frame.picture for frame in frames]), frames[0].label)
        if name != frames[0].id
        else frames[0]
        for name, frames in sorted(folders.items())
    ]
