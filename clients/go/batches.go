package neotoma

// Signed writes that overlap share a call.
//
// A write goes at once unless another has just gone and is not answered yet. Then it joins a batch,
// which leaves when that answer comes, when it is full, or when its patience ends.
//
// This lies beneath retries and tokens: it stands in for one attempt at Write. A write that its
// batch did not answer, for whatever reason, is sent alone in the time that it has left. The bytes
// are the same, so that is safe, and any error is then Write's own.

import (
	"context"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "neotoma.invalid/neotoma/neotomav1"
)

const (
	// Well under the server's limit, so that it can commit one batch while the next is signed.
	writesPerBatch    = 16
	batchedWriteBytes = 8 * 1024
	// How long a call that is not answered keeps later writes back.
	batchPatience = 25 * time.Millisecond
)

type batcher struct {
	client *Client

	mutex   sync.Mutex
	forming *batch
	// Set by the call that left last, and zero once that is answered.
	heldUntil     time.Time
	serverIsOlder bool
}

type batch struct {
	// Those whose callers still wait.
	writes []*waitingWrite
	timer  *time.Timer
	// The call has no deadline of its own. It ends once every caller has given up.
	ctx    context.Context
	cancel context.CancelFunc
}

type waitingWrite struct {
	signed *pb.SignedWrite
	// Is given nil if the batch did not answer the write.
	outcome chan *pb.WriteOutcome
}

func (b *batcher) write(ctx context.Context, request *pb.WriteRequest) (*pb.WriteResponse, error) {
	waiting := &waitingWrite{request.GetSigned(), make(chan *pb.WriteOutcome, 1)}
	if joined := b.join(ctx, waiting); joined != nil {
		select {
		case outcome := <-waiting.outcome:
			if failed := outcome.GetFailure(); failed != nil {
				return nil, fromFailure(failed)
			} else if response := outcome.GetResponse(); response != nil {
				return response, nil
			}
		case <-ctx.Done():
			b.leave(joined, waiting)
			return nil, b.client.explain(ctx, ctx.Err())
		}
	}
	defer b.inFlight()()
	response, err := pb.NewWriteServiceClient(b.client.conn).Write(b.client.withToken(ctx), request)
	return response, b.client.explain(ctx, err)
}

// join gives nil if the write should go now.
func (b *batcher) join(ctx context.Context, waiting *waitingWrite) *batch {
	// A shared call could not carry the caller's own metadata.
	_, hasMetadata := metadata.FromOutgoingContext(ctx)
	if hasMetadata || ctx.Err() != nil || proto.Size(waiting.signed) > batchedWriteBytes {
		return nil
	}
	b.mutex.Lock()
	defer b.mutex.Unlock()
	if b.forming == nil {
		held := time.Until(b.heldUntil)
		if held <= 0 || b.serverIsOlder {
			return nil
		}
		formed := &batch{}
		formed.ctx, formed.cancel = context.WithCancel(b.client.open)
		formed.timer = time.AfterFunc(held, func() { b.send(formed) })
		b.forming = formed
	}
	joined := b.forming
	if joined.writes = append(joined.writes, waiting); len(joined.writes) == writesPerBatch {
		b.release()
	}
	return joined
}

func (b *batcher) leave(joined *batch, waiting *waitingWrite) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	joined.writes = slices.DeleteFunc(joined.writes, func(other *waitingWrite) bool { return other == waiting })
	if len(joined.writes) == 0 && joined != b.forming {
		joined.cancel()
	}
}

// release sends the forming batch, unless its timer is doing so. The mutex must be held.
func (b *batcher) release() {
	if b.forming != nil && b.forming.timer.Stop() {
		go b.send(b.forming)
	}
	b.forming = nil
}

func (b *batcher) send(due *batch) {
	defer due.cancel()
	b.mutex.Lock()
	if b.forming == due {
		b.forming = nil
	}
	writes := slices.Clone(due.writes)
	b.mutex.Unlock()

	outcomes := make([]*pb.WriteOutcome, len(writes))
	if len(writes) > 1 {
		copy(outcomes, b.outcomes(due.ctx, writes))
	}
	for index, waiting := range writes {
		waiting.outcome <- outcomes[index]
	}
}

func (b *batcher) outcomes(ctx context.Context, writes []*waitingWrite) []*pb.WriteOutcome {
	defer b.inFlight()()
	request := &pb.BatchWriteRequest{Space: b.client.space}
	for _, waiting := range writes {
		request.Writes = append(request.Writes, waiting.signed)
	}
	response, err := pb.NewWriteServiceClient(b.client.conn).BatchWrite(b.client.withToken(ctx), request)
	if status.Code(err) == codes.Unimplemented {
		b.mutex.Lock()
		defer b.mutex.Unlock()
		b.serverIsOlder = true
	}
	return response.GetOutcomes()
}

// inFlight keeps later writes back until its result is called, or patience runs out.
func (b *batcher) inFlight() (answered func()) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	own := time.Now().Add(batchPatience)
	b.heldUntil = own
	return func() {
		b.mutex.Lock()
		defer b.mutex.Unlock()
		if b.heldUntil.Equal(own) {
			b.heldUntil = time.Time{}
			b.release()
		}
	}
}

func fromFailure(failed *pb.WriteFailure) *Error {
	refusal := &Error{Code: codes.Code(failed.Code), Reason: Reason(failed.Reason), Message: failed.Message, FaultCount: int(failed.FaultCount)}
	for _, fault := range failed.Faults {
		refusal.Faults = append(refusal.Faults, Fault{fault.Field, fault.Description, Reason(fault.Reason)})
	}
	return refusal
}
