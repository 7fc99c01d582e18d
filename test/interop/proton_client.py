"""Plays one story with Qpid Proton against Relais, and prints what it saw as JSON. proton.test.ts runs it."""

import json
import sys
import uuid

import proton
from proton import Message
from proton.handlers import MessagingHandler, TransactionHandler
from proton.reactor import Container, Copy, DurableSubscription, Selector
from proton.utils import BlockingConnection, SyncRequestResponse

server, story, name = sys.argv[1:]


def connect(**options):
    return BlockingConnection(server, timeout=60, **options)


def take(receiver):
    message = receiver.receive(timeout=60)
    receiver.accept()
    return message


def types():
    """Gives the values that came back as something else."""
    scalars = [
        *[None, True, "größe", b"\0\xff", proton.symbol("s"), proton.char("é"), uuid.uuid4(), proton.timestamp(5)],
        *[proton.byte(-1), proton.short(-2), proton.int32(-3), -(2**63), proton.float32(0.5), 0.1],
        *[proton.ubyte(255), proton.ushort(65535), proton.uint(2**32 - 1), proton.ulong(2**64 - 1)],
        *[proton.decimal32(1), proton.decimal64(2), proton.decimal128(bytes(range(16)))],
    ]
    containers = [
        *[scalars, {1: [], "a": {}}, proton.Described(proton.symbol("d"), [1]), "x" * 3_000_000],
        proton.Array(proton.UNDESCRIBED, proton.Data.INT, proton.int32(1), proton.int32(2)),
    ]
    connection = connect()
    sender, receiver = connection.create_sender(name), connection.create_receiver(name)
    changed = []
    for value in scalars + containers:
        properties = {"value": value} if any(value is each for each in scalars) else None
        sent = Message(id=uuid.uuid4(), correlation_id=proton.ulong(7), body=value, properties=properties)
        sender.send(sent)
        got = take(receiver)
        before, after = (repr((each.id, each.correlation_id, plain(each.body), plain(each.properties))) for each in (decoded(sent), got))
        if before != after:
            changed.append([before[:300], after[:300]])
    connection.close()
    return changed


def decoded(message):
    copy = Message()
    copy.decode(message.encode())
    return copy


def plain(value):
    """A view of bytes has only its address for a representation."""
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, list):
        return [plain(each) for each in value]
    return bytes(value) if isinstance(value, memoryview) else value


def consumers():
    container = Container()
    container.container_id = name
    connection = connect(container=container, sasl_enabled=False)
    topic = "topic:" + name
    durable = connection.create_receiver(topic, name="audit", options=DurableSubscription())
    durable.link.detach()
    connection.close()

    container = Container()
    container.container_id = name
    connection = connect(container=container)
    relay = connection.create_sender(None)
    for address in (name, topic):
        for region in ("us", "eu"):
            relay.send(Message(address=address, body=region, properties={"region": region}))
    browser = connection.create_receiver(name, name="browser", options=Copy())
    seen = {"browsed": [browser.receive(timeout=60).body for _ in range(2)]}
    seen["selected"] = take(connection.create_receiver(name, name="eu", options=Selector("region = 'eu'"))).body
    durable = connection.create_receiver(topic, name="audit", options=DurableSubscription())
    seen["kept"] = [take(durable).body for _ in range(2)]
    connection.close()
    return seen


def request():
    connection = connect()
    reply = SyncRequestResponse(connection, name).call(Message(body="ping")).body
    connection.close()
    return reply


class Forwarder(MessagingHandler, TransactionHandler):
    """Moves one message in a transaction that it aborts, and again in one that it commits."""

    def __init__(self):
        super().__init__(prefetch=0, auto_accept=False)
        self.counts = []

    def on_start(self, event):
        self.container, self.connection = event.container, event.container.connect(server, reconnect=False)
        self.receiver = self.container.create_receiver(self.connection, name)
        self.sender = self.container.create_sender(self.connection, name + ".out")
        self.on_transaction_aborted(event)

    def on_transaction_aborted(self, event):
        self.container.declare_transaction(self.connection, handler=self)

    def on_transaction_declared(self, event):
        self.transaction = event.transaction
        self.receiver.flow(1)

    def on_message(self, event):
        self.counts.append(event.message.delivery_count)
        self.transaction.accept(event.delivery)
        self.transaction.send(self.sender, Message(body=f"attempt {len(self.counts)}"))

    def on_settled(self, event):
        if event.link == self.sender:
            (self.transaction.abort if len(self.counts) == 1 else self.transaction.commit)()

    def on_transaction_committed(self, event):
        self.connection.close()


def transaction():
    forwarder = Forwarder()
    Container(forwarder).run()
    return forwarder.counts


class Load(MessagingHandler):
    """Sends and receives numbers until a message comes on another queue."""

    def __init__(self):
        super().__init__(prefetch=200)
        self.sent = self.accepted = self.received = 0
        self.faults = []
        self.is_stopping = False

    def on_start(self, event):
        connection = event.container.connect(server, reconnect=False)
        self.sender = event.container.create_sender(connection, name)
        self.receiver = event.container.create_receiver(connection, name)
        event.container.create_receiver(connection, name + ".stop")

    def on_sendable(self, event):
        while not self.is_stopping and self.sender.credit and self.sent - self.received < 300:
            self.sender.send(Message(body=self.sent, durable=True))
            self.sent += 1
        if self.is_stopping and self.sent == self.accepted <= self.received:
            event.connection.close()

    def on_accepted(self, event):
        self.accepted += 1
        self.on_sendable(event)

    def on_message(self, event):
        if event.link != self.receiver:
            self.is_stopping = True
        else:
            if event.message.body != self.received:
                self.faults.append(f"{event.message.body} came in the place of {self.received}")
            self.received += 1
            if self.received == 1000:
                print("flowing", file=sys.stderr, flush=True)
        self.on_sendable(event)

    def on_fault(self, event):
        self.faults.append(str(event))
        event.container.stop()

    on_rejected = on_released = on_link_error = on_connection_error = on_transport_error = on_fault


def load():
    handler = Load()
    Container(handler).run()
    return {"faults": handler.faults[:10], "missing": handler.sent - handler.received}


print(json.dumps(globals()[story]()))
