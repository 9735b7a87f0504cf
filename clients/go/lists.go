package neotoma

import (
	"context"
	"fmt"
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

// Filter is a condition on a field's winning value, or a group whose Values are its filters.
type Filter struct {
	Field    string
	Operator pb.Operator
	Values   []any
}

// Equal is the usual [Filter].
func Equal(field string, value any) Filter {
	return Filter{field, pb.Operator_OPERATOR_EQUAL, []any{value}}
}

// All holds if all of the filters do.
func All(filters ...Filter) Filter { return group("", pb.Operator_OPERATOR_ALL, filters) }

// Any holds if at least one of the filters does.
func Any(filters ...Filter) Filter { return group("", pb.Operator_OPERATOR_ANY, filters) }

// None holds if none of the filters does.
func None(filters ...Filter) Filter { return group("", pb.Operator_OPERATOR_NONE, filters) }

// Within holds if all of the filters do, where their fields are keys of the field's map.
func Within(field string, filters ...Filter) Filter {
	return group(field, pb.Operator_OPERATOR_WITHIN, filters)
}

// Lenient is as [All], but compares by what values mean: a day covers its times, and text may be a
// number, a time or a link. Days begin in the time zone, such as "Europe/Lisbon". Empty means UTC.
func Lenient(timeZone string, filters ...Filter) Filter {
	return group(timeZone, pb.Operator_OPERATOR_LENIENT, filters)
}

func group(field string, operator pb.Operator, filters []Filter) Filter {
	values := make([]any, len(filters))
	for index, filter := range filters {
		values[index] = filter
	}
	return Filter{field, operator, values}
}

func (f Filter) message() (*pb.Filter, error) {
	message := &pb.Filter{Field: f.Field, Operator: f.Operator}
	if f.Operator == pb.Operator_OPERATOR_LENIENT {
		message.Field, message.TimeZone = "", f.Field
	}
	var operands []any
	for index, value := range f.Values {
		filter, isFilter := value.(Filter)
		if !isFilter {
			operands = append(operands, value)
			continue
		}
		inner, err := filter.message()
		if err != nil {
			return nil, under(fmt.Sprintf("filters[%d]", index), err)
		}
		message.Filters = append(message.Filters, inner)
	}
	values, err := ToValue(operands)
	message.Values = values.GetList().GetValues()
	return message, err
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
	return func(yield func(*Snapshot, error) bool) {
		if err := l.read(ctx, yield); err != nil {
			yield(nil, err)
		}
	}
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
			if err := l.client.complete(ctx, listed); err != nil {
				return err
			}
			snapshot, err := withValues(listed)
			if err != nil || !yield(snapshot, nil) {
				return err
			}
		}
	}
	return nil
}

func (q Query) request() (*pb.ListEntitiesRequest, error) {
	asOf, err := q.View.asOf()
	if err != nil {
		return nil, err
	}
	query := &pb.Query{EntityType: q.Type, OnlyConflicted: q.OnlyConflicted, IncludeDeleted: q.IncludeDeleted, AsOf: asOf}
	for index, filter := range q.Where {
		message, err := filter.message()
		if err != nil {
			return nil, under(fmt.Sprintf("filters[%d]", index), err)
		}
		query.Filters = append(query.Filters, message)
	}
	if len(q.ThenBy) > 0 {
		// A server that would ignore ThenBy refuses a group.
		query.Filters = []*pb.Filter{{Operator: pb.Operator_OPERATOR_ALL, Filters: query.Filters}}
	}
	return &pb.ListEntitiesRequest{Query: query, SortField: q.SortBy, Descending: q.Descending, ThenBy: q.ThenBy, Fields: q.View.Fields, PageSize: q.PageSize}, nil
}

// Pages yields each response of any paged call. An error is the last thing that it yields.
//
//	neotoma.Pages(ctx, pb.NewGraphServiceClient(client).ListLinks, &pb.ListLinksRequest{EntityId: id})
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
