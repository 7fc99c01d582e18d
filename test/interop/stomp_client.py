"""Drives stomp.py for stomp.test.ts: stomp_client.py HOST:PORT STORY QUEUE."""

import json
import queue
import select
import sys

import stomp

address, story, name = sys.argv[1:]
host, port = address.split(":")
destination = f"/queue/{name}"


class Client(stomp.ConnectionListener):
    def __init__(self, kind=stomp.Connection12, **headers):
        self.messages, self.receipts = queue.Queue(), queue.Queue()
        self.connection = kind([(host, int(port))])
        self.connection.set_listener("", self)
        self.connection.connect(wait=True, headers=headers)

    def on_message(self, frame):
        self.messages.put(frame)

    def on_receipt(self, frame):
        self.receipts.put(frame)

    def on_error(self, frame):
        sys.stderr.write(frame.body)
        self.receipts.put(None)

    def confirmed(self, call, *args, **headers):
        getattr(self.connection, call)(*args, receipt="r", **headers)
        assert self.receipts.get(timeout=60)

    def next(self):
        return self.messages.get(timeout=60)


def versions():
    for kind in (stomp.Connection10, stomp.Connection11, stomp.Connection12):
        client = Client(kind)
        client.confirmed("send", destination, "größe", priority=7, region="eu")
        client.confirmed("subscribe", destination, id="s", ack="client", selector="region = 'eu'")
        frame = client.next()
        naming = [frame.headers["message-id"], "s"] if kind is stomp.Connection11 else [frame.headers["ack"]]
        client.confirmed("ack", *naming)
        client.confirmed("unsubscribe", id="s")
        yield [frame.body, frame.headers["priority"], frame.headers["persistent"]]


def transaction():
    client = Client()
    client.confirmed("send", destination, "order")
    client.confirmed("subscribe", destination, id="s", ack="client-individual")
    client.confirmed("nack", client.next().headers["ack"])
    frame = client.next()
    yield frame.headers["redelivered"]
    for ending in ("abort", "commit"):
        own = client.connection.begin()
        client.connection.ack(frame.headers["ack"], transaction=own)
        client.connection.send(f"{destination}.out", ending, transaction=own)
        client.confirmed(ending, own)


def durable():
    topic, subscription = f"/topic/{name}", {"activemq.subscriptionName": "audit"}
    first = Client(**{"client-id": name})
    first.confirmed("subscribe", topic, id="s", headers=subscription)
    first.connection.disconnect(receipt="bye")
    assert first.receipts.get(timeout=60)
    Client().confirmed("send", topic, "missed", **{"reply-to": "/temp-queue/answers"})
    second = Client(**{"client-id": name})
    second.confirmed("subscribe", topic, id="s", headers=subscription)
    frame = second.next()
    yield [frame.body, frame.headers["reply-to"].startswith("/queue/$temp")]


def steady():
    """Keeps 50 messages unacknowledged, until a line comes on standard input and 500 more have passed."""
    client = Client()
    client.confirmed("subscribe", destination, id="s", ack="client-individual")
    held, sent, left = [], 0, None
    while left != 0:
        client.confirmed("send", destination, str(sent))
        held.append(client.next())
        assert held[-1].body == str(sent), f"{held[-1].body} came instead of {sent}"
        sent += 1
        if len(held) > 50:
            client.connection.ack(held.pop(0).headers["ack"])
        if sent == 200:
            print("flowing", flush=True)
        if left is not None:
            left -= 1
        elif select.select([sys.stdin], [], [], 0)[0]:
            left = 500
    for frame in held:
        client.confirmed("ack", frame.headers["ack"])
    yield client.messages.qsize()


print(json.dumps(list(globals()[story]())))
