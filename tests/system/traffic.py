"""Many clients of every API at once, of whom a tenth send nonsense and a tenth leave early."""

import collections
import contextlib
import http.client
import json
import socket
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from random import Random

from apis import APIS, Responses, Turn
from serving import TIDES, Reply
from vocabularies import awkward_text

# The clients ask together, so that all their requests meet in the server, and then rest.
ROUND_SECONDS = 2


class Client:
    """One connection, which is opened again whenever it has ended."""

    def __init__(self, port, seed):
        self.random = Random(seed)
        self.connection = http.client.HTTPConnection("127.0.0.1", port, timeout=300)

    def question(self):
        """Nothing is left in the server's stores, which would rightly grow until they are full."""
        api, random = self.random.choice(APIS), self.random
        text = awkward_text(random.randrange(20), 30) + awkward_text(random.random(), random.randrange(1, 60))
        kinds = [{}, api.effort("low"), api.schema(TIDES), api.tools(required=True) | api.budget(0)]
        body = api.body(text) | api.options(max_tokens=random.randint(1, 48)) | random.choice(kinds)
        return api, body | {"stream": random.random() < 0.5, "store": False}

    def exchange(self, method, path, data=None):
        self.connection.request(method, path, data)
        response = self.connection.getresponse()
        return Reply(response.status, response.headers, response.read().decode())

    def ask(self):
        api, body = self.question()
        stores = isinstance(api, Responses) and self.random.random() < 0.5
        reply = self.exchange("POST", api.path(body["stream"]), json.dumps(body | {"store": stores}))
        assert reply.status == 200, reply.text
        api.read(reply.events, Turn())
        if stores:
            last = reply.events[-1]
            assert self.exchange("DELETE", "/v1/responses/" + last.get("response", last)["id"]).status == 200

    def send_nonsense(self):
        api, body = self.question()
        text = json.dumps(body)
        wrong_kinds = json.dumps(body | {"messages": 5, "input": 5})
        data = self.random.choice([text[: self.random.randrange(len(text))], wrong_kinds, "[" * 1000, None])
        if data is not None:
            assert self.exchange("POST", api.path(False), data).status == 400
            return
        self.connection.send(b"\x16" + self.random.randbytes(100) + b"\r\n\r\n")
        assert self.connection.sock.makefile("rb").read().startswith(b"HTTP/1.1 400 ")
        self.connection.close()

    def leave(self):
        """Within the request, before the answer or within it; politely or with a reset."""
        api, body = self.question()
        data = json.dumps(body | api.options(max_tokens=2000, ignore_eos=True) | {"stream": True}).encode()
        moment = self.random.randrange(3)
        self.connection.request("POST", api.path(True), data[: None if moment else 10], {"Content-Length": len(data)})
        if self.random.random() < 0.5:
            self.connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        if moment == 2:
            with self.connection.getresponse() as response:
                assert response.status == 200
        self.connection.close()


@contextlib.contextmanager
def traffic(port, clients=200):
    """Yields a count of what has been done so far. A client's failure is raised at the end."""
    done, ending, lock = collections.Counter(), threading.Event(), threading.Lock()

    def run(seed):
        client = Client(port, seed)
        while not ending.wait(-time.monotonic() % ROUND_SECONDS):
            (action,) = client.random.choices([client.ask, client.send_nonsense, client.leave], [8, 1, 1])
            action()
            with lock:
                done[action.__name__] += 1
        client.connection.close()

    with ThreadPoolExecutor(clients) as pool:
        runs = [pool.submit(run, seed) for seed in range(clients)]
        try:
            yield done
        finally:
            ending.set()
    for finished in runs:
        finished.result()
