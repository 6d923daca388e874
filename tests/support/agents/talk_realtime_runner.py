"""The Agents SDK's RealtimeRunner, with a tool."""

import asyncio

import caller
from agents import function_tool, set_tracing_disabled
from agents.realtime import RealtimeAgent, RealtimeRunner


async def listen(session, person):
    async for event in session:
        assert event.type != "error", event.error
        if event.type == "audio":
            person.hear(event.audio.data)
        elif event.type == "audio_end":
            person.end_of_answer()


async def main():
    set_tracing_disabled(True)
    tools, person = [function_tool(caller.get_weather)], caller.Caller()
    agent = RealtimeAgent(name="Assistant", instructions=caller.INSTRUCTIONS, tools=tools)
    gateway = {"url": f"{caller.URL.replace('http', 'ws')}/realtime", "api_key": "unused"}
    session = await RealtimeRunner(agent).run(model_config=gateway)
    async with session, asyncio.TaskGroup() as tasks:
        listening = tasks.create_task(listen(session, person))
        async for frame in person.microphone():
            await session.send_audio(frame)
        listening.cancel()


caller.run(main)
