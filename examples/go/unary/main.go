// Sends, receives and acknowledges with one call each.
package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"example/relais"
	pb "example/relais/gen/relais/v1"
)

const queue = "queue:go.greetings"

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	connection, err := relais.Dial()
	if err != nil {
		return err
	}
	defer connection.Close()
	broker := pb.NewBrokerServiceClient(connection)
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	greeting := relais.Text("Hello from Go")
	greeting.Properties = map[string]*pb.Value{"region": {Kind: &pb.Value_String_{String_: "eu"}}}
	sent, err := broker.Send(ctx, &pb.SendRequest{Address: queue, Messages: []*pb.Message{greeting}})
	if err != nil {
		return err
	}
	fmt.Println("stored", sent.Stored)

	received, err := broker.Receive(ctx, &pb.ReceiveRequest{Address: queue, Selector: "region = 'eu'", WaitMs: 30_000})
	if err != nil {
		return err
	}
	for _, each := range received.Messages {
		fmt.Println("received", each.Message.GetText())
		// Without this, the message comes again after 30 seconds.
		if _, err := broker.Ack(ctx, &pb.AckRequest{Tokens: []string{each.Token}}); err != nil {
			return err
		}
		fmt.Println("acknowledged")
	}
	return nil
}
