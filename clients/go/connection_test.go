package neotoma

// Pins, tokens, deadlines, retries and watches, against a real server.

import (
	"context"
	"crypto/ed25519"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
	"time"

	pb "neotoma.invalid/neotoma/neotomav1"
)

// hear gives the positions of the next events, and closes the watch.
func hear(watch *Watch, count int) (positions []int64) {
	for event, err := range watch.Events() {
		if positions = append(positions, must(event, err).Position); len(positions) == count {
			break
		}
	}
	return positions
}

// ending gives the error with which a watch ends, if any.
func ending(watch *Watch) error { return lastError(watch.Events()) }

func storeSome(t *testing.T, client *Client, thing string, count int) (positions []int64) {
	statements := slices.Repeat([]Statement{Facts{Type: thing, New: true, Fields: Fields{"n": 1}}}, count)
	for _, result := range must(client.Write(t.Context(), statements)).Results {
		positions = append(positions, result.Position)
	}
	return positions
}

func TestAnotherInstanceIsRefusedBeforeTheKeyIsRead(t *testing.T) {
	config := testServer(t)
	instanceID := connect(t, config).InstanceID()
	config.DataDir = t.TempDir()
	refused(t, errorOf(Connect(t.Context(), config)), ErrKeyFile, "owner.pem")
	pin := filepath.Join(config.DataDir, "pins", url.QueryEscape(config.Address))
	equal(t, string(must(os.ReadFile(pin))), instanceID+"\n")

	equal(t, os.WriteFile(pin, []byte("0123\r\n"), 0o600), nil)
	refused(t, errorOf(Connect(t.Context(), config)), ErrInstanceChanged, "not 0123. If it was replaced on purpose, run `neotoma trust`")
	config.InstanceID = "4567"
	refused(t, errorOf(Connect(t.Context(), config)), ErrInstanceChanged, "not 4567.")
	config.InstanceID = instanceID
	_, config.PrivateKey, _ = ed25519.GenerateKey(nil)
	refused(t, errorOf(Connect(t.Context(), config)), ErrKeyUnknown, "")
}

func TestAMissingServer(t *testing.T) {
	config := Config{Address: "127.0.0.1:0", DataDir: t.TempDir(), Cleartext: true} // Nothing can listen there.
	refused(t, errorOf(Connect(t.Context(), config)), ErrUnreachable, "neotoma-server serve")
}

func TestTokensThatExpireOrMustBeShort(t *testing.T) {
	client, thing := connect(t, newAgent(t, 60)), newName()
	expire := func() {
		client.tokens.current = "Bearer " + BearerToken(client.key, client.instanceID, time.Now().Add(-time.Hour))
	}
	expire()
	watch := must(client.Watch(t.Context(), WatchOptions{Types: []string{thing}}))
	expire()
	written := storeSome(t, client, thing, 1)
	equal(t, hear(watch, 1), written)
}

func TestAWriteWhoseReplyIsLostIsStoredOnce(t *testing.T) {
	between, thing := newProxy(t), newName()
	client := connect(t, between.Config)
	between.losesNextReply.Store(true)
	stored := must(client.Store(t.Context(), Facts{Type: thing, New: true, Fields: Fields{"n": 1}}))
	count := must(pb.NewEntityServiceClient(client).CountEntities(t.Context(), &pb.CountEntitiesRequest{Query: &pb.Query{EntityType: thing}}))
	equal(t, []any{stored.Replayed, count.Count}, []any{true, int64(1)})

	between.losesNextReply.Store(true)
	unsigned := &pb.PlainWrite{Observations: []*pb.Observation{must(Facts{Type: thing, Key: "a", Fields: Fields{"n": 1}}.observation(nil))}}
	request := &pb.WriteRequest{Write: &pb.WriteRequest_Plain{Plain: unsigned}}
	refused(t, errorOf(pb.NewWriteServiceClient(client).Write(t.Context(), request)), ErrUnreachable, "broke")
}

func TestDeadlinesCancellingAndClosing(t *testing.T) {
	between, facts := newProxy(t), Facts{Type: newName(), Key: "a", Fields: Fields{"n": 1}}
	client := connect(t, between.Config)
	between.silent.Store(true)
	client.timeout = 50 * time.Millisecond
	err := refused(t, errorOf(client.Store(t.Context(), facts)), ErrTimedOut, "may or may not have been stored")
	equal(t, errors.Is(err, context.DeadlineExceeded), true)
	refused(t, errorOf(client.Watch(t.Context(), WatchOptions{})), ErrTimedOut, "in time")

	// The context's own deadline replaces the client's.
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	time.AfterFunc(150*time.Millisecond, cancel)
	err = refused(t, errorOf(client.Store(ctx, facts)), ErrCancelled, "may or may not have been stored")
	equal(t, errors.Is(err, context.Canceled), true)

	client.timeout = time.Minute
	time.AfterFunc(50*time.Millisecond, func() { client.Close() })
	refused(t, errorOf(client.Store(t.Context(), facts)), ErrClosed, "closed")
	refused(t, errorOf(client.Watch(t.Context(), WatchOptions{})), ErrClosed, "closed")
}

func TestAWatchResumesAfterEachCut(t *testing.T) {
	writer, thing := owner(t)
	between, retries := newProxy(t), 0
	options := WatchOptions{Types: []string{thing}, OnRetry: func(error) { retries++ }}
	watch := must(connect(t, between.Config).Watch(t.Context(), options))
	written := storeSome(t, writer, thing, 3)
	var heard []int64
	for event, err := range watch.Events() {
		if heard = append(heard, must(event, err).Position); len(heard) == 12 {
			break
		}
		if len(heard)%3 == 1 && len(written) < 12 {
			between.cut()
			written = append(written, storeSome(t, writer, thing, 3)...)
		}
	}
	equal(t, heard, written)
	equal(t, retries, 3)
}

func TestACursorResumesWithinAWrite(t *testing.T) {
	client, thing := owner(t)
	written := storeSome(t, client, thing, 5)
	options := WatchOptions{Types: []string{thing}, FromBeginning: true}
	watch := must(client.Watch(t.Context(), options))
	equal(t, hear(watch, 2), written[:2])
	options.Cursor = watch.Cursor()
	equal(t, hear(must(client.Watch(t.Context(), options)), 3), written[2:])
	refused(t, errorOf(client.Watch(t.Context(), WatchOptions{Cursor: "nonsense"})), ErrInvalidCursor, "")
}

func TestAWatchByNameEndsWithItsSubscription(t *testing.T) {
	client, thing := owner(t)
	events := pb.NewEventServiceClient(client)
	must(events.CreateSubscription(t.Context(), &pb.CreateSubscriptionRequest{Name: thing, Scope: &pb.Scope{EntityTypes: []string{thing}}}))
	written := storeSome(t, client, thing, 1)
	equal(t, hear(must(client.Watch(t.Context(), WatchOptions{Subscription: thing})), 1), written)
	watch := must(client.Watch(t.Context(), WatchOptions{Subscription: thing}))
	must(events.DeleteSubscription(t.Context(), &pb.DeleteSubscriptionRequest{Name: thing}))
	refused(t, ending(watch), ErrSubscriptionNotFound, "")
}

func TestAWatchEndsCleanly(t *testing.T) {
	client, thing := owner(t)
	open := func(ctx context.Context) *Watch { return must(client.Watch(ctx, WatchOptions{Types: []string{thing}})) }
	before := runtime.NumGoroutine()
	for range 20 {
		watch := open(t.Context())
		storeSome(t, client, thing, 2)
		hear(watch, 1)
		equal(t, hear(watch, 1), []int64(nil))
	}
	for deadline := time.Now().Add(20 * time.Second); runtime.NumGoroutine() > before; time.Sleep(10 * time.Millisecond) {
		equal(t, time.Now().Before(deadline), true)
	}

	ctx, cancel := context.WithCancel(t.Context())
	watch := open(ctx)
	time.AfterFunc(20*time.Millisecond, cancel)
	equal(t, errors.Is(ending(watch), context.Canceled), true)

	watch = open(t.Context())
	time.AfterFunc(20*time.Millisecond, watch.Close)
	equal(t, ending(watch), nil)

	watch = open(t.Context())
	time.AfterFunc(20*time.Millisecond, func() { client.Close() })
	equal(t, ending(watch), nil)
}
