"""The side of a benchmark that runs inside a sandbox. It prints one figure."""

import base64
import http.client
import json
import os
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from urllib.parse import unquote, urlsplit

DATA_PORT = 18080


def connector() -> Callable[[], socket.socket]:
    """Connects to the source of bytes, through CONNECT if the sandbox names a proxy."""
    proxy = urlsplit(os.environ.get("HTTPS_PROXY", f"//127.0.0.1:{DATA_PORT}"))
    address = ("127.0.0.1", proxy.port)
    login = base64.b64encode(unquote(f"{proxy.username}:{proxy.password}").encode()).decode()
    header = f"Proxy-Authorization: Basic {login}\r\n" if proxy.username else ""
    request = f"CONNECT 127.0.0.1:{DATA_PORT} HTTP/1.1\r\nHost: 127.0.0.1:{DATA_PORT}\r\n{header}\r\n".encode()

    def connect() -> socket.socket:
        client = socket.socket()
        client.connect(address)
        if proxy.scheme:
            client.sendall(request)
            answer = client.recv(4096)
            assert b" 200" in answer[:13], answer
        return client

    return connect


def median_ms(trial: Callable[[], object], rounds: int) -> float:
    samples = []
    for _ in range(rounds):
        start = time.perf_counter()
        trial()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples) * 1000


def rate() -> float:
    """MiB a second."""
    client, buffer, total = connector()(), bytearray(1 << 20), 0
    start = time.perf_counter()
    client.sendall(b"big")
    while total < 1 << 30:
        received = client.recv_into(buffer)
        assert received, "the tunnel closed early"
        total += received
    return 1024 / (time.perf_counter() - start)


def connection() -> float:
    connect = connector()

    def once() -> None:
        with connect() as client:
            client.sendall(b"one")
            assert client.recv(1) == b"x"

    return median_ms(once, 300)


def request() -> float:
    """A request of 200 KB to the model, on a connection that is kept."""
    url = urlsplit(os.environ["ANTHROPIC_BASE_URL"])
    turn = {"role": "user", "content": [{"type": "text", "text": "A line of source code;\n" * 42}]}
    body = json.dumps({"model": "claude-haiku-4-5", "stream": True, "messages": [turn] * 195}).encode()
    client = http.client.HTTPConnection(url.netloc)

    def once() -> None:
        client.request("POST", "/v1/messages", body, {"x-api-key": os.environ["ANTHROPIC_API_KEY"]})
        assert b"message_stop" in client.getresponse().read()

    return median_ms(once, 200)


def gate() -> float:
    """A call through the gate, of a tool whose command is `true`."""
    config = next(arg for arg in sys.argv if arg.startswith("--mcp-config=")).split("=", 1)[1]
    with open(config) as file:
        server = json.load(file)["mcpServers"]["gate"]
    runner = subprocess.Popen([server["command"], *server["args"]], env=os.environ | server["env"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
    call = json.dumps({"id": 1, "method": "tools/call", "params": {"name": "nothing", "arguments": {"intent": "Time a call."}}})

    def once() -> None:
        assert runner.stdin and runner.stdout
        runner.stdin.write(call.encode() + b"\n")
        assert b'"isError":false' in runner.stdout.read(4096)

    return median_ms(once, 200)


if __name__ == "__main__":
    print({"rate": rate, "connection": connection, "request": request, "gate": gate}[sys.argv[1]]())
