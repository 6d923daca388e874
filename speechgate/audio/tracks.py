"""Chooses which of a file's audio tracks to read."""

from collections.abc import Sequence

import av
from av.stream import Disposition
from langcodes import Language, tag_distance

from speechgate.audio import AudioError

_MAX_TRIED = 16
"""Each track that is tried may be hours long, so the search for speech has a limit."""
_SECONDARY = Disposition.comment | Disposition.visual_impaired | Disposition.descriptions


class TrackChoice:
    """The track with a given number, or else each track in turn, starting with the likeliest."""

    def __init__(self, number: int | None = None, languages: Sequence[str] = ()) -> None:
        self._number, self._languages = number, languages
        self._tried, self._count = 0, 1
        self.picked = 0, 1
        """The number of the track that is being read, and how many the file has."""

    @property
    def has_next(self) -> bool:
        return self._tried + 1 < self._count

    def advance(self) -> None:
        self._tried += 1
        if self._tried == _MAX_TRIED:
            raise AudioError(
                f"has {self._count} audio tracks, and no speech in the {_MAX_TRIED} that were "
                "tried. Choose one with 'track'."
            )

    def pick(self, tracks: Sequence[av.AudioStream]) -> av.AudioStream:
        if not tracks:
            raise AudioError("has no audio track.")
        indexes = [track.index for track in tracks]
        if self._number is not None:
            if self._number >= len(tracks):
                raise AudioError(
                    f"has no audio track {self._number}. 'track' counts from 0, "
                    f"and the last is {len(tracks) - 1}."
                )
            tracks = [tracks[self._number]]
        if not (usable := [track for track in tracks if track.codec_context]):
            raise av.DecoderNotFoundError(0, "Decoder not found")
        self._count = len(usable)
        if len(usable) > 1:
            usable.sort(key=self._rank, reverse=True)
        track = usable[min(self._tried, len(usable) - 1)]
        self.picked = indexes.index(track.index), len(indexes)
        return track

    def _rank(self, track: av.AudioStream) -> tuple[bool, bool, bool]:
        return (
            any(_same_language(code, track.language) for code in self._languages),
            not track.disposition & _SECONDARY,
            bool(track.disposition & Disposition.default),
        )


def _same_language(code: str, tag: str | None) -> bool:
    """Containers have their own codes, such as `ger` or `deu` for `de`, and `nob` for `no`."""
    try:
        tagged = Language.get((tag or "und")[:35].split(",")[0]).language
        return tagged is not None and tag_distance(code, tagged) <= 1
    except ValueError:
        return False
