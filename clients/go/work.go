package neotoma

// A worker goes through the list of entities that meet its conditions, and takes those whose lease
// is free. Then it waits on the stream, from the list's cursor, until one of them may have changed
// or a lease is due to run out. docs/leases.md has the rules, which are the same in every client.

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	pb "neotoma.invalid/neotoma/neotomav1"
)

const (
	renewalsPerLease   = 3
	longestRestSeconds = 300
	shuffledAtOnce     = 100
)

// Job says what [Client.Work] works on.
type Job struct {
	Type string
	// Where holds conditions that must all be met.
	Where []Filter
	// Duration and TypePrefix are as in [LeaseOptions].
	Duration   time.Duration
	TypePrefix string
	// Count, if it is set, ends the work once so many entities are finished.
	Count int
	// OnOutcome hears of each entity, with its error if it was not finished. Default: errors are logged.
	OnOutcome func(entity *Snapshot, err error)
}

// Handler gives an entity's result. Its context ends if the lease is lost or the work is stopped,
// and then nothing is stored.
type Handler func(ctx context.Context, entity *Snapshot, lease *Lease) ([]Statement, error)

// Work handles each entity that meets the conditions, under a lease that is kept renewed. What the
// handler returns is stored once, whichever workers die. If it fails, the entity is tried again later.
//
// Once started, Work outlasts any outage. It returns nil after Count entities or when the client is
// closed, and an error if the context ends or the server refuses for good.
func (c *Client) Work(ctx context.Context, job Job, handle Handler) error {
	w := &worker{client: c, job: job, handle: handle, leases: LeaseOptions{job.Duration, job.TypePrefix}}
	filters, err := toFilters(job.Where)
	switch {
	case err != nil:
		return err
	case job.Type == "" || job.Type == w.leases.entityType():
		return invalid(ErrInvalidRequest, "Type", "Name the type of the entities to work on.")
	case job.Count < 0:
		return invalid(ErrInvalidRequest, "Count", "It cannot be negative.")
	}
	w.names = sortedSet(fieldsIn(filters))
	if err = c.requireReading(ctx, job.Type); err == nil {
		err = c.prepareLeases(ctx, w.leases)
	}
	for err == nil && !w.isDone() {
		err = c.outlasting(ctx, func() error { return w.pass(ctx) })
	}
	return unless(ErrClosed, err)
}

type worker struct {
	client *Client
	job    Job
	handle Handler
	leases LeaseOptions
	// The fields that the conditions name.
	names []string
	count int

	// Finished entities that still meet the conditions, with the version that was judged.
	finished      map[string]int64
	awaitedLeases map[string]bool
	wakeAt        time.Time
}

func (w *worker) isDone() bool { return w.job.Count > 0 && w.count == w.job.Count }

func (w *worker) pass(ctx context.Context) error {
	finishedBefore := w.finished
	w.finished, w.awaitedLeases, w.wakeAt = map[string]int64{}, map[string]bool{}, time.Time{}
	// To select none is to select all.
	view := View{Fields: w.names}
	if len(w.names) == 0 {
		view.Fields = []string{"_"}
	}
	listing := w.client.List(Query{Type: w.job.Type, Where: w.job.Where, View: view})
	var batch []*Snapshot
	for listed, err := range listing.All(ctx) {
		if err != nil {
			return err
		}
		if finishedBefore[listed.EntityId] == listed.Version {
			w.finished[listed.EntityId] = listed.Version
		} else if batch = append(batch, listed); len(batch) == shuffledAtOnce {
			if err := w.tryEach(ctx, batch); err != nil || w.isDone() {
				return err
			}
			batch = nil
		}
	}
	if err := w.tryEach(ctx, batch); err != nil || w.isDone() {
		return err
	}
	return w.wait(ctx, listing.Cursor())
}

// tryEach goes in random order, since workers that all kept one order would race for every entity.
func (w *worker) tryEach(ctx context.Context, batch []*Snapshot) error {
	for _, index := range rand.Perm(len(batch)) {
		if err := w.try(ctx, batch[index]); err != nil || w.isDone() {
			return err
		}
	}
	return nil
}

func (w *worker) try(ctx context.Context, listed *Snapshot) error {
	lease := &Lease{client: w.client, name: listed.EntityId, options: w.leases, attempts: 1}
	w.awaitedLeases[lease.entityID()] = true
	seen, term, err := lease.read(ctx)
	if seen != nil && seen.Fields["finished"].GetValue().GetInteger() >= listed.Version {
		w.finished[listed.EntityId] = listed.Version // Usually by another, since it was listed.
		return nil
	}
	if term != nil {
		w.wakeWithin(term.left)
	}
	if term != nil || err != nil {
		return err
	}
	// Read after the lease: a result that this misses has moved the lease on, and fails take.
	entity, err := w.client.Get(ctx, listed.EntityId)
	if err != nil || entity.EntityId != listed.EntityId || entity.Deleted || !w.agree(entity, listed) {
		return unless(ErrEntityNotFound, err) // The stream has any such change, so it will be listed again.
	}
	if seen != nil {
		if isFinished, err := w.isFinished(ctx, entity, seen); err != nil {
			return err
		} else if isFinished {
			w.finished[entity.EntityId] = entity.Version
			return nil
		}
		lease.attempts += max(seen.Fields["attempts"].GetValue().GetInteger(), 0)
	}
	// If this or another's attempt comes to nothing, there may be no event to say so.
	w.wakeWithin(w.leases.duration())
	// A write that is cancelled leaves the lease's version unknown, so none here is.
	if err := lease.take(context.WithoutCancel(ctx), seen, Fields{"attempts": lease.attempts}); err != nil {
		return unless(ErrLeaseLost, err)
	}
	w.do(ctx, entity, lease)
	return nil
}

// isFinished says whether the conditions' fields have stayed as they were when it was last worked on.
func (w *worker) isFinished(ctx context.Context, entity, lease *Snapshot) (bool, error) {
	takenAt, ok := lease.Values["finished"].(int64)
	if !ok || len(w.names) == 0 {
		return ok, nil
	}
	finishedAt := lease.Fields["finished"].Provenance.Position
	if slices.ContainsFunc(w.names, func(name string) bool { return entity.Fields[name].GetProvenance().GetPosition() > finishedAt }) {
		return false, nil
	}
	for _, position := range []int64{takenAt, finishedAt} {
		then, err := w.client.GetView(ctx, entity.EntityId, View{Fields: w.names, KnownAtPosition: &position})
		if err != nil || !w.agree(then, entity) {
			return false, unless(ErrEntityNotFound, err)
		}
	}
	return true, nil
}

func (w *worker) agree(one, other *Snapshot) bool {
	return !slices.ContainsFunc(w.names, func(name string) bool {
		isAbsent := one.Values[name] == nil && other.Values[name] == nil
		return !isAbsent && !proto.Equal(one.Fields[name].GetValue(), other.Fields[name].GetValue())
	})
}

func (w *worker) do(ctx context.Context, entity *Snapshot, lease *Lease) {
	err := w.handleAndFinish(ctx, entity, lease)
	if err == nil {
		w.count++
	} else if ctx.Err() != nil {
		_ = lease.Release(context.WithoutCancel(ctx)) // Then it runs out instead.
		return
	} else {
		rest := min(1<<min(lease.attempts-1, 16), longestRestSeconds)
		_ = lease.end(context.WithoutCancel(ctx), nil, Fields{"seconds": rest})
	}
	if w.job.OnOutcome != nil {
		w.job.OnOutcome(entity, err)
	} else if err != nil {
		slog.Warn("The work on an entity failed.", "entity_id", entity.EntityId, "error", err)
	}
}

func (w *worker) handleAndFinish(ctx context.Context, entity *Snapshot, lease *Lease) error {
	held, end := context.WithCancelCause(ctx)
	defer end(nil)
	go w.keep(held, lease, end)
	result, err := w.handle(held, entity, lease)
	// A handler that was stopped may return as if it had finished.
	if err := cmp.Or(context.Cause(held), err); err != nil {
		return err
	}
	// Trying again is safe: an attempt that was stored has moved the lease on.
	return w.client.outlasting(ctx, func() error {
		return lease.end(context.WithoutCancel(ctx), result, Fields{"seconds": 0, "finished": entity.Version, "attempts": 0})
	})
}

func (w *worker) keep(held context.Context, lease *Lease, end context.CancelCauseFunc) {
	for {
		if w.client.pause(held, w.leases.duration()/renewalsPerLease); held.Err() != nil {
			return
		}
		if err := lease.Renew(context.WithoutCancel(held)); errors.Is(err, ErrLeaseLost) || errors.Is(err, ErrClosed) {
			end(err)
		}
	}
}

func (w *worker) wakeWithin(duration time.Duration) {
	if at := time.Now().Add(duration); w.wakeAt.IsZero() || at.Before(w.wakeAt) {
		w.wakeAt = at
	}
}

func (w *worker) wait(ctx context.Context, cursor string) error {
	waiting, wake := context.WithCancel(ctx)
	defer wake()
	if !w.wakeAt.IsZero() {
		defer time.AfterFunc(time.Until(w.wakeAt), wake).Stop()
	}
	err := w.awaitChange(waiting, cursor)
	// If the work was stopped, the next call says so.
	if waiting.Err() != nil || errors.Is(err, ErrInvalidCursor) || errors.Is(err, ErrCursorNotInLog) {
		return nil
	}
	return err
}

func (w *worker) awaitChange(ctx context.Context, cursor string) error {
	watch, err := w.client.Watch(ctx, WatchOptions{Types: []string{w.job.Type, w.leases.entityType()}, Cursor: cursor})
	if err != nil {
		return err
	}
	for event, err := range watch.Events() {
		if err != nil || w.mayBringWork(event) {
			return err
		}
	}
	return nil
}

func (w *worker) mayBringWork(event *pb.Event) bool {
	if event.EntityType == w.leases.entityType() {
		return w.awaitedLeases[event.EntityId] && len(event.FieldsChanged) > 0 // A renewal changes no field.
	}
	if event.ReferenceChange != pb.ReferenceChange_REFERENCE_CHANGE_UNSPECIFIED {
		return false
	}
	switch event.Kind {
	case pb.ObservationKind_OBSERVATION_KIND_LINK, pb.ObservationKind_OBSERVATION_KIND_UNLINK, pb.ObservationKind_OBSERVATION_KIND_DELETE:
		return false
	case pb.ObservationKind_OBSERVATION_KIND_FACTS, pb.ObservationKind_OBSERVATION_KIND_CORRECTION:
		// A finished entity is reopened even by the same value, which no event lists as a change.
		_, isFinished := w.finished[event.EntityId]
		return event.Created || event.FieldsTruncated || slices.ContainsFunc(w.names, func(name string) bool {
			return isFinished || slices.Contains(event.FieldsChanged, name)
		})
	}
	return true
}

// outlasting repeats an attempt through an outage of any length.
func (c *Client) outlasting(ctx context.Context, attempt func() error) error {
	for pause := firstResumePause; ; pause = min(2*pause, longestResumePause) {
		if err := attempt(); !mayResume(err) || ctx.Err() != nil {
			return err
		}
		c.pause(ctx, pause)
	}
}

// fieldsIn leaves out the inner filters of a map, which name its keys.
func fieldsIn(filters []*pb.Filter) (names []string) {
	for _, filter := range filters {
		if filter.Field != "" {
			names = append(names, filter.Field)
		} else {
			names = append(names, fieldsIn(filter.Filters)...)
		}
	}
	return names
}
