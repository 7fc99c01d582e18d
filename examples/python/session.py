"""Sends, consumes and acknowledges on one stream, without waiting for each reply."""

import itertools
import os
import queue

import grpc
from relais.v1 import broker_pb2, broker_pb2_grpc
from relais.v1.message_pb2 import Message, MessageBatch

SERVER = os.environ.get("RELAIS_SERVERS", "127.0.0.1:7600").split(",")[0]
QUEUE = "queue:python.jobs"

requests = queue.SimpleQueue()
command_ids = itertools.count(1)


def submit(**kind):
    requests.put(broker_pb2.SessionRequest(commands=[broker_pb2.Command(id=next(command_ids), **kind)]))


jobs = [Message(text=f"job {number}") for number in (1, 2, 3)]
submit(send=broker_pb2.Send(address=QUEUE, batch=MessageBatch(messages=jobs)))
submit(consume=broker_pb2.Consume(consumer_id=1, address=QUEUE, prefetch=100))
awaited = len(jobs)

with grpc.insecure_channel(SERVER) as channel:
    responses = broker_pb2_grpc.BrokerServiceStub(channel).Session(iter(requests.get, None))
    for event in (event for response in responses for event in response.events):
        for failure in (event.reply.failure, event.reply.sent.refusal, event.consumer_ended.failure):
            if failure.message:
                raise SystemExit(failure.message)
        if event.HasField("delivery") and awaited > 0:
            delivery = event.delivery
            for message in delivery.batch.messages:
                print("received", message.text)
            submit(ack=broker_pb2.Settle(queue=delivery.queue, runs=delivery.runs))
            awaited -= len(delivery.batch.messages)
            if awaited <= 0:
                # The broker answers the commands that it has, and then ends the stream.
                requests.put(None)

if awaited > 0:
    raise SystemExit("The broker ended the stream early.")
print("all acknowledged")
