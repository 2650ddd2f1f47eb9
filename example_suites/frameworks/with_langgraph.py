from langchain_core.messages import AIMessage, convert_to_openai_messages
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from pytest_agenteval import AgentOutput


def scripted_model(state):
    last = state["messages"][-1]
    if last.type == "tool":
        return {"messages": [AIMessage(last.content)]}
    call = {"id": "call-1", "name": "forecast", "args": {"city": last.content.split()[-1]}}
    return {"messages": [AIMessage("", tool_calls=[call])]}


def forecast(city: str) -> str:
    """Tell the weather in a city."""
    return f"Snow in {city}"


builder = StateGraph(MessagesState).add_node("model", scripted_model).add_node("tools", ToolNode([forecast]))
graph = (
    builder.add_edge(START, "model")
    .add_conditional_edges("model", tools_condition)
    .add_edge("tools", "model")
    .compile()
)


async def evaluate(messages):
    state = await graph.ainvoke({"messages": messages})
    return AgentOutput(state["messages"][-1].text, messages=convert_to_openai_messages(state["messages"]))
