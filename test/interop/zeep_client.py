"""Uses Relais through its WSDL alone, with each call going to the next connection manager. Nothing is retried."""

import itertools
import sys

import requests
import zeep

session = requests.Session()
session.trust_env = False
transport = zeep.Transport(session=session)
services = itertools.cycle([zeep.Client(f"{url}/soap?wsdl", transport=transport).service for url in sys.argv[1:]])


def send(address, /, **message):
    assert next(services).Send(address=address, message=[message]) == 1


def receive(address, **options):
    return next(services).Receive(address=address, waitMs=60_000, holdMs=300_000, **options)


def ack(messages):
    next(services).Ack(token=[message.token for message in messages])


# The test has filled "in" over gRPC, and compares what arrives in "out".
while (message := receive("in")[0]).type != "end":
    send("out", **zeep.helpers.serialize_object(message))
    ack([message])

try:
    receive("orders", selector="total >")
    raise AssertionError("The selector was accepted.")
except zeep.exceptions.Fault as fault:
    assert fault.code == "soap:Client", fault.code
    assert [each.text for each in fault.detail[0]] == ["INVALID_SELECTOR", "refused"]

send("orders", text="first", priority=9, property=[{"name": "total", "type": "int", "value": "12"}])
next(services).Nack(token=[receive("orders")[0].token])
held = receive("orders", selector="total > 11")
assert (held[0].text, held[0].priority, held[0].deliveryCount, held[0].redelivered) == ("first", 9, 2, True)

# The test kills the queue's primary while this waits for its word.
for number in range(50):
    send("orders", text=str(number))
ack(receive("orders", selector="JMSType = 'killed'"))
ack(held)
for number in range(50, 100):
    send("orders", text=str(number))

bodies = []
while len(bodies) < 100:
    messages = receive("orders", maxMessages=7)
    bodies += [message.text for message in messages]
    ack(messages)
assert bodies == [str(number) for number in range(100)], bodies
