// Package relais has what both examples share.
package relais

//go:generate go run github.com/bufbuild/buf/cmd/buf@v1.75.0 generate

import (
	"cmp"
	"os"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	pb "example/relais/gen/relais/v1"
)

// Dial connects to the first of RELAIS_SERVERS.
func Dial() (*grpc.ClientConn, error) {
	server, _, _ := strings.Cut(cmp.Or(os.Getenv("RELAIS_SERVERS"), "127.0.0.1:7600"), ",")
	return grpc.NewClient(server, grpc.WithTransportCredentials(insecure.NewCredentials()))
}

// Text makes a JMS TextMessage.
func Text(text string) *pb.Message {
	return &pb.Message{Body: &pb.Message_Text{Text: text}}
}
