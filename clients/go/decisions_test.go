package neotoma

// Links, retractions, deletions, merges and their reasons, against a real server.

import (
	"slices"
	"strings"
	"testing"
	"time"

	pb "neotoma.invalid/neotoma/neotomav1"
)

func reasonOf(t *testing.T, client *Client, observationID string) (sourceID, words string) {
	sourceID = must(client.Observation(t.Context(), observationID)).Provenance.Source.SourceId
	var content strings.Builder
	must(client.DownloadSource(t.Context(), sourceID, &content))
	return sourceID, content.String()
}

func TestNewEntitiesAreLinkedInOneWrite(t *testing.T) {
	client, thing := owner(t)
	ctx, fresh := t.Context(), Facts{Type: thing, New: true, Fields: Fields{"n": 1}}
	written := must(client.Write(ctx, []Statement{
		fresh, fresh, fresh,
		Link{From: EntityOf(0), Kind: "owns", To: EntityOf(1), Properties: Fields{"share": Decimal("0.50")}},
		Link{From: EntityOf(1), Kind: "knows", To: EntityOf(2)},
	}))
	first, middle, last := written.Results[0].EntityId, written.Results[1].EntityId, written.Results[2].EntityId
	edges := all(client.Links(ctx, middle, LinkOptions{}))
	equal(t, []any{len(edges), edges[0].ToEntityId, edges[1].FromEntityId, edges[1].Values}, []any{2, last, first, Fields{"share": Decimal("0.50")}})
	equal(t, all(client.Links(ctx, middle, LinkOptions{Direction: pb.Direction_DIRECTION_INCOMING}))[0].Kind, "owns")
	equal(t, len(all(client.Links(ctx, middle, LinkOptions{Kinds: []string{"knows"}}))), 1)

	must(client.Store(ctx, Unlink{From: middle, Kind: "knows", To: last}))
	before := LinkOptions{View: View{KnownAtPosition: &written.Position}}
	equal(t, []int{len(all(client.Links(ctx, last, LinkOptions{}))), len(all(client.Links(ctx, last, before)))}, []int{0, 1})
	reached := func(depth int32, options LinkOptions) int {
		return len(must(client.Traverse(ctx, first, depth, options)).Entities)
	}
	equal(t, []int{reached(2, LinkOptions{}), reached(2, before), reached(1, before)}, []int{2, 3, 2})
	refused(t, errorOf(client.Traverse(ctx, first, 0, before)), ErrInvalidRequest, "depth")
	refused(t, checkMoment(must(before.View.asOf()), nil, nil), ErrServerTooOld, "Upgrade")
}

func TestEachDecisionAndItsUndoing(t *testing.T) {
	client, thing := owner(t)
	ctx, id := t.Context(), EntityID(thing, "a")
	must(client.Store(ctx, Facts{Type: thing, Key: "a", Fields: Fields{"city": "Ghent"}}))
	wrong := must(client.Store(ctx, Facts{Type: thing, Key: "a", Fields: Fields{"city": "Porto"}})).ObservationId
	other := must(client.Store(ctx, Facts{Type: thing, Key: "b", Fields: Fields{"n": 1}})).EntityId
	after := func(statement Statement) *Snapshot {
		must(client.Store(ctx, statement))
		return must(client.Get(ctx, id))
	}
	equal(t, after(Merge{From: id, Into: other}).EntityId, other)
	equal(t, must(client.GetMany(ctx, []string{EntityID(thing, "none"), id}, View{}))[id].EntityId, other)
	// The log still records it for the entity that has been merged.
	equal(t, after(Retract{ObservationID: wrong}).Values["city"], "Ghent")
	equal(t, after(Unmerge{EntityID: id}).EntityId, id)
	equal(t, after(&Reinstate{ObservationID: wrong, EntityID: id}).Values["city"], "Porto")
	equal(t, after(Delete{EntityID: id}).Deleted, true)
	equal(t, after(Restore{EntityID: id}).Deleted, false)

	deletion := must(client.Store(ctx, Delete{EntityID: id})).ObservationId
	refused(t, errorOf(client.Store(ctx, Retract{ObservationID: deletion})), ErrInvalidRequest, "neither facts nor a correction")
	refused(t, errorOf(client.Store(ctx, Retract{ObservationID: strings.Repeat("0", 40)})), ErrObservationNotFound, "")
}

func TestADecisionWithNoTimeOverrulesAClockThatIsAhead(t *testing.T) {
	client, thing := owner(t)
	ctx := t.Context()
	id := must(client.Store(ctx, Facts{Type: thing, Key: "a", Fields: Fields{"n": 1}})).EntityId
	ahead := must(client.Store(ctx, Delete{EntityID: id, ObservedAt: time.Now().Add(5 * time.Minute)})).ObservationId
	equal(t, must(client.Store(ctx, Restore{EntityID: id, ObservedAt: time.Now()})).OutrankedBy, ahead)
	equal(t, must(client.Store(ctx, Restore{EntityID: id}, IdempotencyKey(thing))).OutrankedBy, ahead)
	restored := must(client.Store(ctx, Restore{EntityID: id, Reason: "A slip."}))
	equal(t, []any{restored.OutrankedBy, must(client.Get(ctx, id)).Deleted}, []any{"", false})
	_, words := reasonOf(t, client, restored.ObservationId)
	equal(t, words, "A slip.")
}

func TestAReasonIsStoredOnlyWithItsWriteAndOutlivesAnErasureOfItsWords(t *testing.T) {
	client, thing := inOwnSpace(t), "thing"
	ctx, deletion := t.Context(), Delete{EntityID: EntityID(thing, "a"), Reason: "duplicate"}
	refused(t, errorOf(client.Store(ctx, deletion)), ErrEntityNotFound, "")
	must(client.Store(ctx, Facts{Type: thing, Key: "a", Fields: Fields{"n": 1}}))
	must(client.Store(ctx, deletion, DryRun()))
	equal(t, len(all(client.Sources(ctx))), 0)

	sourceID, _ := reasonOf(t, client, must(client.Store(ctx, deletion, IdempotencyKey("first"))).ObservationId)
	must(client.Store(ctx, erasure(thing, &pb.Erasure{SourceId: sourceID})))
	equal(t, must(client.Store(ctx, deletion, IdempotencyKey("first"))).Replayed, true)
	equal(t, len(all(client.Sources(ctx))), 0)

	restoration := Restore{EntityID: deletion.EntityID, Reason: "duplicate"}
	_, words := reasonOf(t, client, must(client.Store(ctx, restoration, IdempotencyKey("second"))).ObservationId)
	equal(t, strings.TrimSpace(words), "duplicate")
	equal(t, must(client.Store(ctx, restoration, IdempotencyKey("second"))).Replayed, true)
}

func erasure(entityType string, of *pb.Erasure) Statement {
	observation := &pb.Observation{EntityType: entityType, Statement: &pb.Observation_Erase{Erase: of}}
	if of.SourceId == "" {
		observation.Entity = &pb.Observation_EntityId{EntityId: EntityID(entityType, "a")}
	}
	return Raw(observation)
}

// The server works out a write's format as the Python signer does, and refuses any other.
func TestEachStatementIsSignedInTheOldestFormatThatHoldsIt(t *testing.T) {
	client, thing := inOwnSpace(t), "thing"
	fields := Fields{"thread": "t", "n": 1, "words": "Hello"}
	facts := must(client.Write(t.Context(), slices.Repeat([]Statement{Facts{Type: thing, Key: "a", Fields: fields}}, 2))).Results
	patch := func(patch *pb.SchemaPatch) Statement {
		return Raw(&pb.Observation{EntityType: thing, Statement: &pb.Observation_Schema{Schema: patch}})
	}
	stored := func(statement Statement, format uint32) string {
		t.Helper()
		equal(t, formatOf(must(statement.observation(nil))), format)
		return must(client.Store(t.Context(), statement)).ObservationId
	}
	stored(patch(&pb.SchemaPatch{Description: new("Things.")}), 1)
	stored(patch(&pb.SchemaPatch{Sequence: &pb.Sequence{GroupField: "thread", OrderField: "n", TextField: "words"}}), 2)
	stored(patch(&pb.SchemaPatch{Sequence: &pb.Sequence{}}), 2)
	stored(patch(&pb.SchemaPatch{Bookkeeping: new(true)}), 2)
	stored(patch(&pb.SchemaPatch{Bookkeeping: new(false)}), 2)
	revert := stored(Raw(&pb.Observation{Statement: &pb.Observation_Revert{Revert: &pb.Revert{ObservationIds: []string{facts[0].ObservationId}}}}), 2)
	stored(Raw(&pb.Observation{Statement: &pb.Observation_Unrevert{Unrevert: &pb.Unrevert{RevertId: revert}}}), 2)
	stored(erasure(thing, &pb.Erasure{ObservationId: facts[1].ObservationId}), 2)
	stored(erasure(thing, &pb.Erasure{}), 1)
}
