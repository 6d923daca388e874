"""LiveKit's AgentSession on its OpenAI realtime model, with a tool, outside a room."""

import asyncio
import time

import caller
from livekit import rtc
from livekit.agents import Agent, AgentSession, function_tool, utils
from livekit.agents.voice import io
from livekit.plugins import openai


class Microphone(io.AudioInput):
    def __init__(self, person):
        super().__init__(label="microphone")
        self._frames = person.microphone()

    async def __anext__(self):
        frame = await anext(self._frames)
        return rtc.AudioFrame(frame, caller.RATE, 1, len(frame) // 2)


class Loudspeaker(io.AudioOutput):
    """Takes as long as a real one, so that LiveKit can tell how much was played."""

    def __init__(self, person):
        capabilities = io.AudioOutputCapabilities(pause=False)
        super().__init__(label="loudspeaker", capabilities=capabilities, sample_rate=caller.RATE)
        self._person, self._began, self._seconds, self._timer = person, 0, 0, None

    async def capture_frame(self, frame):
        await super().capture_frame(frame)
        if not self._seconds:
            self._began = time.time()
            self.on_playback_started(created_at=self._began)
        self._seconds += frame.duration
        self._person.hear(bytes(frame.data))

    def flush(self):
        super().flush()
        left = self._began + self._seconds - time.time()
        self._timer = asyncio.get_running_loop().call_later(left, self._stop, False)

    def clear_buffer(self):
        self._stop(True)

    def _stop(self, interrupted):
        if self._timer:
            self._timer.cancel()
        if played := min(self._seconds, time.time() - self._began):
            self._seconds = 0
            self.on_playback_finished(playback_position=played, interrupted=interrupted)
            self._person.end_of_answer()


async def main():
    person, errors = caller.Caller(), []
    agent = Agent(instructions=caller.INSTRUCTIONS, tools=[function_tool(caller.get_weather)])
    async with utils.http_context.open():
        model = openai.realtime.RealtimeModel(base_url=caller.URL, api_key="unused")
        session = AgentSession(
            llm=model,
            turn_handling={"turn_detection": "realtime_llm"},  # LiveKit's own may call its cloud
            aec_warmup_duration=None,  # it would mute the caller for the answer's first 3 s
        )
        session.input.audio, session.output.audio = Microphone(person), Loudspeaker(person)
        session.on("error", errors.append)
        await session.start(agent, record=False)
        while not person.finished:
            assert not errors, errors
            await asyncio.sleep(0.1)
        await session.aclose()


caller.run(main)
