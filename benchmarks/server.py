"""A quick stand-in for a chat API on loopback. It adds the two numbers in a prompt, and prints its port."""

import argparse
import asyncio
import json
import re
import time


class Server:
    def __init__(self, options):
        self.options = options
        self.counts = self.fresh_counts()
        self.in_flight = 0
        self.allowance, self.counted_at = options.max_rps, time.monotonic()

    @staticmethod
    def fresh_counts():
        return {"requests": 0, "refused": 0, "peak": 0}

    def admits(self):
        """A bucket that holds one second's worth of requests."""
        now, rate = time.monotonic(), self.options.max_rps
        self.allowance, self.counted_at = min(self.allowance + (now - self.counted_at) * rate, rate), now
        if rate and self.allowance < 1:
            return False
        self.allowance -= 1
        return True

    async def answer(self, body):
        if not body:  # a GET reads the counts, and resets them
            counts, self.counts = self.counts, self.fresh_counts()
            return 200, counts
        self.counts["requests"] += 1
        if not self.admits():
            self.counts["refused"] += 1
            return 429, {"error": {"message": "slow down"}}
        self.in_flight += 1
        self.counts["peak"] = max(self.counts["peak"], self.in_flight)
        if self.options.latency:
            await asyncio.sleep(self.options.latency)
        self.in_flight -= 1
        total = sum(map(int, re.findall(r"\d+", json.loads(body)["messages"][-1]["content"])))
        message = {"role": "assistant", "content": str(total) + " and so on" * (self.options.padding // 10)}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
        return 200, {
            "id": "1",
            "object": "chat.completion",
            "created": 1,
            "model": "m",
            "choices": [choice],
            "usage": usage,
        }

    async def serve(self, reader, writer):
        try:
            while True:
                length = re.search(rb"(?i)content-length: (\d+)", await reader.readuntil(b"\r\n\r\n"))
                status, reply = await self.answer(await reader.readexactly(int(length[1])) if length else b"")
                body = json.dumps(reply).encode()
                head = (
                    b"HTTP/1.1 %d X\r\ncontent-type: application/json\r\nretry-after: 1\r\ncontent-length: %d\r\n\r\n"
                )
                writer.write(head % (status, len(body)) + body)
        except (ConnectionError, asyncio.IncompleteReadError):
            writer.close()


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--latency", type=float, default=0)
    parser.add_argument("--max-rps", type=float, default=0)
    parser.add_argument("--padding", type=int, default=0, help="characters to add to each reply")
    listener = await asyncio.start_server(Server(parser.parse_args()).serve, "127.0.0.1", 0, backlog=2048)
    print(listener.sockets[0].getsockname()[1], flush=True)
    await asyncio.sleep(3600)


if __name__ == "__main__":
    asyncio.run(main())
