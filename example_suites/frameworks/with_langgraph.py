from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition


def forecast(city: str) -> str:
    """Tell the weather in a city."""
    return f"Snow in {city}"


model = ChatOpenAI(model="gpt-6-luna", use_responses_api=True).bind_tools([forecast])
builder = StateGraph(MessagesState)
builder.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
builder.add_node("tools", ToolNode([forecast]))
builder.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
graph = builder.compile()


def answer(messages):
    return graph.invoke({"messages": messages})["messages"][-1].text
