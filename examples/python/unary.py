"""Sends, receives and acknowledges with one call each."""

import os

import grpc
from relais.v1 import broker_pb2, broker_pb2_grpc
from relais.v1.message_pb2 import Message, Value

SERVER = os.environ.get("RELAIS_SERVERS", "127.0.0.1:7600").split(",")[0]
QUEUE = "queue:python.greetings"

with grpc.insecure_channel(SERVER) as channel:
    broker = broker_pb2_grpc.BrokerServiceStub(channel)

    greeting = Message(text="Hello from Python", properties={"region": Value(string="eu")})
    sent = broker.Send(broker_pb2.SendRequest(address=QUEUE, messages=[greeting]))
    print("stored", sent.stored)

    received = broker.Receive(broker_pb2.ReceiveRequest(address=QUEUE, selector="region = 'eu'", wait_ms=30_000))
    for each in received.messages:
        print("received", each.message.text)
        # Without this, the message comes again after 30 seconds.
        broker.Ack(broker_pb2.AckRequest(tokens=[each.token]))
        print("acknowledged")
