"""The Agents SDK's VoicePipeline with its defaults. A last argument says static or streamed."""

import asyncio
import os
import sys

import caller
import numpy as np
from agents import Agent, set_tracing_disabled
from agents.voice import AudioInput, SingleAgentVoiceWorkflow, StreamedAudioInput, VoicePipeline


async def stream(person, audio):
    async for frame in person.microphone():
        await audio.add_audio(np.frombuffer(frame, np.int16))
    await audio.add_audio(None)


async def main():
    os.environ.update(OPENAI_BASE_URL=caller.URL, OPENAI_API_KEY="unused")
    set_tracing_disabled(True)
    agent = Agent(name="Assistant", instructions=caller.INSTRUCTIONS)
    person, answer = caller.Caller(interrupts=False), bytearray()
    async with asyncio.TaskGroup() as tasks:
        if sys.argv[4] == "streamed":
            tasks.create_task(stream(person, audio := StreamedAudioInput()))
        else:
            audio = AudioInput(np.frombuffer(caller.QUESTION, np.int16))
        result = await VoicePipeline(workflow=SingleAgentVoiceWorkflow(agent)).run(audio)
        async for event in result.stream():
            if event.type == "voice_stream_event_audio":
                answer += event.data.tobytes()
            elif event.type == "voice_stream_event_lifecycle" and event.event == "turn_ended":
                person.finished = True
    caller.ANSWER.write_bytes(answer)


caller.run(main)
