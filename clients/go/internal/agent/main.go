// Agent is driven by a test: one JSON command on each line of its input, and one JSON reply on
// each line of its output. It ends with its input, and a failure ends it with status 1.
//
//	agent KEY TYPE
//
// KEY is a key's name or path, and the server is that of NEOTOMA_ADDRESS and NEOTOMA_DATA_DIR.
// It opens one watch on TYPE, which lasts through any restart, and prints {"ready": true}.
//
//	{"store": KEY, "fields": {NAME: VALUE}}  →  {"entity_id", "observation_id", "position"}
//	{"hear": COUNT}     →  {"events": [{"position", "observation_id", "writer", "tier"}]}
//	{"get": ENTITY_ID}  →  {"version", "fields": {NAME: VALUE}, "provenance": {NAME: EVENT}}
//	{"send": BODY, "options": SendOptions}    →  {"message_id", "replayed"}
//	{"receive": COUNT, "cursorFile": PATH}    →  {"bodies"}, from the inbox
//	{"follow": WatchOptions}                  →  {"position"} of the next event
//	{"brief": true}                           →  {"text"}
//
// "hear" waits for the next COUNT events. A VALUE is a neotoma.v1.Value in protobuf's JSON form,
// and passes through the client's native values on its way in and out.
package main

import (
	"context"
	"encoding/json"
	"io"
	"iter"
	"log"
	"os"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"

	"neotoma.invalid/neotoma"
	pb "neotoma.invalid/neotoma/neotomav1"
)

type object = map[string]any

type command struct {
	Store  string
	Fields map[string]json.RawMessage
	Hear   int
	Get    string

	Send       string
	Options    neotoma.SendOptions
	Receive    int
	CursorFile string
	Follow     *neotoma.WatchOptions
	Brief      bool
}

func main() {
	log.SetFlags(0)
	if len(os.Args) != 3 {
		log.Fatal("Usage: agent KEY TYPE")
	}
	ctx, entityType := context.Background(), os.Args[2]
	client := must(neotoma.Connect(ctx, neotoma.Config{Key: os.Args[1]}))
	defer client.Close()
	watch := must(client.Watch(ctx, neotoma.WatchOptions{Types: []string{entityType}}))
	nextEvent, stop := iter.Pull2(watch.Events())
	defer stop()

	input, output := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for reply := (object{"ready": true}); ; {
		check(output.Encode(reply))
		var asked command
		err := input.Decode(&asked)
		if err == io.EOF {
			return
		}
		check(err)
		switch {
		case asked.Store != "":
			reply = store(ctx, client, entityType, asked)
		case asked.Get != "":
			reply = get(ctx, client, asked.Get)
		case asked.Send != "":
			sent := must(client.Send(ctx, asked.Send, asked.Options))
			reply = object{"message_id": sent.MessageID, "replayed": sent.Replayed}
		case asked.Receive > 0:
			reply = receive(ctx, client, asked)
		case asked.Follow != nil:
			reply = follow(ctx, client, *asked.Follow)
		case asked.Brief:
			reply = object{"text": must(client.Recall(ctx, "", neotoma.RecallOptions{})).Text}
		default:
			reply = hear(nextEvent, asked.Hear)
		}
	}
}

func store(ctx context.Context, client *neotoma.Client, entityType string, asked command) object {
	fields := neotoma.Fields{}
	for name, encoded := range asked.Fields {
		value := &pb.Value{}
		check(protojson.Unmarshal(encoded, value))
		fields[name] = must(neotoma.FromValue(value))
	}
	stored := must(client.Store(ctx, neotoma.Facts{Type: entityType, Key: asked.Store, Fields: fields}))
	return object{"entity_id": stored.EntityId, "observation_id": stored.ObservationId, "position": stored.Position}
}

func hear(nextEvent func() (*pb.Event, error, bool), count int) object {
	events := []object{}
	for range count {
		event, err, ok := nextEvent()
		check(err)
		if !ok {
			log.Fatal("The watch ended.")
		}
		events = append(events, described(event.Position, event.ObservationId, event.Writer))
	}
	return object{"events": events}
}

func receive(ctx context.Context, client *neotoma.Client, asked command) object {
	inbox := must(client.WatchInbox(ctx, neotoma.MessageWatchOptions{CursorFile: asked.CursorFile}))
	var bodies []string
	for message, err := range inbox.Messages() {
		if bodies = append(bodies, must(message, err).Body); len(bodies) == asked.Receive {
			check(inbox.SaveCursor())
			break
		}
	}
	return object{"bodies": bodies}
}

func follow(ctx context.Context, client *neotoma.Client, options neotoma.WatchOptions) object {
	watch := must(client.Watch(ctx, options))
	for event, err := range watch.Events() {
		check(err)
		check(watch.SaveCursor())
		return object{"position": event.Position}
	}
	return nil
}

func get(ctx context.Context, client *neotoma.Client, entityID string) object {
	snapshot := must(client.Get(ctx, entityID))
	fields, provenance := object{}, object{}
	for name, native := range snapshot.Values {
		fields[name] = json.RawMessage(must(protojson.Marshal(must(neotoma.ToValue(native)))))
		from := snapshot.Fields[name].Provenance
		provenance[name] = described(from.Position, from.ObservationId, from.Writer)
	}
	return object{"version": snapshot.Version, "fields": fields, "provenance": provenance}
}

func described(position int64, observationID string, writer *pb.Writer) object {
	tier := strings.TrimPrefix(writer.Tier.String(), "TIER_")
	return object{"position": position, "observation_id": observationID, "writer": writer.Name, "tier": tier}
}

func must[T any](result T, err error) T {
	check(err)
	return result
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
