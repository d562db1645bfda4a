"""Messages between the harness and a worker: JSON objects, one a line, on a Unix socket."""

import json
import socket
from typing import Any

Message = dict[str, Any]


class Channel:
    """Requests and replies alternate, so at most one message is ever on its way."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection

    def send(self, message: Message) -> None:
        self.connection.sendall(json.dumps(message).encode() + b"\n")

    def receive(self) -> Message:
        line = b""
        while not line.endswith(b"\n"):
            if not (part := self.connection.recv(65536)):
                raise ConnectionResetError("The other side has closed the connection.")
            line += part
        return json.loads(line)
