from agents import Agent, RunConfig, Runner, function_tool


@function_tool
def forecast(city: str) -> str:
    """Tell the weather in a city."""
    return f"Snow in {city}"


agent = Agent(name="weather", model="gpt-6-luna", tools=[forecast])
config = RunConfig(tracing_disabled=True)


async def answer(prompt):
    return (await Runner.run(agent, prompt, run_config=config)).final_output
