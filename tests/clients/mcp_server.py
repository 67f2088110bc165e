"""An MCP server on standard input and output, with one tool. It notes each call in the file that it is given."""

import json
import sys
from pathlib import Path

TOOL = {
    "name": "tide",
    "description": "The time of high water",
    "inputSchema": {"type": "object", "properties": {"port": {"type": "string"}}, "required": ["port"]},
    "annotations": {"readOnlyHint": True},
}

for line in sys.stdin:
    request = json.loads(line)
    given = request.get("params", {})
    if "id" not in request:
        continue
    if request["method"] == "initialize":
        server = {"name": "harbour", "version": "1"}
        reply = {
            "result": {"protocolVersion": given["protocolVersion"], "capabilities": {"tools": {}}, "serverInfo": server}
        }
    elif request["method"] == "tools/list":
        reply = {"result": {"tools": [TOOL]}}
    elif request["method"] == "tools/call":
        with Path(sys.argv[1]).open("a") as calls:
            print(json.dumps(given["arguments"]), file=calls)
        reply = {"result": {"content": [{"type": "text", "text": "High water is at noon."}]}}
    else:
        reply = {"error": {"code": -32601, "message": "There is no such method."}}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
