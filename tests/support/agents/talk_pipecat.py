"""A Pipecat pipeline on its OpenAI realtime service, with a tool."""

import asyncio

import caller
from pipecat.adapters.schemas.tools_schema import ToolsSchema
from pipecat.frames import frames
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineParams, PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import LLMContextAggregatorPair
from pipecat.processors.frame_processor import FrameProcessor
from pipecat.services.openai.realtime.llm import OpenAIRealtimeLLMService
from pipecat.workers.runner import WorkerRunner


class Loudspeaker(FrameProcessor):
    def __init__(self, person):
        super().__init__()
        self._person = person

    async def process_frame(self, frame, direction):
        await super().process_frame(frame, direction)
        if isinstance(frame, frames.TTSAudioRawFrame):
            self._person.hear(frame.audio)
        elif isinstance(frame, frames.TTSStoppedFrame):
            self._person.end_of_answer()
        await self.push_frame(frame, direction)


async def get_weather(params, city: str):
    """Look up a city's weather."""
    await params.result_callback(await caller.get_weather(city))


async def main():
    person, errors, started = caller.Caller(), [], asyncio.Event()
    model = OpenAIRealtimeLLMService(
        base_url=f"{caller.URL.replace('http', 'ws')}/realtime",
        api_key="unused",
        settings=OpenAIRealtimeLLMService.Settings(system_instruction=caller.INSTRUCTIONS),
    )
    user, assistant = LLMContextAggregatorPair(LLMContext(tools=ToolsSchema([get_weather])))
    pipeline = Pipeline([user, model, Loudspeaker(person), assistant])
    worker = PipelineWorker(pipeline, params=PipelineParams(audio_in_sample_rate=caller.RATE))
    worker.add_event_handler("on_pipeline_started", lambda *_: started.set())
    worker.add_event_handler("on_pipeline_error", lambda _, frame: errors.append(frame))
    await (runner := WorkerRunner()).add_workers(worker)
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(runner.run())
        await started.wait()
        await worker.queue_frame(frames.LLMRunFrame())
        async for frame in person.microphone():
            assert not errors, errors
            await worker.queue_frame(frames.InputAudioRawFrame(frame, caller.RATE, 1))
        await worker.queue_frame(frames.EndFrame())


caller.run(main)
