package neotoma

// tests/leases/test_fleet.py kills and freezes workers.

import (
	"context"
	"errors"
	"testing"
	"time"
)

func TestALeaseIsHeldUntilItIsReleasedOrTaken(t *testing.T) {
	client, kind := owner(t)
	ctx, own := t.Context(), LeaseOptions{TypePrefix: kind + "_"}
	frozen := must(client.TakeLease(ctx, "a", LeaseOptions{shortestLease, own.TypePrefix}))
	for must(client.LeaseHolder(ctx, "a", own)) != nil {
		time.Sleep(20 * time.Millisecond)
	}
	lease := must(client.TakeLease(ctx, "a", own))
	equal(t, must(client.LeaseHolder(ctx, "a", own)).Writer, "owner")
	refused(t, errorOf(client.TakeLease(ctx, "a", own)), ErrLeaseHeld, "held by owner")
	refused(t, errorOf(frozen.Write(ctx, []Statement{Facts{Type: kind, Key: "x"}})), ErrLeaseLost, "not stored")
	stale := Facts{Type: kind, Key: "x", ExpectedVersion: new(int64(7))}
	refused(t, errorOf(lease.Write(ctx, []Statement{stale})), ErrVersionMismatch, "observations[0]")
	equal(t, must(client.Count(ctx, Query{Type: kind})), int64(0))

	written := must(lease.Write(ctx, []Statement{Facts{Type: kind, New: true}}))
	equal(t, []any{len(written.Results), written.Position}, []any{1, lease.Position()})
	equal(t, lease.Release(ctx), nil)
	equal(t, must(client.LeaseHolder(ctx, "a", own)) == nil, true)
	refused(t, lease.Renew(ctx), ErrLeaseLost, "no longer held")
}

func TestAWriteUnderALeaseOutdoesAClockThatIsAhead(t *testing.T) {
	client, kind := owner(t)
	ctx, email := t.Context(), kind+"@example.com"
	ahead := Facts{Type: "contact", Fields: Fields{"email": email, "city": "Rome"}, ObservedAt: time.Now().Add(9 * time.Minute)}
	contact := must(client.Store(ctx, ahead)).EntityId
	lease := must(client.TakeLease(ctx, "a", LeaseOptions{TypePrefix: kind + "_"}))
	must(lease.Write(ctx, []Statement{Facts{Type: "contact", Fields: Fields{"email": email, "city": "Oslo"}}}))
	equal(t, must(client.Get(ctx, contact)).Values["city"], "Oslo")
}

func TestBadLeaseOptionsAndATypeOfAnotherShapeAreRefused(t *testing.T) {
	client, kind := owner(t)
	refused(t, errorOf(client.TakeLease(t.Context(), "a", LeaseOptions{Duration: 30})), ErrInvalidRequest, "Duration")
	must(client.Store(t.Context(), Facts{Type: kind + "_lease", Key: "flat", Fields: Fields{"rent": 900}}))
	refused(t, errorOf(client.TakeLease(t.Context(), "a", LeaseOptions{TypePrefix: kind + "_"})), ErrTypeInUse, "TypePrefix")
}

type board struct {
	*Client
	t    *testing.T
	kind string
}

func newBoard(t *testing.T) board {
	client, kind := owner(t)
	return board{client, t, kind}
}

func (b board) add(key string) string {
	return must(b.Store(b.t.Context(), Facts{Type: b.kind, Key: key, Fields: Fields{"status": "open"}})).EntityId
}

func (b board) job(status string) Job {
	return Job{Type: b.kind, Where: []Filter{Any(Equal("status", status))}, TypePrefix: b.kind + "_", Count: 1}
}

// finishOne gives the key and the error of each attempt.
func (b board) finishOne(status string, handle Handler) (outcomes []any) {
	job := b.job(status)
	job.OnOutcome = func(entity *Snapshot, err error) { outcomes = append(outcomes, entity.Keys[0], err) }
	equal(b.t, b.Work(b.t.Context(), job, handle), nil)
	return outcomes
}

func setting(status string) Handler {
	return func(_ context.Context, entity *Snapshot, _ *Lease) ([]Statement, error) {
		return []Statement{Facts{EntityID: entity.EntityId, Fields: Fields{"status": status}}}, nil
	}
}

func TestAFinishedEntityIsTakenAgainOnlyOnceItsConditionsFieldIsWritten(t *testing.T) {
	b := newBoard(t)
	b.add("a")
	equal(t, b.finishOne("open", setting("open")), []any{"a", nil})
	time.AfterFunc(200*time.Millisecond, func() { b.add("b") })
	equal(t, b.finishOne("open", setting("open")), []any{"b", nil})
	b.add("a")
	equal(t, b.finishOne("open", setting("built")), []any{"a", nil})
	equal(t, b.finishOne("built", setting("shipped")), []any{"a", nil})
}

func TestAFailureRestsAndIsTriedAgain(t *testing.T) {
	b, no := newBoard(t), errors.New("no")
	b.add("a")
	outcomes := b.finishOne("open", func(_ context.Context, _ *Snapshot, lease *Lease) ([]Statement, error) {
		if lease.Attempts() == 1 {
			return nil, no
		}
		return nil, nil
	})
	equal(t, outcomes, []any{"a", no, "a", nil})
	var seconds []any
	for entry := range b.History(t.Context(), must(b.firstOf(t.Context(), b.kind+"_lease")).EntityId, HistoryOptions{}) {
		seconds = append(seconds, must(FromValue(entry.Observation.GetFacts().Fields["seconds"])))
	}
	equal(t, seconds, []any{30.0, int64(1), 30.0, int64(0)})
}

func TestTheLeaseIsRenewedAndStoppingReleasesItWithNothingStored(t *testing.T) {
	b := newBoard(t)
	task, job := b.add("a"), b.job("open")
	job.Duration = time.Second
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	err := b.Work(ctx, job, func(held context.Context, entity *Snapshot, lease *Lease) ([]Statement, error) {
		for takenAt := lease.Position(); lease.Position() == takenAt; {
			time.Sleep(20 * time.Millisecond)
		}
		stop()
		<-held.Done()
		return setting("done")(held, entity, lease)
	})
	equal(t, errors.Is(err, context.Canceled), true)
	equal(t, must(b.Get(t.Context(), task)).Values["status"], "open")
	must(b.TakeLease(t.Context(), task, LeaseOptions{TypePrefix: job.TypePrefix}))
}
