package neotoma

import (
	"context"
	"iter"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	pb "neotoma.invalid/neotoma/neotomav1"
)

// Query says which entities to list. The zero value is all that the key may read.
type Query struct {
	Type string
	// Where holds conditions that must all be met.
	Where          []Filter
	OnlyConflicted bool
	IncludeDeleted bool
	// SortBy names a field. Entities without it come last.
	SortBy     string
	Descending bool
	// ThenBy orders the entities that tie on SortBy.
	ThenBy []*pb.SortKey
	View   View
	// PageSize is how many entities to fetch at a time. Default: 100.
	PageSize int32
}

// Listing is a list of entities that is fetched as it is read. It is for one goroutine.
type Listing struct {
	client *Client
	query  Query
	cursor string
}

// List sends nothing until [Listing.All] is ranged over.
func (c *Client) List(query Query) *Listing {
	return &Listing{client: c, query: query}
}

// Cursor is set once the first page is in. A watch from it misses nothing that the list does not show.
func (l *Listing) Cursor() string { return l.cursor }

// All yields each entity. An error is the last thing that it yields.
func (l *Listing) All(ctx context.Context) iter.Seq2[*Snapshot, error] {
	return yielding(func(yield func(*Snapshot, error) bool) error { return l.read(ctx, yield) })
}

func (l *Listing) read(ctx context.Context, yield func(*Snapshot, error) bool) error {
	request, err := l.query.request()
	if err != nil {
		return err
	}
	for page, err := range Pages(ctx, pb.NewEntityServiceClient(l.client).ListEntities, request) {
		if err != nil {
			return err
		}
		l.cursor = page.Cursor
		for _, listed := range page.Snapshots {
			snapshot, err := l.client.whole(ctx, listed)
			if err != nil || !yield(snapshot, nil) {
				return err
			}
		}
	}
	return nil
}

// Count says how many entities [Client.List] would give.
func (c *Client) Count(ctx context.Context, query Query) (int64, error) {
	request, err := query.request()
	if err != nil {
		return 0, err
	}
	response, err := pb.NewEntityServiceClient(c).CountEntities(ctx, &pb.CountEntitiesRequest{Query: request.Query})
	return response.GetCount(), err
}

func (q Query) request() (*pb.ListEntitiesRequest, error) {
	asOf, err := q.View.asOf()
	if err != nil {
		return nil, err
	}
	query := &pb.Query{EntityType: q.Type, OnlyConflicted: q.OnlyConflicted, IncludeDeleted: q.IncludeDeleted, AsOf: asOf}
	if query.Filters, err = toFilters(q.Where); err != nil {
		return nil, err
	}
	if len(q.ThenBy) > 0 {
		// A server that would ignore ThenBy refuses a group.
		query.Filters = []*pb.Filter{{Operator: pb.Operator_OPERATOR_ALL, Filters: query.Filters}}
	}
	return &pb.ListEntitiesRequest{Query: query, SortField: q.SortBy, Descending: q.Descending, ThenBy: q.ThenBy, Fields: q.View.Fields, PageSize: q.PageSize}, nil
}

// Pages yields each response of any paged call. An error is the last thing that it yields.
//
//	neotoma.Pages(ctx, pb.NewGraphServiceClient(client).ListTimeline, &pb.ListTimelineRequest{EntityId: id})
func Pages[Request interface {
	proto.Message
	GetPageToken() string
}, Response interface{ GetNextPageToken() string }](
	ctx context.Context,
	call func(context.Context, Request, ...grpc.CallOption) (Response, error),
	first Request,
) iter.Seq2[Response, error] {
	return func(yield func(Response, error) bool) {
		request := first.ProtoReflect().New()
		proto.Merge(request.Interface(), first)
		for {
			page, err := call(ctx, request.Interface().(Request))
			token := page.GetNextPageToken()
			if !yield(page, err) || err != nil || token == "" {
				return
			}
			request.Set(request.Descriptor().Fields().ByName("page_token"), protoreflect.ValueOfString(token))
		}
	}
}

func itemsOf[Page, Item any](pages iter.Seq2[Page, error], itemsIn func(Page) []*Item) iter.Seq2[*Item, error] {
	return yielding(func(yield func(*Item, error) bool) error {
		for page, err := range pages {
			if err != nil {
				return err
			}
			for _, item := range itemsIn(page) {
				if !yield(item, nil) {
					return nil
				}
			}
		}
		return nil
	})
}

// yielding makes an iterator of a function that yields items and returns its error.
func yielding[Item any](read func(yield func(*Item, error) bool) error) iter.Seq2[*Item, error] {
	return func(yield func(*Item, error) bool) {
		if err := read(yield); err != nil {
			yield(nil, err)
		}
	}
}
