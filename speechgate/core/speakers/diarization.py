"""The diarization pipeline: follows a transcription, and labels its words with their speakers."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from speechgate.audio.decode import decode
from speechgate.audio.recording import Recording, in_worker
from speechgate.audio.separation import ChannelSurvey
from speechgate.audio.tracks import TrackChoice
from speechgate.audio.windows import Window
from speechgate.core.concurrency import cancel_all
from speechgate.core.errors import InvalidRequestError
from speechgate.core.models import LoadedModel
from speechgate.core.requests.record import Record
from speechgate.core.scheduling.cpu_work import RunOnCpu
from speechgate.core.speakers.attribution import labelled, speakers_of, words_of
from speechgate.core.speakers.clustering import Clustering, match
from speechgate.core.speakers.encoder import Pieces, SpeakerEncoder
from speechgate.core.speakers.references import bad_reference, read_reference
from speechgate.core.speakers.scoring import Labels
from speechgate.core.stt.recognizer import RecognitionOptions
from speechgate.core.stt.segments import Segment
from speechgate.core.stt.transcription import Transcription

_SEGMENTS_PER_STEP = 500


@dataclass(frozen=True)
class SpeakerOptions:
    label: Callable[[int], str]
    """The label of the nth channel, or of the nth unknown voice to speak."""
    fewest: int = 1
    most: int | None = None
    names: Sequence[str] = ()
    references: Sequence[str] = ()
    """A sample of the voice of each of `names`, as a data URL."""


class Diarization:
    """Await `start`, read `segments` to their end, and pass them all to `finish`."""

    def __init__(
        self,
        model: LoadedModel[SpeakerEncoder] | None,
        run_on_cpu: RunOnCpu[Any],
        record: Record,
        options: SpeakerOptions,
    ) -> None:
        """With no model, speakers are told apart only by channel."""
        self._model, self._run_on_cpu, self._record = model, run_on_cpu, record
        self._options, self._by_channel = options, True
        self._references: list[Pieces] = []
        self._windows: list[tuple[int, asyncio.Future[Pieces]]] = []
        """Each window's channel and pieces."""

    @property
    def labels_at_once(self) -> bool:
        """Whether `segments` come labelled. Voices are known only after the whole recording."""
        return self._by_channel and not self._references

    async def start(
        self,
        recording: Recording,
        options: RecognitionOptions,
        transcribe: Callable[[Recording, RecognitionOptions], Transcription],
    ) -> None:
        if self._model:
            self._references = await self._read_references()
            track = TrackChoice(recording.track, [*filter(None, options.languages)])
            survey = ChannelSurvey(in_worker(decode, recording.file, recording.raw, track))
            self._by_channel = self._are_speakers(await self._run(survey.step))
        self.transcription = transcribe(replace(recording, by_channel=self._by_channel), options)
        if not self.labels_at_once:
            self.transcription.on_window = self._follow
            self.transcription.on_next_track = self._drop_windows

    async def segments(self) -> AsyncGenerator[Segment]:
        try:
            async with aclosing(self.transcription.segments()) as segments:
                async for segment in segments:
                    if self.labels_at_once:
                        label = self._options.label(segment.channel)
                        [segment] = labelled(segment, [label] * len(words_of(segment)))
                    yield segment
            await asyncio.gather(*(pieces for _, pieces in self._windows))
        finally:
            cancel_all(pieces for _, pieces in self._windows)

    async def finish(self, segments: list[Segment]) -> list[Segment]:
        """The transcript with every word labelled, and one speaker in each segment."""
        if self.labels_at_once or not segments:
            return segments
        windows = [pieces.result() for _, pieces in self._windows]
        times = np.concatenate([each.times for each in windows])
        if len(times):
            speakers = await self._speakers(windows)
            names = await self._known_names(windows, speakers)
        else:  # one piece stands for speech that the segmentation did not hear
            times, speakers, names = np.zeros((1, 2)), np.zeros(1, np.intp), {}
        unknown = map(self._options.label, count())
        voices = defaultdict(partial(next, unknown), names)

        def label(segment: Segment) -> list[Segment]:
            if not self._by_channel:
                return labelled(segment, [voices[s] for s in speakers_of(segment, times, speakers)])
            name = names.get(segment.channel) or self._options.label(segment.channel)
            return labelled(segment, [name] * len(words_of(segment)))

        transcript: list[Segment] = []
        for at in range(0, len(segments), _SEGMENTS_PER_STEP):
            runs = await self._run(list, map(label, segments[at : at + _SEGMENTS_PER_STEP]))
            transcript += [segment for run in runs for segment in run]
        return transcript

    def _are_speakers(self, channels: int) -> bool:
        """Whether to label by channel, given how many channels have a sound of their own."""
        options = self._options
        # One such channel may hold a whole meeting, unless the caller has named the channels.
        needed = 1 if options.names and not options.references else 2
        return max(needed, options.fewest) <= channels <= (options.most or channels)

    async def _read_references(self) -> list[Pieces]:
        names, urls = self._options.names, self._options.references
        if urls and len(urls) != len(names):
            raise InvalidRequestError(
                f"There are {len(urls)} known_speaker_references and {len(names)} "
                "known_speaker_names. Send one name for each reference.",
                param="known_speaker_names",
            )
        references = []
        for name, url in zip(names, urls, strict=False):
            references.append(await self._submit(await self._run(read_reference, name, url)))
            if not references[-1].embeddings:
                raise bad_reference(name, "has no speech. Send 2 to 10 seconds of that person.")
        return references

    async def _follow(self, window: Window) -> None:
        """Submit a window. Reading waits while too many are unfinished, as each holds its audio."""
        assert self._model
        self._windows.append((window.channel, self._submit(window)))
        if len(self._windows) > (ahead := 2 * self._model.engine.lanes):
            await self._windows[-ahead - 1][1]

    def _drop_windows(self) -> None:
        cancel_all(pieces for _, pieces in self._windows)
        self._windows.clear()

    async def _speakers(self, windows: list[Pieces]) -> Labels:
        """Each piece's speaker."""
        if self._by_channel:
            channels = [channel for channel, _ in self._windows]
            return np.repeat(channels, [len(each.times) for each in windows])
        options = self._options
        clustering = await self._run(Clustering, windows, options.fewest, options.most)
        speakers: Labels = await self._run(clustering.step)
        return speakers

    async def _known_names(self, windows: list[Pieces], speakers: Labels) -> dict[int, str]:
        if not self._references:
            return {}
        matches = await self._run(match, windows, speakers, self._references)
        return {speaker: self._options.names[at] for speaker, at in matches.items()}

    def _submit(self, window: Window) -> asyncio.Future[Pieces]:
        assert self._model
        engine = self._model.engine
        return self._model.scheduler.submit(engine, engine.start(window), self._record)

    def _run(self, work: Callable[..., Any], *arguments: Any) -> asyncio.Future[Any]:
        """Run on a core. Work that returns None is run again, as its next step."""
        return self._run_on_cpu(partial(work, *arguments), self._record)
