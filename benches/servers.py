"""What the benchmarks talk to: an instant model, and a source of bytes. `python3 servers.py` serves both."""

import json
import os
import socket
import socketserver
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

MODEL_PORT, DATA_PORT = 18079, 18080
SHELL_CALLS = 10
GIB = 1 << 30
WORK_PROMPT = "Make five notes."


def work(step: int) -> tuple[str, dict[str, str]]:
    """New files and commands that edit one, in turn."""
    if step % 2:
        return "Bash", {"command": "sed -i '$a More.' README.md"}
    return "Write", {"file_path": f"note-{os.urandom(6).hex()}.txt", "content": "A note.\n"}


def messages(request: bytes) -> list[dict[str, Any]]:
    done = request.count(b'"type":"tool_result"')
    block: dict[str, Any] = {"type": "text", "text": ""}
    delta = {"type": "text_delta", "text": "Done."}
    if done < SHELL_CALLS:
        tool, arguments = work(done) if WORK_PROMPT.encode() in request else ("Bash", {"command": "true"})
        block = {"type": "tool_use", "id": f"toolu_{done}", "name": tool, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
    usage = {"input_tokens": 100, "output_tokens": 10}
    message = {"id": f"msg_{done}", "type": "message", "role": "assistant", "model": "claude-haiku-4-5", "content": [], "usage": usage}
    return [
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use" if done < SHELL_CALLS else "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    ]


def responses(request: bytes) -> list[dict[str, Any]]:
    done = request.count(b'"type":"function_call_output"')
    item: dict[str, Any] = {"type": "message", "id": "msg", "role": "assistant", "content": [{"type": "output_text", "text": "Done.", "annotations": []}]}
    if done < SHELL_CALLS:
        name, key = ("exec_command", "cmd") if b"exec_command" in request else ("bash", "command")
        item = {"type": "function_call", "id": f"fc_{done}", "call_id": f"call_{done}", "name": name, "arguments": json.dumps({key: "true"}), "status": "completed"}
    response = {"id": f"resp_{done}", "created_at": 1, "model": "gpt-5.5", "usage": {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}}
    steps = [{"type": f"response.output_item.{step}", "output_index": 0, "item": item} for step in ("added", "done")]
    return [{"type": "response.created", "response": response}, *steps, {"type": "response.completed", "response": response}]


class Model(BaseHTTPRequestHandler):
    """Calls a tool until the conversation holds ten results, and then says that it is done."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def do_POST(self) -> None:
        request = self.rfile.read(int(self.headers["content-length"]))
        events = responses(request) if self.path.endswith("/responses") else messages(request)
        body = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events).encode()
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        pass


class Data(socketserver.BaseRequestHandler):
    """Answers `big` with a gibibyte, and anything else with a byte."""

    def handle(self) -> None:
        client: socket.socket = self.request
        if client.recv(16) != b"big":
            return client.sendall(b"x")
        block = os.urandom(1 << 20)
        for _ in range(GIB // len(block)):
            client.sendall(block)


if __name__ == "__main__":
    socketserver.TCPServer.request_queue_size = 512
    data = socketserver.TCPServer(("127.0.0.1", DATA_PORT), Data)
    # The host's default may be BBR, whose pacing would then be measured in place of the tunnels.
    data.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")
    threading.Thread(target=data.serve_forever, daemon=True).start()
    model = ThreadingHTTPServer(("127.0.0.1", MODEL_PORT), Model)
    print("ready", flush=True)
    model.serve_forever()
