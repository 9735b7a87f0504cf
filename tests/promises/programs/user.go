// Writes and reads in every way that the Go client has, and prints what it saw.
package main

import (
	"context"
	"encoding/json"
	"log"
	"os"

	"neotoma.invalid/neotoma"
	pb "neotoma.invalid/neotoma/neotomav1"
)

func main() {
	ctx, entityType := context.Background(), os.Args[1]
	client := must(neotoma.Connect(ctx, neotoma.Config{}))
	defer client.Close()
	watch := must(client.Watch(ctx, neotoma.WatchOptions{Types: []string{entityType}}))
	facts := neotoma.Facts{Type: entityType, Key: "ada", Fields: neotoma.Fields{"city": "London"}}
	id := must(client.Store(ctx, facts)).EntityId
	must(client.Update(ctx, neotoma.Facts{EntityID: id, Fields: neotoma.Fields{"city": "Ghent"}}))

	seen := map[string][]any{}
	snapshot := must(client.Get(ctx, id))
	seen["got"] = []any{snapshot.Values["city"], snapshot.Fields["city"].Provenance.Kind}
	for listed, err := range client.List(neotoma.Query{Type: entityType}).All(ctx) {
		seen["listed"] = append(seen["listed"], must(listed, err).Values["city"])
	}
	for event, err := range watch.Events() {
		seen["heard"] = append(seen["heard"], []any{must(event, err).FieldsChanged[0], event.Kind})
		if len(seen["heard"]) == 2 {
			break
		}
	}
	history := pb.NewHistoryServiceClient(client)
	for _, entry := range must(history.ListObservations(ctx, &pb.ListObservationsRequest{EntityId: id})).Entries {
		seen["logged"] = append(seen["logged"], entry.Observation.Statement != nil)
	}
	os.Stdout.Write(must(json.Marshal(seen)))
}

func must[T any](result T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return result
}
