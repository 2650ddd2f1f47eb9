from pydantic_ai import Agent
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from pytest_agenteval import AgentOutput, ToolCall


def scripted_model(messages, info):
    last = messages[-1].parts[-1]
    if last.part_kind == "tool-return":
        return ModelResponse([TextPart(last.content)])
    return ModelResponse([ToolCallPart("forecast", {"city": last.content.split()[-1]})])


agent = Agent(FunctionModel(scripted_model))


@agent.tool_plain
def forecast(city: str) -> str:
    return f"Snow in {city}"


async def evaluate(prompt):
    result = await agent.run(prompt)
    parts = [part for message in result.new_messages() for part in message.parts]
    calls = [ToolCall(part.tool_name, part.args_as_dict()) for part in parts if part.part_kind == "tool-call"]
    usage = {"input_tokens": result.usage.input_tokens, "output_tokens": result.usage.output_tokens}
    return AgentOutput(result.output, tool_calls=calls, metadata={"usage": usage})
