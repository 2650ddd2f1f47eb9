"""The MCP server under test. It needs `pip install mcp`."""

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("orders")
ORDERS = {17: "shipped", 18: "packing"}


@server.tool()
def track_order(order: int) -> str:
    """Tell where an order is, and when it will arrive."""
    if order not in ORDERS:
        raise ToolError(f"there is no order {order}")
    return f"Order {order} is {ORDERS[order]}."


@server.tool()
def cancel_order(order: int) -> str:
    """Cancel an order that the customer does not want any more."""
    return f"Order {order} is cancelled."


if __name__ == "__main__":
    server.run()
