"""An HTTP server on 127.0.0.1 that can be slow, fail, and cut its answers off."""

import asyncio
import contextlib
import json
import threading
from dataclasses import dataclass, field


@dataclass
class Seen:
    method: str
    path: str
    headers: dict
    body: dict

    @property
    def model(self):
        return self.body.get("model")

    @property
    def prompt(self):
        return self.body["messages"][-1]["content"]


@dataclass
class Answer:
    body: object = b""
    status: int = 200
    headers: dict = field(default_factory=dict)
    delay: float = 0
    fault: str | None = None  # "reset" or "cut"


def chat(text, *, finish="stop", model="served-1", **message):
    choice = {"index": 0, "message": {"role": "assistant", "content": text, **message}}
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 1,
        "model": model,
        "choices": [choice | {"finish_reason": finish, "logprobs": None}],
        "usage": {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15},
    }


def verdict(score):
    return f"<reasoning>As it seems.</reasoning><score>{score}</score>"


class Server:
    """`handler` takes a `Seen`, and returns an `Answer`, a JSON body, or a chat reply's text.

    It is also a proxy, to other ports of 127.0.0.1.
    """

    greeting = b""

    def __init__(self, handler, tls=None):
        self.handler, self._tls = handler, tls
        self.seen, self.connections, self.open = [], 0, 0

    def __enter__(self):
        ready = threading.Event()
        self._thread = threading.Thread(target=asyncio.run, args=[self._serve(ready)], daemon=True)
        self._thread.start()
        ready.wait()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()

    def spec(self, model, provider="openai"):
        return f"{provider}:{model}@{self.url}" + ("/v1" if provider == "openai" else "")

    def calls(self, model):
        return sum(seen.model == model for seen in self.seen)

    async def _serve(self, ready):
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        server = await asyncio.start_server(self._talk, "127.0.0.1", ssl=self._tls, backlog=1024)
        port = server.sockets[0].getsockname()[1]
        self.url = f"{'https' if self._tls else 'http'}://127.0.0.1:{port}"
        ready.set()
        await self._stop.wait()
        server.close()

    async def _talk(self, reader, writer):
        self.connections += 1
        self.open += 1
        writer.write(self.greeting)
        with contextlib.suppress(asyncio.IncompleteReadError, OSError, asyncio.CancelledError):
            while await self._answer(reader, writer):
                pass
        self.open -= 1
        writer.close()

    async def _answer(self, reader, writer):
        first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        headers = {k.lower(): v for k, _, v in (line.partition(": ") for line in lines)}
        sent = await reader.readexactly(int(headers.get("content-length", 0)))
        self.seen.append(seen := Seen(*first.split()[:2], headers, json.loads(sent or "{}")))
        if seen.method == "CONNECT":
            far = await asyncio.open_connection("127.0.0.1", int(seen.path.rpartition(":")[2]))
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            await asyncio.gather(_pipe(reader, far[1]), _pipe(far[0], writer))
            return False
        answer = self.handler(seen)
        if not isinstance(answer, Answer):
            answer = Answer(answer)
        body = answer.body
        if isinstance(body, str):
            body = chat(body, model=f"{seen.model}-1")
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        await asyncio.sleep(answer.delay)
        if answer.fault == "reset":
            writer.transport.abort()
            return False
        fields = {"content-type": "application/json", "content-length": len(body)} | answer.headers
        head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
        part = body[: len(body) // 2] if answer.fault == "cut" else body
        writer.write(f"HTTP/1.1 {answer.status} Status\r\n{head}\r\n".encode() + part)
        await writer.drain()
        return answer.fault is None


async def _pipe(reader, writer):
    while data := await reader.read(65536):
        writer.write(data)
    writer.close()
