package neotoma

import (
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	pb "neotoma.invalid/neotoma/neotomav1"
)

// Snapshot is an entity's state. It is whole, however the server paged it.
type Snapshot struct {
	// Fields holds each field's provenance and conflicts.
	*pb.Snapshot
	// Values holds each field's winning value. A cleared field is nil.
	Values Fields
}

// View narrows a read. The zero value is every field, now.
type View struct {
	// Fields lists the only fields to read.
	Fields []string
	// KnownAt or KnownAtPosition asks what this instance knew then.
	KnownAt         time.Time
	KnownAtPosition *int64
	// ValidAt counts only what had been observed by then.
	ValidAt time.Time
}

// Get reads an entity, or its survivor if it is merged. It may fail with [ErrEntityNotFound].
func (c *Client) Get(ctx context.Context, entityID string) (*Snapshot, error) {
	return c.GetView(ctx, entityID, View{})
}

// GetView is as [Client.Get], for some of the fields or for a moment in the past.
func (c *Client) GetView(ctx context.Context, entityID string, view View) (*Snapshot, error) {
	if _, err := entityTypeOf(entityID, ErrInvalidRequest); err != nil {
		return nil, under("entity_id", err)
	}
	asOf, err := view.asOf()
	if err != nil {
		return nil, err
	}
	whole, err := c.readWhole(ctx, &pb.GetEntityRequest{Space: c.space, EntityId: entityID, AsOf: asOf, Fields: view.Fields})
	if err != nil {
		return nil, err
	}
	return withValues(whole)
}

// GetMany gives snapshots by the ID asked for. IDs that name no entity are left out.
func (c *Client) GetMany(ctx context.Context, entityIDs []string, view View) (map[string]*Snapshot, error) {
	asOf, err := view.asOf()
	if err != nil {
		return nil, err
	}
	found := make(map[string]*Snapshot, len(entityIDs))
	for asked := range slices.Chunk(sortedSet(entityIDs), maxPageSize) {
		for len(asked) > 0 {
			request := &pb.BatchGetEntitiesRequest{EntityIds: asked, AsOf: asOf, Fields: view.Fields}
			response, err := pb.NewEntityServiceClient(c).BatchGetEntities(ctx, request)
			if err != nil {
				return nil, err
			}
			// A merged entity's snapshot has its survivor's ID, so only the order says whose it is.
			for index, id := range without(asked, slices.Concat(response.MissingIds, response.RemainingIds)...) {
				if found[id], err = c.whole(ctx, response.Snapshots[index]); err != nil {
					return nil, err
				}
			}
			asked = response.RemainingIds
		}
	}
	return found, nil
}

func (v View) asOf() (*pb.AsOf, error) {
	asOf := &pb.AsOf{}
	switch {
	case v.KnownAtPosition != nil && !v.KnownAt.IsZero():
		return nil, invalid(ErrInvalidRequest, "known_at", "Set either KnownAt or KnownAtPosition.")
	case v.KnownAtPosition != nil:
		asOf.KnownAt = &pb.AsOf_KnownAtPosition{KnownAtPosition: *v.KnownAtPosition}
	case !v.KnownAt.IsZero():
		knownAt, err := toTimestamp(v.KnownAt)
		if err != nil {
			return nil, under("known_at", err)
		}
		asOf.KnownAt = &pb.AsOf_KnownAtTime{KnownAtTime: knownAt}
	case v.ValidAt.IsZero():
		return nil, nil
	}
	if !v.ValidAt.IsZero() {
		var err error
		if asOf.ValidAt, err = toTimestamp(v.ValidAt); err != nil {
			return nil, under("valid_at", err)
		}
	}
	return asOf, nil
}

func (c *Client) readWhole(ctx context.Context, request *pb.GetEntityRequest) (*pb.Snapshot, error) {
	response, err := pb.NewEntityServiceClient(c).GetEntity(ctx, request)
	if err != nil {
		return nil, err
	}
	return response.Snapshot, c.complete(ctx, response.Snapshot)
}

func (c *Client) whole(ctx context.Context, firstPage *pb.Snapshot) (*Snapshot, error) {
	if err := c.complete(ctx, firstPage); err != nil {
		return nil, err
	}
	return withValues(firstPage)
}

// complete joins a snapshot's other pages to it. They are all of one version.
func (c *Client) complete(ctx context.Context, snapshot *pb.Snapshot) error {
	for snapshot.NextPageToken != "" {
		request := &pb.GetEntityRequest{Space: c.space, EntityId: snapshot.EntityId, PageToken: snapshot.NextPageToken}
		response, err := pb.NewEntityServiceClient(c).GetEntity(ctx, request)
		if err != nil {
			return err
		}
		page := response.Snapshot
		// Merging whole snapshots would replace a field that is on both pages.
		for name, field := range page.Fields {
			if begun, ok := snapshot.Fields[name]; ok {
				proto.Merge(begun, field)
				delete(page.Fields, name)
			}
		}
		proto.Merge(snapshot, page)
		snapshot.NextPageToken = page.NextPageToken
		snapshot.Keys, snapshot.MergedIds = distinct(snapshot.Keys), distinct(snapshot.MergedIds)
	}
	return nil
}

func distinct(texts []string) []string {
	seen := make(map[string]bool, len(texts))
	return slices.DeleteFunc(texts, func(text string) bool {
		repeated := seen[text]
		seen[text] = true
		return repeated
	})
}

func withValues(whole *pb.Snapshot) (*Snapshot, error) {
	values := make(Fields, len(whole.Fields))
	for name, field := range whole.Fields {
		var err error
		if values[name], err = FromValue(field.Value); err != nil {
			return nil, err
		}
	}
	return &Snapshot{whole, values}, nil
}
