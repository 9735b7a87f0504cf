package neotoma

import (
	"context"
	"iter"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	pb "neotoma.invalid/neotoma/neotomav1"
)

// Edge is a live link, which a [Link] or a field's [Reference] made.
type Edge struct {
	*pb.Edge
	// Values holds its properties.
	Values Fields
}

// LinkOptions says which links to follow. The zero value is every kind, both ways, now.
type LinkOptions struct {
	Direction pb.Direction
	Kinds     []string
	// View asks for the links as they were. Its Fields play no part.
	View View
}

// Links yields an entity's outgoing links, then its incoming ones. An error is the last thing that
// it yields.
func (c *Client) Links(ctx context.Context, entityID string, options LinkOptions) iter.Seq2[*Edge, error] {
	return yielding(func(yield func(*Edge, error) bool) error {
		asOf, err := options.View.asOf()
		if err != nil {
			return err
		}
		request := &pb.ListLinksRequest{EntityId: entityID, Direction: options.Direction, Kinds: options.Kinds, AsOf: asOf}
		for page, err := range Pages(ctx, pb.NewGraphServiceClient(c).ListLinks, request) {
			if err := checkMoment(asOf, page.GetAsOf(), err); err != nil {
				return err
			}
			for _, edge := range page.Edges {
				values, err := fromValues(edge.Properties)
				if err != nil || !yield(&Edge{edge, values}, nil) {
					return err
				}
			}
		}
		return nil
	})
}

// Traverse gives everything within depth links of an entity, the nearest first. More than 1,000
// entities are refused, never cut short.
func (c *Client) Traverse(ctx context.Context, entityID string, depth int32, options LinkOptions) (*pb.TraverseResponse, error) {
	if depth < 1 { // On the wire, 0 means 2.
		return nil, invalid(ErrInvalidRequest, "depth", "Expected at least 1.")
	}
	asOf, err := options.View.asOf()
	if err != nil {
		return nil, err
	}
	request := &pb.TraverseRequest{EntityId: entityID, MaxDepth: depth, Direction: options.Direction, Kinds: options.Kinds, AsOf: asOf}
	response, err := pb.NewGraphServiceClient(c).Traverse(ctx, request)
	if err := checkMoment(asOf, response.GetAsOf(), err); err != nil {
		return nil, err
	}
	return response, nil
}

// checkMoment notices a server that ignored the moment, and answered for the present.
func checkMoment(asked, answered *pb.AsOf, err error) error {
	if err == nil && asked != nil && !proto.Equal(asked, answered) {
		return failure(codes.Unimplemented, ErrServerTooOld, "This server is too old to read that as of the past. Upgrade it.")
	}
	return err
}
