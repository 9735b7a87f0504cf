package neotoma

// Every write under a lease also writes the lease at the version that its holder knows. That renews
// it, and is refused once another has taken it. This machine's clock decides and orders nothing.
// docs/leases.md has the protocol.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "neotoma.invalid/neotoma/neotomav1"
)

const (
	// Another holds the lease, or it rests after a failure.
	ErrLeaseHeld Reason = "LEASE_HELD"
	// The lease was released, or another has taken it. The write stored nothing.
	ErrLeaseLost Reason = "LEASE_LOST"
	// The type that leases would have is in use with another shape.
	ErrTypeInUse Reason = "TYPE_IN_USE"

	shortestLease, longestLease = 100 * time.Millisecond, 24 * time.Hour
)

var leaseFieldTypes = map[string]pb.FieldType{
	"name":     pb.FieldType_FIELD_TYPE_TEXT,
	"process":  pb.FieldType_FIELD_TYPE_TEXT,
	"seconds":  pb.FieldType_FIELD_TYPE_NUMBER,
	"attempts": pb.FieldType_FIELD_TYPE_INTEGER,
	"finished": pb.FieldType_FIELD_TYPE_INTEGER,
}

// LeaseOptions may be left at its zero value.
type LeaseOptions struct {
	// Duration is how long the lease lasts after each write under it. Default: 30 s.
	Duration time.Duration
	// TypePrefix keeps the leases in the type of this name followed by "lease".
	TypePrefix string
}

func (o LeaseOptions) entityType() string { return o.TypePrefix + "lease" }

func (o LeaseOptions) duration() time.Duration { return cmp.Or(o.Duration, 30*time.Second) }

// LeaseHolder is whoever holds a lease.
type LeaseHolder struct {
	// Writer is its key's name, and Process is HOST:PID.
	Writer, Process string
	// ExpiresAt is by the server's clock.
	ExpiresAt time.Time
}

// Lease is the right to work on something, which passes on when its holder stops renewing it.
// It is safe for concurrent use.
type Lease struct {
	client   *Client
	name     string
	options  LeaseOptions
	attempts int64
	position atomic.Int64

	turn   sync.Mutex
	isLost bool
}

// TakeLease takes a lease, or fails with [ErrLeaseHeld]. It does not renew by itself.
func (c *Client) TakeLease(ctx context.Context, name string, options LeaseOptions) (*Lease, error) {
	if name == "" {
		return nil, invalid(ErrInvalidRequest, "name", "A lease needs a name.")
	}
	if err := c.prepareLeases(ctx, options); err != nil {
		return nil, err
	}
	lease := &Lease{client: c, name: name, options: options}
	seen, term, err := lease.read(ctx)
	switch {
	case err != nil:
		return nil, err
	case term != nil && term.Process == "":
		return nil, failure(codes.Aborted, ErrLeaseHeld, "The lease %.60q rests, after a failure, until %s.", name, term.ExpiresAt.Format(time.RFC3339))
	case term != nil:
		return nil, failure(codes.Aborted, ErrLeaseHeld, "The lease %.60q is held by %s until %s.", name, term.Writer, term.ExpiresAt.Format(time.RFC3339))
	}
	if err := lease.take(ctx, seen, Fields{}); errors.Is(err, ErrLeaseLost) {
		return nil, failure(codes.Aborted, ErrLeaseHeld, "The lease %.60q has just been taken.", name)
	} else if err != nil {
		return nil, err
	}
	return lease, nil
}

// LeaseHolder is nil if the lease was never taken, is released, or has run out.
func (c *Client) LeaseHolder(ctx context.Context, name string, options LeaseOptions) (*LeaseHolder, error) {
	seen, term, err := (&Lease{client: c, name: name, options: options}).read(ctx)
	if err == nil && seen == nil {
		err = c.requireReading(ctx, options.entityType())
	}
	if term == nil || term.Process == "" {
		return nil, err
	}
	return &term.LeaseHolder, nil
}

// Name is, in [Client.Work], the entity's ID.
func (l *Lease) Name() string { return l.name }

// Position is the fencing token. It grows with each write, and any later holder's is higher.
func (l *Lease) Position() int64 { return l.position.Load() }

// Attempts is, in [Client.Work], how often the entity has been taken since it was last finished, from 1.
func (l *Lease) Attempts() int64 { return l.attempts }

// Write stores observations and renews the lease, or fails with [ErrLeaseLost] and stores nothing.
// Facts replace the claims that they find, as in [Client.Update], unless they give ObservedAt.
func (l *Lease) Write(ctx context.Context, statements []Statement) (*pb.WriteResponse, error) {
	return l.write(ctx, statements, Fields{"seconds": l.options.duration().Seconds()})
}

// Renew is [Lease.Write] with no observations.
func (l *Lease) Renew(ctx context.Context) error {
	_, err := l.Write(ctx, nil)
	return err
}

// Release lets another take the lease at once. If it is lost, this does nothing.
func (l *Lease) Release(ctx context.Context) error {
	return unless(ErrLeaseLost, l.end(ctx, nil, Fields{"seconds": 0}))
}

func (l *Lease) entityID() string { return EntityID(l.options.entityType(), l.name) }

type leaseTerm struct {
	LeaseHolder
	left time.Duration
}

// read gives no snapshot if the lease was never taken, and no term if anybody may take it.
func (l *Lease) read(ctx context.Context) (*Snapshot, *leaseTerm, error) {
	seen, err := l.client.Get(ctx, l.entityID())
	if err != nil {
		return nil, nil, unless(ErrEntityNotFound, err)
	}
	field := seen.Fields["seconds"]
	seconds := cmp.Or(field.GetValue().GetDouble(), float64(field.GetValue().GetInteger()))
	if seconds <= 0 {
		return seen, nil, nil
	}
	renewal, err := l.client.Observation(ctx, field.Provenance.ObservationId)
	if err != nil {
		return nil, nil, err
	}
	end := renewal.RecordedAt.AsTime().Add(time.Duration(min(seconds, longestLease.Seconds()) * float64(time.Second)))
	now, err := l.client.serverTime(ctx)
	if err != nil || !now.Before(end) {
		return seen, nil, err
	}
	process, _ := seen.Values["process"].(string)
	return seen, &leaseTerm{LeaseHolder{field.Provenance.Writer.Name, process, end}, end.Sub(now)}, nil
}

// take fails with [ErrLeaseLost] if the lease has been written since it was seen.
func (l *Lease) take(ctx context.Context, seen *Snapshot, fields Fields) error {
	if seen != nil {
		l.position.Store(seen.Version)
	}
	host, _ := os.Hostname() // It is only for people to read.
	fields["name"], fields["process"] = l.name, fmt.Sprintf("%s:%d", host, os.Getpid())
	fields["seconds"] = l.options.duration().Seconds()
	_, err := l.write(ctx, nil, fields)
	return err
}

func (l *Lease) end(ctx context.Context, statements []Statement, fields Fields) error {
	fields["process"] = nil
	_, err := l.write(ctx, statements, fields)
	return err
}

func (l *Lease) write(ctx context.Context, statements []Statement, fields Fields) (*pb.WriteResponse, error) {
	l.turn.Lock()
	defer l.turn.Unlock()
	if l.isLost {
		return nil, l.loss()
	}
	// Last, so that a fault's path is the one that the caller would expect.
	renewal := Facts{Type: l.options.entityType(), Key: l.name, Fields: fields, ExpectedVersion: new(l.Position())}
	draft, err := l.client.draft(ctx, append(slices.Clip(statements), renewal), "")
	if err == nil {
		err = l.client.makePrevail(ctx, draft.observations)
	}
	if err != nil {
		return nil, err
	}
	response, err := l.client.sendWithReasons(ctx, draft, writeSettings{})
	if refusal, ok := errors.AsType[*Error](err); ok {
		fence := fmt.Sprintf("observations[%d].expected_version", len(statements))
		if l.isLost = slices.ContainsFunc(refusal.Faults, func(f Fault) bool { return f.Field == fence }); l.isLost {
			return nil, l.loss()
		}
	}
	if err != nil {
		return nil, err
	}
	process, isSet := fields["process"]
	l.isLost = isSet && process == nil
	l.position.Store(response.Position)
	response.Results = response.Results[:len(statements)]
	return response, nil
}

func (l *Lease) loss() error {
	return failure(codes.Aborted, ErrLeaseLost, "The lease %.60q is no longer held, so this write was not stored.", l.name)
}

// prepareLeases checks the options, and defines the type. Leases work without their schema, so a
// worker needs no grant for that.
func (c *Client) prepareLeases(ctx context.Context, options LeaseOptions) error {
	if duration := options.duration(); duration < shortestLease || duration > longestLease {
		return invalid(ErrInvalidRequest, "Duration", "A lease lasts from %v to %v.", shortestLease, longestLease)
	}
	entityType := options.entityType()
	if err := c.requireReading(ctx, entityType); err != nil {
		return err
	}
	inUse := failure(codes.FailedPrecondition, ErrTypeInUse, "The type %s is in use with another shape. Set TypePrefix.", entityType)
	response, err := pb.NewSchemaServiceClient(c).GetSchema(ctx, &pb.GetSchemaRequest{EntityType: entityType})
	if !errors.Is(err, ErrSchemaNotFound) {
		for name, fieldType := range leaseFieldTypes {
			if err == nil && response.Schema.Fields[name].GetType() != fieldType {
				return inUse
			}
		}
		return err
	}
	if first, err := c.firstOf(ctx, entityType); err != nil {
		return err
	} else if first != nil && (first.Fields["name"] == nil || first.Fields["process"] == nil || first.Fields["seconds"] == nil) {
		return inUse
	}
	if _, err := c.serverTime(ctx); err != nil { // An older server would only call the patch unknown.
		return err
	}
	patch := &pb.SchemaPatch{Fields: map[string]*pb.FieldDefinition{}, Description: new("The right to work on something, for a while."), Bookkeeping: new(true)}
	for name, fieldType := range leaseFieldTypes {
		patch.Fields[name] = &pb.FieldDefinition{Type: &fieldType, Strategy: pb.Strategy_STRATEGY_EVOLVING.Enum()}
	}
	_, err = c.Store(ctx, Raw(&pb.Observation{EntityType: entityType, Statement: &pb.Observation_Schema{Schema: patch}}))
	return unless(ErrNotGranted, err)
}

// requireReading is needed because the server hides what a key may not read, so that leases would
// seem free and work absent.
func (c *Client) requireReading(ctx context.Context, entityType string) error {
	me, err := pb.NewAccessServiceClient(c).WhoAmI(ctx, &pb.WhoAmIRequest{})
	covers := func(grant *pb.Grant) bool {
		return grant.Action == pb.Action_ACTION_READ && (grant.EntityType == entityType || grant.EntityType == "*")
	}
	if err != nil || slices.ContainsFunc(me.Agent.Grants, covers) {
		return err
	}
	return failure(codes.PermissionDenied, ErrNotGranted, "The key %s lacks the grant read:%s in the space %s.", me.Agent.Name, entityType, c.space)
}

func (c *Client) firstOf(ctx context.Context, entityType string) (*Snapshot, error) {
	for entity, err := range c.List(Query{Type: entityType, PageSize: 1}).All(ctx) {
		return entity, err
	}
	return nil, nil
}

func (c *Client) serverTime(ctx context.Context) (time.Time, error) {
	info, err := pb.NewInstanceServiceClient(c).GetInfo(ctx, &pb.GetInfoRequest{})
	if err == nil && info.Time == nil {
		err = failure(codes.Unimplemented, ErrServerTooOld, "This server is too old for leases. Upgrade it.")
	}
	return info.GetTime().AsTime(), err
}

// makePrevail puts observations after whatever they would replace, however wrong this machine's clock.
func (c *Client) makePrevail(ctx context.Context, observations []*pb.Observation) error {
	now, err := c.serverTime(ctx)
	if err != nil {
		return err
	}
	for _, observation := range observations {
		if observation.ObservedAt != nil {
			continue
		}
		replaced, err := c.replacedIn(ctx, observation)
		if err != nil {
			return err
		}
		supersede(observation, replaced)
		times := []time.Time{now}
		for _, claim := range replaced {
			times = append(times, claim.GetObservedAt().AsTime().Add(time.Microsecond))
		}
		observation.ObservedAt = timestamppb.New(slices.MaxFunc(times, time.Time.Compare))
	}
	return nil
}

func (c *Client) replacedIn(ctx context.Context, observation *pb.Observation) (replaced []replaceable, err error) {
	claims := cmp.Or(observation.GetFacts(), observation.GetCorrection())
	if claims == nil {
		return nil, nil
	}
	var entityID string
	switch entity := observation.Entity.(type) {
	case *pb.Observation_EntityOf:
		return nil, nil
	case *pb.Observation_EntityId:
		entityID = entity.EntityId
	case *pb.Observation_Key:
		entityID = EntityID(observation.EntityType, entity.Key)
	default:
		request := &pb.CheckObservationsRequest{Observations: []*pb.Observation{observation}}
		checked, err := pb.NewWriteServiceClient(c).CheckObservations(ctx, request)
		if err != nil {
			return nil, err
		}
		entityID = checked.EntityIds[0]
	}
	claimed := map[string]*pb.Value{}
	for name := range claims.Removals {
		claimed[name] = nil
	}
	maps.Copy(claimed, claims.Fields)
	snapshot, err := c.readWhole(ctx, &pb.GetEntityRequest{EntityId: entityID, Fields: fieldsToRead(&pb.Facts{Fields: claimed})})
	for name, value := range claimed {
		replaced = append(replaced, replacedBy(value, snapshot.GetFields()[name], true)...)
	}
	return replaced, unless(ErrEntityNotFound, err)
}

// unless gives the error, unless it has this reason.
func unless(reason Reason, err error) error {
	if errors.Is(err, reason) {
		return nil
	}
	return err
}
