// Benchmark times writes through the client against bare stubs that sign, and prints JSON.
//
//	benchmark ROUNDS WRITES_PER_ROUND
//
// It writes as the owner to the cleartext server of NEOTOMA_ADDRESS and NEOTOMA_DATA_DIR.
// "bare_ms" and "layer_ms" are the medians of the rounds' median writes, and "ratio" is the median
// of layer over bare within each pair of rounds.
package main

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"neotoma.invalid/neotoma"
	pb "neotoma.invalid/neotoma/neotomav1"
)

const entityType = "bench_go"

func main() {
	address, dataDir := os.Getenv("NEOTOMA_ADDRESS"), os.Getenv("NEOTOMA_DATA_DIR")
	if len(os.Args) != 3 || address == "" || dataDir == "" {
		log.Fatal("Usage: NEOTOMA_ADDRESS=... NEOTOMA_DATA_DIR=... benchmark ROUNDS WRITES_PER_ROUND")
	}
	rounds, writes := must(strconv.Atoi(os.Args[1])), must(strconv.Atoi(os.Args[2]))
	key := must(neotoma.LoadKey(filepath.Join(dataDir, "keys", "owner.pem")))
	client := must(neotoma.Connect(context.Background(), neotoma.Config{PrivateKey: key, Space: "default"}))
	defer client.Close()
	layer, bare := throughLayer(client), throughBareStubs(address, key, client.InstanceID())

	round(layer, writes) // Warms up both, and the server.
	round(bare, writes)
	layerMs, bareMs, ratios := make([]float64, rounds), make([]float64, rounds), make([]float64, rounds)
	for index := range rounds {
		// Each goes first in every other round, so that a drift favours neither.
		if index%2 == 1 {
			layerMs[index], bareMs[index] = round(layer, writes), round(bare, writes)
		} else {
			bareMs[index], layerMs[index] = round(bare, writes), round(layer, writes)
		}
		ratios[index] = layerMs[index] / bareMs[index]
	}
	fmt.Printf("%s\n", must(json.Marshal(map[string]any{
		"rounds":           rounds,
		"writes_per_round": writes,
		"bare_ms":          median(bareMs),
		"layer_ms":         median(layerMs),
		"ratio":            median(ratios),
	})))
}

func throughLayer(client *neotoma.Client) func(rank int) {
	return func(rank int) {
		fields := neotoma.Fields{"title": "Renew the lease", "status": "open", "rank": rank, "score": 0.5, "urgent": true}
		must(client.Store(context.Background(), neotoma.Facts{Type: entityType, Key: rand.Text(), Fields: fields}))
	}
}

func throughBareStubs(address string, key ed25519.PrivateKey, instanceID string) func(rank int) {
	stub := pb.NewWriteServiceClient(must(grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())))
	token := neotoma.BearerToken(key, instanceID, time.Now().Add(30*time.Minute))
	ctx := metadata.AppendToOutgoingContext(context.Background(), "authorization", "Bearer "+token)
	publicKey := key.Public().(ed25519.PublicKey)
	return func(rank int) {
		salt := make([]byte, 16)
		rand.Read(salt)
		body := must(proto.Marshal(&pb.Observation{
			Salt:       salt,
			EntityType: entityType,
			Entity:     &pb.Observation_Key{Key: rand.Text()},
			Statement: &pb.Observation_Facts{Facts: &pb.Facts{Fields: map[string]*pb.Value{
				"title":  {Kind: &pb.Value_Text{Text: "Renew the lease"}},
				"status": {Kind: &pb.Value_Text{Text: "open"}},
				"rank":   {Kind: &pb.Value_Integer{Integer: int64(rank)}},
				"score":  {Kind: &pb.Value_Double{Double: 0.5}},
				"urgent": {Kind: &pb.Value_Boolean{Boolean: true}},
			}}},
		}))
		hash := sha256.Sum256(body)
		header := must(proto.Marshal(&pb.WriteHeader{
			FormatVersion:     1,
			InstanceId:        instanceID,
			Space:             "default",
			WriterKey:         publicKey,
			WrittenAt:         timestamppb.New(time.Now().Truncate(time.Microsecond)),
			ObservationHashes: [][]byte{hash[:]},
		}))
		signature := ed25519.Sign(key, append([]byte("neotoma.write.v1\n"), header...))
		signed := &pb.SignedWrite{Header: header, Observations: [][]byte{body}, Signature: signature}
		must(stub.Write(ctx, &pb.WriteRequest{Space: "default", Write: &pb.WriteRequest_Signed{Signed: signed}}))
	}
}

// round gives its median write, in milliseconds.
func round(write func(rank int), writes int) float64 {
	timesMs := make([]float64, writes)
	for rank := range timesMs {
		start := time.Now()
		write(rank)
		timesMs[rank] = time.Since(start).Seconds() * 1000
	}
	return median(timesMs)
}

func median(numbers []float64) float64 {
	return slices.Sorted(slices.Values(numbers))[len(numbers)/2]
}

func must[T any](result T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return result
}
