"""A small search service, which ranks documents by the words that they share with the question."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

DOCUMENTS = {
    "returns": "You can return an item within 30 days.",
    "refunds": "Refunds reach your account in a week.",
    "shipping": "Standard shipping is free.",
    "abroad": "Shipping abroad can take two weeks.",
    "warranty": "The warranty will cover faults for two years.",
    "gift-cards": "A gift card will never expire.",
}


def search(query):
    wanted = set(re.findall(r"\w{4,}", query.lower()))
    shared = {id: len(wanted.intersection(re.findall(r"\w+", text.lower()))) for id, text in DOCUMENTS.items()}
    return [{"id": id, "text": DOCUMENTS[id]} for id in sorted(shared, key=shared.get, reverse=True) if shared[id]]


class Search(BaseHTTPRequestHandler):
    def do_POST(self):
        hits = search(json.loads(self.rfile.read(int(self.headers["content-length"])))["query"])
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"answer": hits[0]["text"] if hits else "I do not know.", "hits": hits}).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="session")
def search_url():
    with ThreadingHTTPServer(("127.0.0.1", 0), Search) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
