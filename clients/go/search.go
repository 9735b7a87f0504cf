package neotoma

import (
	"context"
	"time"

	pb "neotoma.invalid/neotoma/neotomav1"
)

const (
	usualIndexWait   = 2 * time.Second
	longestIndexWait = time.Minute
)

// Lookup gives the live entities with this ID, key or identifying value, such as an email address.
// An empty type means any.
func (c *Client) Lookup(ctx context.Context, entityType, identifier string) ([]*Snapshot, error) {
	by := &pb.LookUpEntitiesRequest_Identifier{Identifier: identifier}
	return c.lookUp(ctx, &pb.LookUpEntitiesRequest{EntityType: entityType, By: by})
}

// LookupFields is as [Client.Lookup], by the fields of any identity rule.
func (c *Client) LookupFields(ctx context.Context, entityType string, fields Fields) ([]*Snapshot, error) {
	values, err := toValues(fields, "identifying_fields")
	if err != nil {
		return nil, err
	}
	by := &pb.LookUpEntitiesRequest_IdentifyingFields{IdentifyingFields: &pb.ValueMap{Entries: values}}
	return c.lookUp(ctx, &pb.LookUpEntitiesRequest{EntityType: entityType, By: by})
}

func (c *Client) lookUp(ctx context.Context, request *pb.LookUpEntitiesRequest) (found []*Snapshot, err error) {
	pages := Pages(ctx, pb.NewEntityServiceClient(c).LookUpEntities, request)
	for firstPage, err := range itemsOf(pages, (*pb.LookUpEntitiesResponse).GetSnapshots) {
		if err != nil {
			return nil, err
		}
		snapshot, err := c.whole(ctx, firstPage)
		if err != nil {
			return nil, err
		}
		found = append(found, snapshot)
	}
	return found, nil
}

// SearchOptions narrows a search. The zero value is the 10 best of all that the key may read.
type SearchOptions struct {
	Types []string
	// Where holds conditions that must all be met.
	Where []Filter
	// Limit is at most 1,000.
	Limit int32
	// Mode is by default hybrid if the server has a model. Without one, it is always keyword.
	Mode pb.SearchMode
	// MaxWait is how long to wait for the index to reach earlier writes. Default: 2 s.
	MaxWait *time.Duration
}

// Search gives the live entities that best match words or a question. If the response's
// IndexedPosition is below its Position, the hits may miss recent changes.
func (c *Client) Search(ctx context.Context, text string, options SearchOptions) (*pb.SearchResponse, error) {
	wait := usualIndexWait
	if options.MaxWait != nil {
		wait = *options.MaxWait
	}
	if wait < 0 || wait > longestIndexWait {
		return nil, invalid(ErrInvalidRequest, "max_wait", "Expected a time from 0 to %v.", longestIndexWait)
	}
	filters, err := toFilters(options.Where)
	if err != nil {
		return nil, err
	}
	ctx, cancel := c.withDeadline(ctx, wait)
	defer cancel()
	return pb.NewSearchServiceClient(c).Search(ctx, &pb.SearchRequest{
		Text:        text,
		EntityTypes: options.Types,
		Filters:     filters,
		Limit:       options.Limit,
		Mode:        options.Mode,
		MaxWaitMs:   new(int32(wait.Milliseconds())),
	})
}
