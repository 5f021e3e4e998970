"""Stands in for the ChatGPT backend and for a Chat provider. Usage: link_backend.py ADDRESS PORT PEM MODELS

It is built on aiohttp, so that ferrodex's WebSocket compression is checked against code that is not ferrodex's.
"""

import itertools
import json
import ssl
import sys
from collections.abc import Iterator

from aiohttp import web

SERIALS = itertools.count()
# The socket is closed after the answer to a message that ends with this text.
HANG_UP = "Then hang up."


def events(request: dict[str, object]) -> Iterator[dict[str, object]]:
    """The answer is the length of the request's input, which shows the client what has arrived."""
    serial, text = next(SERIALS), str(len(json.dumps(request["input"])))
    usage = {"input_tokens": 1000, "output_tokens": 1, "total_tokens": 1001}
    item = {"type": "message", "id": f"msg_{serial}", "role": "assistant", "content": []}
    place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
    yield {"type": "response.created", "response": {"id": f"resp_{serial}"}}
    if request.get("generate", True):
        yield {"type": "response.output_item.added", "output_index": 0, "item": item}
        yield {"type": "response.output_text.delta", "delta": text, **place}
        done = item | {"content": [{"type": "output_text", "text": text}]}
        yield {"type": "response.output_item.done", "output_index": 0, "item": done}
    yield {"type": "response.completed", "response": {"id": f"resp_{serial}", "usage": usage}}


async def responses(upgrade: web.Request) -> web.WebSocketResponse:
    socket = web.WebSocketResponse(max_msg_size=0)
    await socket.prepare(upgrade)
    async for message in socket:
        request = json.loads(message.data)
        for event in events(request):
            await socket.send_json(event)
        if HANG_UP in json.dumps(request["input"][-1:]):
            await socket.close()
    return socket


async def chat_completions(request: web.Request) -> web.Response:
    text = str(len(await request.read()))
    chunk = {"choices": [{"index": 0, "delta": {"content": text}, "finish_reason": "stop"}]}
    return web.Response(text=f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n", content_type="text/event-stream")


async def accounts(_: web.Request) -> web.Response:
    routing = {"workspace_backend_origin": "https://chatgpt.com", "account_routing_override": "NO_CONSTRAINT"}
    account = {"id": "a", "plan_type": "pro", "structure": "personal", **routing}
    return web.json_response({"accounts": [account], "account_ordering": ["a"], "default_account_id": "a"})


def main(address: str, port: int, pem: str, model_list: str) -> None:
    async def models(_: web.Request) -> web.FileResponse:
        return web.FileResponse(model_list)

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem)
    app = web.Application()
    app.add_routes(
        [web.get("/backend-api/codex/responses", responses), web.post("/v1/chat/completions", chat_completions)]
    )
    app.add_routes([web.get("/{start:.*}/accounts/check", accounts), web.get("/backend-api/codex/models", models)])
    web.run_app(app, host=address, port=port, ssl_context=tls, print=lambda _: print("ready", flush=True))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3], sys.argv[4])
