package neotoma

import (
	"cmp"
	"context"
	"iter"
	"time"

	pb "neotoma.invalid/neotoma/neotomav1"
)

// LogEntry is an observation as the log holds it.
type LogEntry struct {
	*pb.LogEntry
	// Values holds the values that it claims or, for a link, its properties.
	Values Fields
}

// HistoryOptions holds conditions on observations, which must all be met.
type HistoryOptions struct {
	Types []string
	Kinds []pb.ObservationKind
	// Writer is an agent's name. Source and SourceID are as in [Facts].
	Writer, Source, SourceID string
	// Since, which is included, and Until, which is not, are about when this instance stored them.
	Since, Until time.Time
	// ObservedSince and ObservedUntil are about when their writers say that they were observed.
	ObservedSince, ObservedUntil time.Time
	NewestFirst                  bool
	// PageSize is how many to fetch at a time. Default: 100.
	PageSize int32
}

// Observation reads one observation. It may fail with [ErrObservationNotFound].
func (c *Client) Observation(ctx context.Context, observationID string) (*LogEntry, error) {
	response, err := pb.NewHistoryServiceClient(c).GetObservation(ctx, &pb.GetObservationRequest{ObservationId: observationID})
	if err != nil {
		return nil, err
	}
	return toLogEntry(response.Entry)
}

// History yields the observations of an entity and of those merged into it, with the links made to
// them, in log order. An error is the last thing that it yields.
func (c *Client) History(ctx context.Context, entityID string, options HistoryOptions) iter.Seq2[*LogEntry, error] {
	return yielding(func(yield func(*LogEntry, error) bool) error {
		// On the wire, an empty ID means every entity.
		if _, err := entityTypeOf(entityID, ErrInvalidRequest); err != nil {
			return under("entity_id", err)
		}
		return c.readLog(ctx, entityID, options, yield)
	})
}

// Changes is as [Client.History], for every entity.
func (c *Client) Changes(ctx context.Context, options HistoryOptions) iter.Seq2[*LogEntry, error] {
	return yielding(func(yield func(*LogEntry, error) bool) error { return c.readLog(ctx, "", options, yield) })
}

func (c *Client) readLog(ctx context.Context, entityID string, options HistoryOptions, yield func(*LogEntry, error) bool) error {
	request, err := options.request(entityID)
	if err != nil {
		return err
	}
	pages := Pages(ctx, pb.NewHistoryServiceClient(c).ListObservations, request)
	for listed, err := range itemsOf(pages, (*pb.ListObservationsResponse).GetEntries) {
		if err != nil {
			return err
		}
		entry, err := toLogEntry(listed)
		if err != nil || !yield(entry, nil) {
			return err
		}
	}
	return nil
}

func (o HistoryOptions) request(entityID string) (*pb.ListObservationsRequest, error) {
	recorded, err := timeRange(o.Since, o.Until, "recorded")
	if err != nil {
		return nil, err
	}
	observed, err := timeRange(o.ObservedSince, o.ObservedUntil, "observed")
	return &pb.ListObservationsRequest{
		EntityId:    entityID,
		EntityTypes: o.Types,
		Kinds:       o.Kinds,
		WriterName:  o.Writer,
		SourceName:  o.Source,
		SourceId:    o.SourceID,
		Recorded:    recorded,
		Observed:    observed,
		NewestFirst: o.NewestFirst,
		PageSize:    o.PageSize,
	}, err
}

func timeRange(since, until time.Time, field string) (*pb.TimeRange, error) {
	if since.IsZero() && until.IsZero() {
		return nil, nil
	}
	start, startErr := optionalTime(since, field+".start")
	end, endErr := optionalTime(until, field+".end")
	return &pb.TimeRange{Start: start, End: end}, cmp.Or(startErr, endErr)
}

func toLogEntry(entry *pb.LogEntry) (*LogEntry, error) {
	observation := entry.Observation
	claimed := cmp.Or(observation.GetFacts(), observation.GetCorrection()).GetFields()
	if link := observation.GetLink(); link != nil {
		claimed = link.Properties
	}
	values, err := fromValues(claimed)
	if err != nil {
		return nil, err
	}
	return &LogEntry{entry, values}, nil
}

// Why gives every claim on a field, the last stored first, and the rule that picked the winner.
// The view's Fields play no part.
func (c *Client) Why(ctx context.Context, entityID, field string, view View) (*pb.ExplainFieldResponse, error) {
	asOf, err := view.asOf()
	if err != nil {
		return nil, err
	}
	request := &pb.ExplainFieldRequest{EntityId: entityID, Field: field, AsOf: asOf, PageSize: maxPageSize}
	return joined(Pages(ctx, pb.NewHistoryServiceClient(c).ExplainField, request), func(whole, page *pb.ExplainFieldResponse) {
		whole.Claims, whole.NextPageToken = append(whole.Claims, page.Claims...), ""
	})
}

// Diff says how an entity differs between two moments. The views' Fields play no part.
func (c *Client) Diff(ctx context.Context, entityID string, before, after View) (*pb.DiffEntityResponse, error) {
	earlier, beforeErr := before.asOf()
	later, afterErr := after.asOf()
	if err := cmp.Or(under("before", beforeErr), under("after", afterErr)); err != nil {
		return nil, err
	}
	request := &pb.DiffEntityRequest{EntityId: entityID, Before: earlier, After: later, PageSize: maxPageSize}
	return joined(Pages(ctx, pb.NewHistoryServiceClient(c).DiffEntity, request), func(whole, page *pb.DiffEntityResponse) {
		whole.Differences, whole.NextPageToken = append(whole.Differences, page.Differences...), ""
	})
}

// joined gives the first page, with the others added to it.
func joined[Page any](pages iter.Seq2[*Page, error], add func(whole, page *Page)) (whole *Page, err error) {
	for page, err := range pages {
		switch {
		case err != nil:
			return nil, err
		case whole == nil:
			whole = page
		default:
			add(whole, page)
		}
	}
	return whole, nil
}
