"""An MCP server with one tool, on the loopback port in its argument."""

import sys

from mcp.server import MCPServer

server = MCPServer("handbook")


@server.tool()
def opening_hours() -> str:
    return "Nine to five."


if __name__ == "__main__":
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
