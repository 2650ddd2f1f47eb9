"""A stand-in for a model, so that this example needs no key. With a real model, delete this file.

Like a model, it knows the tools only by what the server says of them. It picks the one whose description shares the
most words with the question.
"""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


def words(text):
    return set(re.findall(r"[a-z]{4,}", text.lower()))


def reply_to(request):
    last = request["messages"][-1]
    if last["role"] == "tool":
        return {"role": "assistant", "content": last["content"]}
    tools = [tool["function"] for tool in request["tools"]]
    best = max(tools, key=lambda tool: len(words(tool.get("description", "")) & words(last["content"])))
    arguments = json.dumps({"order": int(re.search(r"\d+", last["content"])[0])})
    call = {"id": "1", "type": "function", "function": {"name": best["name"], "arguments": arguments}}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"message": reply_to(request), "finish_reason": "stop"}]}).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="session")
def model_url():
    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
