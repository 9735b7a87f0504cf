package neotoma

import (
	"cmp"
	"context"
	"errors"
	"io"
	"iter"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	pb "neotoma.invalid/neotoma/neotomav1"
)

const (
	firstResumePause   = 50 * time.Millisecond
	longestResumePause = 2 * time.Second
)

// WatchOptions says what to watch. The zero value is all that the key may read, from now.
type WatchOptions struct {
	// With either of these set, an event must match one of the types or one of the entities.
	Types, EntityIDs []string
	// Kinds lists the only kinds of observation to hear of.
	Kinds []pb.ObservationKind
	// Subscription names a scope, in place of the three above.
	Subscription string

	// Cursor starts just after the event, watch or list that gave it. If it is empty, the watch
	// starts at the beginning of the log with FromBeginning, or else where its subscription starts,
	// or else now.
	Cursor        string
	FromBeginning bool
	// CursorFile is a file in which the watch keeps its place. A cursor there goes before the two
	// above, which then only say where the first run begins. An event's cursor is saved when the
	// loop comes back for the next, so after a crash, a break or a return, that event comes again.
	// The watch holds the file until its loop ends or it is closed.
	CursorFile string

	// OnRetry hears of each failure that the watch means to outlast.
	OnRetry func(error)
}

// Watch follows the log. A broken stream resumes from its cursor, so no event is missed or repeated.
type Watch struct {
	client  *Client
	request *pb.WatchRequest
	onRetry func(error)
	ctx     context.Context
	stop    context.CancelCauseFunc
	cursor  atomic.Value
	file    *cursorFile

	stream    pb.EventService_WatchClient
	endStream context.CancelFunc
	// What is left of the latest response.
	arrived *pb.WatchResponse
}

var errWatchClosed = errors.New("the watch is closed")

// Watch returns once the watch is established, so that any later write is seen. It lasts until
// the context ends or it is closed.
func (c *Client) Watch(ctx context.Context, options WatchOptions) (*Watch, error) {
	file, err := holdCursorFile(options.CursorFile, options.follows())
	if err != nil {
		return nil, err
	}
	options.Cursor = cmp.Or(file.saved.Cursor, options.Cursor)
	w, err := c.watchHolding(ctx, file, options)
	if err != nil {
		return nil, err
	}
	if err := w.SaveCursor(); err != nil { // Or else a restart would begin at a later "now".
		w.Close()
		return nil, err
	}
	return w, nil
}

// watchHolding releases the file if it fails.
func (c *Client) watchHolding(ctx context.Context, file *cursorFile, options WatchOptions) (*Watch, error) {
	w := &Watch{client: c, request: options.request(), onRetry: options.OnRetry, file: file}
	w.ctx, w.stop = context.WithCancelCause(ctx)
	first, err := w.open(retryPauses)
	if err != nil {
		w.Close()
		return nil, file.advise(err)
	}
	w.cursor.Store(first.Cursor)
	return w, nil
}

// Cursor resumes after the last event that was yielded, and moves on while the scope is quiet.
// Any goroutine may call it.
func (w *Watch) Cursor() string { return w.cursor.Load().(string) }

// SaveCursor records in the cursor file, if there is one, that the last event has been handled.
// Call it before you leave the loop.
func (w *Watch) SaveCursor() error { return w.file.save(w.Cursor()) }

// Close ends the watch without an error, and saves nothing. Any goroutine may call it.
func (w *Watch) Close() {
	w.stop(errWatchClosed)
	w.file.release()
}

// Events yields events in log order, and can be ranged over once: leaving the loop closes the
// watch. If the context ends, or the server refuses for good, the last thing yielded is the error.
func (w *Watch) Events() iter.Seq2[*pb.Event, error] {
	return consume(w, w.next, w.SaveCursor)
}

// consume yields what next finds in a watch, and saves its place whenever nothing is in hand.
func consume[Item any](w *Watch, next func() (*Item, error), save func() error) iter.Seq2[*Item, error] {
	return func(yield func(*Item, error) bool) {
		defer w.Close()
		err := w.ended()
		for err == nil {
			var item *Item
			if item, err = next(); err != nil {
				break
			}
			if item != nil && !yield(item, nil) {
				return
			}
			// Once the watch has ended, the item's handling may have been cut short.
			if err = w.ended(); err == nil {
				err = save()
			}
		}
		if context.Cause(w.ctx) != errWatchClosed && !errors.Is(err, ErrClosed) {
			yield(nil, w.file.advise(err))
		}
	}
}

// next gives nil if it has only moved the cursor.
func (w *Watch) next() (event *pb.Event, err error) {
	if len(w.arrived.GetEvents()) == 0 {
		if w.arrived, err = w.nextAfterAnyOutage(); err != nil {
			return nil, err
		}
	}
	cursor := w.arrived.Cursor
	if events := w.arrived.Events; len(events) > 0 {
		if event, w.arrived.Events = events[0], events[1:]; len(events) > 1 {
			cursor = event.Cursor
		}
	}
	if err := w.ended(); err != nil {
		return nil, err
	}
	w.cursor.Store(cursor)
	return event, nil
}

func (w *Watch) nextAfterAnyOutage() (*pb.WatchResponse, error) {
	response, err := w.receive()
	// A token may run out under an open stream. One that is refused on opening has been renewed
	// once already, so the clock is wrong.
	if w.client.tokens.mend(err) || mayResume(err) {
		return outlast(w, err, w.reopen)
	}
	return response, err
}

// widen goes on from the cursor, with one more entity in scope.
func (w *Watch) widen(entityID, cursor string) (err error) {
	w.request.Scope.EntityIds = sortedSet(append(w.request.Scope.EntityIds, entityID))
	w.cursor.Store(cursor)
	w.arrived, err = persistently(w, w.reopen)
	return err
}

func (w *Watch) reopen() (*pb.WatchResponse, error) {
	w.request.Start = &pb.WatchRequest_Cursor{Cursor: w.Cursor()}
	return w.open(nil)
}

// persistently makes a call for a watch, through an outage of any length.
func persistently[Result any](w *Watch, attempt func() (*Result, error)) (*Result, error) {
	result, err := attempt()
	if mayResume(err) {
		return outlast(w, err, attempt)
	}
	return result, err
}

func outlast[Result any](w *Watch, err error, attempt func() (*Result, error)) (*Result, error) {
	for pause := firstResumePause; ; pause = min(2*pause, longestResumePause) {
		if ended := w.ended(); ended != nil {
			return nil, ended
		}
		if w.onRetry != nil {
			w.onRetry(err)
		}
		w.client.pause(w.ctx, pause)
		var result *Result
		if result, err = attempt(); !mayResume(err) {
			return result, err
		}
	}
}

// open starts a stream and gives its first response, which has no events.
func (w *Watch) open(pauses []time.Duration) (first *pb.WatchResponse, err error) {
	opening, cancel := context.WithTimeout(w.ctx, w.client.timeout)
	defer cancel()
	err = w.client.authenticated(opening, pauses, func() (err error) {
		if w.endStream != nil {
			w.endStream()
		}
		var streaming context.Context
		streaming, w.endStream = context.WithCancel(w.ctx)
		// Not a gRPC deadline, which would end the whole stream.
		keepStream := context.AfterFunc(opening, w.endStream)
		if w.stream, err = pb.NewEventServiceClient(w.client).Watch(streaming, w.request); err == nil {
			first, err = w.receive()
		}
		if !keepStream() {
			return w.client.explain(opening, opening.Err())
		}
		return err
	})
	return first, err
}

func (w *Watch) receive() (*pb.WatchResponse, error) {
	response, err := w.stream.Recv()
	if err == io.EOF {
		return nil, failure(codes.Unavailable, ErrUnreachable, "The server at %s ended the stream.", w.client.address)
	}
	return response, err
}

// ended gives an error once the context has ended, or the watch or its client is closed.
func (w *Watch) ended() error {
	return w.client.explain(w.ctx, errors.Join(w.ctx.Err(), w.client.open.Err()))
}

func mayResume(err error) bool {
	// The server may still be counting the stream that broke.
	return isTransient(err) || errors.Is(err, ErrTimedOut) || errors.Is(err, ErrTooManyStreams) || errors.Is(err, ErrRateLimited)
}

// follows names the scope in a cursor file, in the words that every client uses.
func (o WatchOptions) follows() string {
	if o.Subscription != "" {
		return "the subscription " + o.Subscription
	}
	names := slices.Concat(o.Types, o.EntityIDs)
	for _, kind := range o.Kinds {
		names = append(names, "kind "+strings.ToLower(strings.TrimPrefix(kind.String(), "OBSERVATION_KIND_")))
	}
	return cmp.Or(strings.Join(sortedSet(names), ", "), "every event")
}

func (o WatchOptions) request() *pb.WatchRequest {
	request := &pb.WatchRequest{Subscription: o.Subscription}
	if len(o.Types)+len(o.EntityIDs)+len(o.Kinds) > 0 {
		request.Scope = proto.CloneOf(&pb.Scope{EntityTypes: o.Types, EntityIds: o.EntityIDs, Kinds: o.Kinds})
	}
	if o.Cursor != "" {
		request.Start = &pb.WatchRequest_Cursor{Cursor: o.Cursor}
	} else if o.FromBeginning {
		request.Start = &pb.WatchRequest_FromBeginning{FromBeginning: true}
	}
	return request
}
