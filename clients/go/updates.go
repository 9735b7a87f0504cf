package neotoma

import (
	"context"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	pb "neotoma.invalid/neotoma/neotomav1"
)

// Update reads the entity that facts.EntityID names, then sets fields in place of the claims read,
// which settles their conflicts. A claim that arrives in between was not seen, so it still stands.
func (c *Client) Update(ctx context.Context, facts Facts, options ...WriteOption) (*Result, error) {
	return c.writeOver(ctx, facts, false, options)
}

// Correct is as [Client.Update], but the values outrank ordinary facts until they are corrected
// again or retracted.
func (c *Client) Correct(ctx context.Context, facts Facts, options ...WriteOption) (*Result, error) {
	return c.writeOver(ctx, facts, true, options)
}

func (c *Client) writeOver(ctx context.Context, facts Facts, corrects bool, options []WriteOption) (*Result, error) {
	switch {
	case facts.EntityID == "":
		return nil, invalid(ErrInvalidRequest, "entity_id", "Set EntityID. For a key, neotoma.EntityID gives it.")
	case !facts.ObservedAt.IsZero():
		return nil, invalid(ErrInvalidRequest, "observed_at", "An update comes after what it read. To backdate, use Store.")
	case settingsOf(options).idempotencyKey != "":
		return nil, invalid(ErrInvalidRequest, "idempotency_key", "A second run would read other claims, and so be no replay. Use ExpectedVersion.")
	}
	observation, err := facts.observation(nil) // Beside an EntityID, no key is minted.
	if err != nil {
		return nil, err
	}
	claims := observation.GetFacts()
	request := &pb.GetEntityRequest{Space: c.space, EntityId: facts.EntityID, Fields: fieldsToRead(claims)}
	snapshot, err := c.readWhole(ctx, request)
	if err != nil {
		return nil, err
	}
	if corrects {
		observation.Statement = &pb.Observation_Correction{Correction: claims}
	}
	var replaced []replaceable
	for name, value := range claims.Fields {
		replaced = append(replaced, replacedBy(value, snapshot.Fields[name], corrects)...)
	}
	supersede(observation, replaced)
	return c.Store(ctx, Raw(observation), options...)
}

// fieldsToRead leaves out a name that no field can have, for the write to refuse.
func fieldsToRead(claims *pb.Facts) (names []string) {
	for name := range claims.Fields {
		if name != "" && len(name) <= maxNameBytes && !strings.Contains(name, "\x00") {
			names = append(names, name)
		}
	}
	switch {
	case len(names) > maxSelectedFields:
		return nil
	case len(names) == 0:
		return []string{"_"} // To select none is to select all.
	}
	return names
}

// replaceable is a standing claim or a provenance.
type replaceable interface {
	GetObservationId() string
	GetObservedAt() *timestamppb.Timestamp
}

func replacedBy(value *pb.Value, field *pb.Field, corrects bool) (replaced []replaceable) {
	if corrects && len(field.GetStanding()) == 0 && field.GetProvenance() != nil {
		return []replaceable{field.Provenance} // To replace a set, come after its last mention.
	}
	for _, claim := range field.GetStanding() {
		if claim.MapKey == nil || value.GetMap() == nil || value.GetMap().Entries[*claim.MapKey] != nil {
			replaced = append(replaced, claim)
		}
	}
	return replaced
}

// supersede makes an observation name those that it replaces, and come after them all.
func supersede(observation *pb.Observation, replaced []replaceable) {
	ids := slices.Clone(observation.Supersedes)
	var latest time.Time
	for _, claim := range replaced {
		ids = append(ids, claim.GetObservationId())
		if observed := claim.GetObservedAt().AsTime(); observed.After(latest) {
			latest = observed
		}
	}
	slices.Sort(ids)
	observation.Supersedes = slices.Compact(ids)
	if !latest.Before(tick(time.Now())) { // Its writer's clock is ahead of ours.
		observation.ObservedAt = timestamppb.New(latest.Add(time.Microsecond))
	}
}
