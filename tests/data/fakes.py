"""Tiny data sets in MNIST's format, and a mirror of them on this machine."""

import contextlib
import gzip
import hashlib
import struct
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np

from kelpdist.data.mnist import FILES


def idx(array, code=0x08):
    return struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *array.shape) + array.tobytes()


def contents(label):
    """The four files of a set whose labels all are ``label``."""
    images = np.random.default_rng(label).integers(0, 256, (3, 28, 28), np.uint8)
    labels = np.full(3, label, np.uint8)
    arrays = images, labels, images[:2], labels[:2]
    return {n: gzip.compress(idx(a), mtime=0) for n, a in zip(FILES, arrays, strict=True)}


def checksums(label):
    return tuple(hashlib.md5(data).hexdigest() for data in contents(label).values())


def put(folder, label):
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in contents(label).items():
        (folder / name).write_bytes(data)
    return folder


@contextlib.contextmanager
def mirror(label):
    """The first part of a path says how it behaves: good, slow, wrong, cut or gone."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append(self.path)
            _, mood, name = self.path.split("/")
            if mood == "gone":
                return self.send_error(404)
            time.sleep(0.2 * (mood == "slow"))
            data = contents(label + (mood == "wrong"))[name]
            self.send_response(200)
            self.send_header("Content-Length", len(data))
            self.end_headers()
            self.wfile.write(data[:-9] if mood == "cut" else data)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}/"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
