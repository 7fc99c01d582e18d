// Sends, consumes and acknowledges on one stream, without waiting for each reply.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log"

	"example/relais"
	pb "example/relais/gen/relais/v1"
)

const queue = "queue:go.jobs"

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
	stream, err := pb.NewBrokerServiceClient(connection).Session(context.Background())
	if err != nil {
		return err
	}
	var lastID uint64
	submit := func(commands ...*pb.Command) error {
		for _, command := range commands {
			lastID++
			command.Id = lastID
		}
		return stream.Send(&pb.SessionRequest{Commands: commands})
	}

	jobs := &pb.MessageBatch{Messages: []*pb.Message{relais.Text("job 1"), relais.Text("job 2"), relais.Text("job 3")}}
	if err := submit(
		&pb.Command{Kind: &pb.Command_Send{Send: &pb.Send{Address: queue, Batch: jobs}}},
		&pb.Command{Kind: &pb.Command_Consume{Consume: &pb.Consume{ConsumerId: 1, Address: queue, Prefetch: 100}}},
	); err != nil {
		return err
	}

	for awaited := len(jobs.Messages); ; {
		response, err := stream.Recv()
		if errors.Is(err, io.EOF) && awaited <= 0 {
			fmt.Println("all acknowledged")
			return nil
		} else if err != nil {
			return err
		}
		for _, event := range response.Events {
			if failure := failureIn(event); failure != nil {
				return errors.New(failure.Message)
			}
			delivery := event.GetDelivery()
			if delivery == nil || awaited <= 0 {
				continue
			}
			for _, message := range delivery.Batch.Messages {
				fmt.Println("received", message.GetText())
			}
			ack := &pb.Settle{Queue: delivery.Queue, Runs: delivery.Runs}
			if err := submit(&pb.Command{Kind: &pb.Command_Ack{Ack: ack}}); err != nil {
				return err
			}
			// The broker answers the commands that it has, and then ends the stream.
			if awaited -= len(delivery.Batch.Messages); awaited <= 0 {
				if err := stream.CloseSend(); err != nil {
					return err
				}
			}
		}
	}
}

func failureIn(event *pb.Event) *pb.Failure {
	reply := event.GetReply()
	return cmp.Or(reply.GetFailure(), reply.GetSent().GetRefusal(), event.GetConsumerEnded().GetFailure())
}
