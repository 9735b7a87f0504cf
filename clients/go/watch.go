package neotoma

import (
	"context"
	"errors"
	"io"
	"iter"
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

	stream    pb.EventService_WatchClient
	endStream context.CancelFunc
}

var errWatchClosed = errors.New("the watch is closed")

// Watch returns once the watch is established, so that any later write is seen. It lasts until
// the context ends or it is closed.
func (c *Client) Watch(ctx context.Context, options WatchOptions) (*Watch, error) {
	w := &Watch{client: c, request: options.request(), onRetry: options.OnRetry}
	w.ctx, w.stop = context.WithCancelCause(ctx)
	first, err := w.open(retryPauses)
	if err != nil {
		w.Close()
		return nil, err
	}
	w.cursor.Store(first.Cursor)
	return w, nil
}

// Cursor resumes after the last event that was yielded, and moves on while the scope is quiet.
// Any goroutine may call it.
func (w *Watch) Cursor() string { return w.cursor.Load().(string) }

// Close ends the watch without an error. Any goroutine may call it.
func (w *Watch) Close() { w.stop(errWatchClosed) }

// Events yields events in log order, and can be ranged over once: leaving the loop closes the
// watch. If the context ends, or the server refuses for good, the last thing yielded is the error.
func (w *Watch) Events() iter.Seq2[*pb.Event, error] {
	return func(yield func(*pb.Event, error) bool) {
		defer w.Close()
		err := w.follow(yield)
		if err != nil && context.Cause(w.ctx) != errWatchClosed && !errors.Is(err, ErrClosed) {
			yield(nil, err)
		}
	}
}

func (w *Watch) follow(yield func(*pb.Event, error) bool) error {
	for w.ended() == nil {
		response, err := w.nextAfterAnyOutage()
		if err != nil {
			return err
		}
		for _, event := range response.Events {
			if err := w.ended(); err != nil {
				return err
			}
			w.cursor.Store(event.Cursor)
			if !yield(event, nil) {
				return nil
			}
		}
		w.cursor.Store(response.Cursor)
	}
	return w.ended()
}

func (w *Watch) nextAfterAnyOutage() (*pb.WatchResponse, error) {
	response, err := w.receive()
	// A token may run out under an open stream. One that is refused on opening has been renewed
	// once already, so the clock is wrong.
	resumable := w.client.tokens.mend(err) || mayResume(err)
	for pause := firstResumePause; resumable; pause = min(2*pause, longestResumePause) {
		if ended := w.ended(); ended != nil {
			return nil, ended
		}
		if w.onRetry != nil {
			w.onRetry(err)
		}
		w.client.pause(w.ctx, pause)
		w.request.Start = &pb.WatchRequest_Cursor{Cursor: w.Cursor()}
		response, err = w.open(nil)
		resumable = mayResume(err)
	}
	return response, err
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
	return isTransient(err) || errors.Is(err, ErrTimedOut) || errors.Is(err, ErrTooManyStreams)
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
