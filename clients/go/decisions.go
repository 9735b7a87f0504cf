package neotoma

// Statements that their latest observation decides: links, retractions, deletions and merges.
//
// They hold no free text, since most of them outlast an erasure. So a Reason is stored as a source,
// which the observation cites. Their ObservedAt is by default the time of the write.

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "neotoma.invalid/neotoma/neotomav1"
)

// Link joins one entity to another. Each end is an entity's ID, or [EntityOf] an earlier statement.
type Link struct {
	From, Kind, To string
	// Linking again replaces all of the properties.
	Properties Fields
	// BasedOn is as in [Facts].
	BasedOn    []string
	Reason     string
	ObservedAt time.Time
}

// Unlink ends a [Link].
type Unlink struct {
	From, Kind, To string
	Reason         string
	ObservedAt     time.Time
}

// Retract withdraws facts or a correction, as if they had never been observed.
type Retract struct {
	ObservationID string
	// EntityID is the one that the log records for the observation. Default: it is read from there.
	EntityID   string
	Reason     string
	ObservedAt time.Time
}

// Reinstate makes a retracted observation count again.
type Reinstate Retract

// Delete hides an entity from lists, links and lookups. Its history stays.
type Delete struct {
	EntityID   string
	Reason     string
	ObservedAt time.Time
}

// Restore brings back a deleted entity.
type Restore Delete

// Merge makes one entity a member of another. Either ID then reads as the survivor.
type Merge struct {
	From, Into string
	Reason     string
	ObservedAt time.Time
}

// Unmerge takes an entity out of the one that it was merged into.
type Unmerge Delete

const entityOfPrefix = "entity of statement "

// EntityOf stands for the entity of an earlier statement in the same write, such as a new one,
// whose ID is not known yet. It can be either end of a link.
func EntityOf(index int) string { return entityOfPrefix + strconv.Itoa(index) }

func indexIn(entity string) (uint32, bool) {
	digits, found := strings.CutPrefix(entity, entityOfPrefix)
	index, err := strconv.ParseUint(digits, 10, 32)
	return uint32(index), found && err == nil
}

type decision interface {
	citedReason() string
}

func (s Link) citedReason() string      { return s.Reason }
func (s Unlink) citedReason() string    { return s.Reason }
func (s Retract) citedReason() string   { return s.Reason }
func (s Reinstate) citedReason() string { return s.Reason }
func (s Delete) citedReason() string    { return s.Reason }
func (s Restore) citedReason() string   { return s.Reason }
func (s Merge) citedReason() string     { return s.Reason }
func (s Unmerge) citedReason() string   { return s.Reason }

func (s Link) observation(func() string) (*pb.Observation, error) {
	link, err := linkTo(s.Kind, s.To)
	if err != nil {
		return nil, err
	}
	if link.Properties, err = toValues(s.Properties, "properties"); err != nil {
		return nil, err
	}
	return about(s.From, s.ObservedAt, &pb.Observation{BasedOn: s.BasedOn, Statement: &pb.Observation_Link{Link: link}})
}

func (s Unlink) observation(func() string) (*pb.Observation, error) {
	link, err := linkTo(s.Kind, s.To)
	if err != nil {
		return nil, err
	}
	return about(s.From, s.ObservedAt, &pb.Observation{Statement: &pb.Observation_Unlink{Unlink: link}})
}

func (s Retract) observation(func() string) (*pb.Observation, error) {
	return s.of(&pb.Observation{Statement: &pb.Observation_Retract{Retract: &pb.Retraction{ObservationId: s.ObservationID}}})
}

func (s Reinstate) observation(func() string) (*pb.Observation, error) {
	return Retract(s).of(&pb.Observation{Statement: &pb.Observation_Reinstate{Reinstate: &pb.Retraction{ObservationId: s.ObservationID}}})
}

func (s Delete) observation(func() string) (*pb.Observation, error) {
	return about(s.EntityID, s.ObservedAt, &pb.Observation{Statement: &pb.Observation_Delete{Delete: &pb.Mark{}}})
}

func (s Restore) observation(func() string) (*pb.Observation, error) {
	return about(s.EntityID, s.ObservedAt, &pb.Observation{Statement: &pb.Observation_Restore{Restore: &pb.Mark{}}})
}

func (s Merge) observation(func() string) (*pb.Observation, error) {
	if _, err := entityTypeOf(s.Into, ErrInvalidRequest); err != nil {
		return nil, under("into_entity_id", err)
	}
	return about(s.From, s.ObservedAt, &pb.Observation{Statement: &pb.Observation_Merge{Merge: &pb.Merge{IntoEntityId: s.Into}}})
}

func (s Unmerge) observation(func() string) (*pb.Observation, error) {
	return about(s.EntityID, s.ObservedAt, &pb.Observation{Statement: &pb.Observation_Unmerge{Unmerge: &pb.Mark{}}})
}

// of leaves an entity that was not given for [Client.place] to find.
func (s Retract) of(observation *pb.Observation) (_ *pb.Observation, err error) {
	if s.EntityID != "" {
		return about(s.EntityID, s.ObservedAt, observation)
	}
	observation.ObservedAt, err = optionalTime(s.ObservedAt, "observed_at")
	return observation, err
}

func about(entity string, observedAt time.Time, observation *pb.Observation) (_ *pb.Observation, err error) {
	if index, ok := indexIn(entity); ok {
		observation.Entity = &pb.Observation_EntityOf{EntityOf: index}
	} else {
		observation.Entity = &pb.Observation_EntityId{EntityId: entity}
		if observation.EntityType, err = entityTypeOf(entity, ErrInvalidRequest); err != nil {
			return nil, under("entity_id", err)
		}
	}
	observation.ObservedAt, err = optionalTime(observedAt, "observed_at")
	return observation, err
}

func linkTo(kind, entity string) (*pb.Link, error) {
	if index, ok := indexIn(entity); ok {
		return &pb.Link{Kind: kind, To: &pb.Link_ToEntityOf{ToEntityOf: index}}, nil
	}
	_, err := entityTypeOf(entity, ErrInvalidRequest)
	return &pb.Link{Kind: kind, To: &pb.Link_ToEntityId{ToEntityId: entity}}, under("to_entity_id", err)
}

// place fills in what a decision left open about its entity, from the write or from the log.
func (c *Client) place(ctx context.Context, observation *pb.Observation, earlier []*pb.Observation) error {
	switch entity := observation.Entity.(type) {
	case *pb.Observation_EntityOf:
		if int(entity.EntityOf) >= len(earlier) {
			return invalid(ErrInvalidRequest, "entity_of", "It names a statement that does not come earlier in the same write.")
		}
		observation.EntityType = earlier[entity.EntityOf].EntityType
	case nil:
		id := observation.GetRetract().GetObservationId() + observation.GetReinstate().GetObservationId()
		entry, err := c.Observation(ctx, id)
		if err != nil {
			return err
		}
		if entry.Observation.GetFacts() == nil && entry.Observation.GetCorrection() == nil {
			return invalid(ErrInvalidRequest, "observation_id", "Observation %s is neither facts nor a correction.", id)
		}
		observation.EntityType = entry.Observation.EntityType
		observation.Entity = &pb.Observation_EntityId{EntityId: entry.EntityId}
	}
	return nil
}

// overrule sends a decision again, just after the one that outranked it. Whoever gives no time
// means "from now on", even if the one before came from a clock that is ahead.
func (c *Client) overrule(ctx context.Context, observation *pb.Observation, outranked *pb.WriteResponse, settings writeSettings) (*pb.WriteResponse, error) {
	later, err := c.Observation(ctx, outranked.Results[0].OutrankedBy)
	if code := status.Code(err); code == codes.NotFound || code == codes.PermissionDenied {
		return outranked, nil // The caller may not read it, and is told that it was outranked.
	} else if err != nil {
		return nil, err
	}
	supersede(observation, []replaceable{later.Provenance})
	return c.send(ctx, []*pb.Observation{observation}, settings)
}

// sendWithReasons stores the draft's reasons, then sends observations that cite them.
//
// A source is known by its content, and erased content is never stored again. That must not bar a
// common reason, such as "duplicate", for ever. So words that were erased are stored anew.
func (c *Client) sendWithReasons(ctx context.Context, draft *draft, settings writeSettings) (*pb.WriteResponse, error) {
	if len(draft.reasons) == 0 || settings.dryRun {
		return c.send(ctx, draft.observations, settings)
	}
	// A write that would be refused must not leave its reasons behind. A retry under an idempotency
	// key is not tried out, since its first attempt may have changed the answer.
	if settings.idempotencyKey == "" {
		if _, err := c.send(ctx, draft.observations, writeSettings{dryRun: true}); err != nil {
			return nil, err
		}
	}
	var erased []string
	for reason, citing := range draft.reasons {
		if err := c.cite(ctx, reason, citing); errors.Is(err, ErrSourceErased) {
			erased = append(erased, reason)
		} else if err != nil {
			return nil, err
		}
	}
	if len(erased) > 0 && settings.idempotencyKey != "" {
		// If this repeats the write whose reason was erased, it must not bring that back.
		response, err := c.send(ctx, draft.observations, settings)
		if !errors.Is(err, ErrSourceNotFound) && !errors.Is(err, ErrIdempotencyKeyReused) {
			return response, err
		}
	}
	for _, reason := range erased {
		if err := c.cite(ctx, reason+"\n"+c.blanks(settings.idempotencyKey), draft.reasons[reason]); err != nil {
			return nil, err
		}
	}
	return c.send(ctx, draft.observations, settings)
}

// cite names the source even if it cannot be stored.
func (c *Client) cite(ctx context.Context, reason string, citing []*pb.Observation) error {
	for _, observation := range citing {
		observation.Source = &pb.Citation{SourceId: hex.EncodeToString(hash([]byte(reason)))}
	}
	_, err := c.UploadSource(ctx, strings.NewReader(reason), SourceOptions{Name: "reason.txt", MediaType: "text/plain"})
	return err
}

// blanks make a reason one write's own. Under an idempotency key, they are the same in any client.
func (c *Client) blanks(idempotencyKey string) string {
	seed := []byte(rand.Text())
	if idempotencyKey != "" {
		seed = append(publicKeyOf(c.key), idempotencyKey...)
	}
	bits := fmt.Sprintf("%064b", binary.BigEndian.Uint64(hash(seed)))
	return strings.NewReplacer("0", " ", "1", "\t").Replace(bits)
}
