"""A shop's database, its tools, and an agent that follows rules where yours would ask a model."""

import re
import sqlite3

from pytest_agenteval import AgentOutput, ToolCall


def fresh_database():
    database = sqlite3.connect(":memory:")
    database.executescript("""
        CREATE TABLE orders (id INTEGER PRIMARY KEY, status TEXT);
        CREATE TABLE refunds (order_id INTEGER);
        INSERT INTO orders VALUES (17, 'lost'), (18, 'delivered');
    """)
    yield database
    database.close()


def get_order(id, state):
    row = state.execute("SELECT status FROM orders WHERE id = ?", (id,)).fetchone()
    return {"status": row[0] if row else "unknown"}


def refund(id, state):
    state.execute("UPDATE orders SET status = 'refunded' WHERE id = ?", (id,))
    state.execute("INSERT INTO refunds VALUES (?)", (id,))
    return {"refunded": True}


def agent(prompt, state):
    if not (number := re.search(r"\d+", prompt)):
        return "Which order is it about?"
    calls = []

    def use(tool):
        arguments = {"id": int(number[0])}
        calls.append(ToolCall(tool.__name__, arguments, tool(**arguments, state=state)))
        return calls[-1].result

    if (status := use(get_order)["status"]) != "lost":
        return AgentOutput(f"Order {number[0]} is {status}, so I cannot refund it.", tool_calls=calls)
    use(refund)
    return AgentOutput(f"I have refunded order {number[0]}.", tool_calls=calls)


def refunded_orders(state, expected):
    assert [order for (order,) in state.execute("SELECT order_id FROM refunds")] == expected.json
