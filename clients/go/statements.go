package neotoma

import (
	"cmp"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	pb "neotoma.invalid/neotoma/neotomav1"
)

// Statement is one observation of a write: [Facts], [Link], [Unlink], [Retract], [Reinstate],
// [Delete], [Restore], [Merge], [Unmerge], or any other kind through [Raw].
type Statement interface {
	// observation gives a message that the caller may change. mintKey gives a new entity's key.
	observation(mintKey func() string) (*pb.Observation, error)
}

// Facts are claims on some fields of one entity.
//
// The entity is named by Key, by EntityID, by a New key, or else by its identifying fields.
type Facts struct {
	// Type may be left out beside an EntityID.
	Type     string
	Key      string
	EntityID string
	New      bool

	// A field that is left out says nothing, and nil clears it.
	Fields Fields
	// Remove holds a slice of the elements to take out of each set.
	Remove Fields

	// ObservedAt is when this was seen to be true. Default: the time of the write.
	ObservedAt time.Time
	// Source names where the writer learned this, Locator the place within it, and SourceID its
	// stored content.
	Source, Locator, SourceID string
	// OnBehalfOf is the outside person that this was written for.
	OnBehalfOf *pb.ExternalActor
	// Reason says why, in the writer's words.
	Reason string
	// Priority ranks claims on fields whose strategy is highest_priority.
	Priority int32
	// Supersedes lists observations to replace. [Client.Update] adds those that it read.
	Supersedes []string
	// BasedOn lists the observations that the writer relied on. It changes no winner.
	BasedOn []string
	// ExpectedVersion refuses the write unless the entity is at this version. 0 means "create only".
	ExpectedVersion *int64
}

// Raw is an observation of any kind, as the protos describe it. The client salts and signs a copy.
func Raw(observation *pb.Observation) Statement { return raw{observation} }

type raw struct{ message *pb.Observation }

func (r raw) observation(func() string) (*pb.Observation, error) {
	if r.message.GetStatement() == nil {
		return nil, invalid(ErrInvalidRequest, "", "The observation has no statement.")
	}
	return proto.CloneOf(r.message), nil
}

func (f Facts) observation(mintKey func() string) (*pb.Observation, error) {
	claims, err := f.claims()
	if err != nil {
		return nil, err
	}
	observation := &pb.Observation{
		EntityType:      f.Type,
		Supersedes:      f.Supersedes,
		BasedOn:         f.BasedOn,
		ExpectedVersion: f.ExpectedVersion,
		OnBehalfOf:      f.OnBehalfOf,
		Statement:       &pb.Observation_Facts{Facts: claims},
	}
	switch {
	case moreThanOne(f.Key != "", f.EntityID != "", f.New):
		return nil, invalid(ErrInvalidRequest, "", "Name the entity in one way only: by Key, by EntityID, or as New.")
	case f.New:
		observation.Entity = &pb.Observation_Key{Key: mintKey()}
	case f.Key != "":
		observation.Entity = &pb.Observation_Key{Key: f.Key}
	case f.EntityID != "":
		entityType, err := entityTypeOf(f.EntityID, ErrInvalidRequest)
		if err != nil {
			return nil, under("entity_id", err)
		}
		observation.EntityType = cmp.Or(f.Type, entityType)
		observation.Entity = &pb.Observation_EntityId{EntityId: f.EntityID}
	}
	if observation.ObservedAt, err = optionalTime(f.ObservedAt, "observed_at"); err != nil {
		return nil, err
	}
	if cmp.Or(f.Source, f.Locator, f.SourceID) != "" {
		observation.Source = &pb.Citation{Name: f.Source, Locator: f.Locator, SourceId: f.SourceID}
	}
	return observation, nil
}

func (f Facts) claims() (*pb.Facts, error) {
	fields, err := toValues(f.Fields, "fields")
	if err != nil {
		return nil, err
	}
	removed, err := toValues(f.Remove, "removals")
	if err != nil {
		return nil, err
	}
	removals := make(map[string]*pb.ValueList, len(removed))
	for name, elements := range removed {
		if removals[name] = elements.GetList(); removals[name] == nil {
			return nil, invalid(ErrInvalidRequest, "removals."+name, "Expected a slice of the elements to remove.")
		}
	}
	return &pb.Facts{Fields: fields, Removals: removals, Priority: f.Priority, Reason: f.Reason}, nil
}

func toValues(fields Fields, path string) (map[string]*pb.Value, error) {
	if len(fields) > maxObservationFields {
		return nil, invalid(ErrLimitExceeded, path, "An observation holds at most %d fields.", maxObservationFields)
	}
	values := make(map[string]*pb.Value, len(fields))
	for name, native := range fields {
		if err := checkText(name); err != nil {
			return nil, under(path, err)
		}
		value, err := ToValue(native)
		if err == nil && proto.Size(value) > maxValueBytes {
			err = invalid(ErrLimitExceeded, "", "The value takes %d bytes; the limit is 1 MiB.", proto.Size(value))
		}
		if err != nil {
			return nil, under(fmt.Sprintf("%s.%.100s", path, name), err)
		}
		values[name] = value
	}
	return values, nil
}
