package neotoma

// Writes and reads, against a real server.

import (
	"crypto/sha256"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "neotoma.invalid/neotoma/neotomav1"
)

func withStrategy(entityType, field string, strategy pb.Strategy) Statement {
	patch := &pb.SchemaPatch{Fields: map[string]*pb.FieldDefinition{field: {Strategy: &strategy}}}
	return Raw(&pb.Observation{EntityType: entityType, Statement: &pb.Observation_Schema{Schema: patch}})
}

func TestEveryKindOfValueIsReadBackExactly(t *testing.T) {
	client, thing := owner(t)
	fields := Fields{
		"big": int64(9007199254740993), "price": Decimal("19.90"), "share": 0.1, "done": false, "gone": nil,
		"due": Date("2026-05-01"), "at": time.Date(2026, 5, 1, 9, 30, 0, 123456789, time.UTC),
		"self": Reference(EntityID(thing, "a")), `a."b"%`: []any{"🐀", map[string]any{"": []any{}}},
	}
	stored := must(client.Store(t.Context(), Facts{Type: thing, Key: "a", Fields: fields, Source: "crm", Priority: 2}))
	snapshot := must(client.Get(t.Context(), EntityID(thing, "a")))
	equal(t, snapshot.Values, fields)
	from := snapshot.Fields["big"].Provenance
	equal(t, []any{from.ObservationId, from.Writer.Tier, from.Source.Name, from.Priority}, []any{stored.ObservationId, pb.Tier_TIER_SIGNED, "crm", int32(2)})
}

func TestOnlyAWriteWithABasisIsOfFormat2(t *testing.T) {
	client, thing := owner(t)
	// The server refuses a write of any format but the oldest that can hold it.
	basis := must(client.Store(t.Context(), Facts{Type: thing, Key: "a", Fields: Fields{"n": 1}, BasedOn: []string{}}))
	basedOn := []string{basis.ObservationId}
	must(client.Write(t.Context(), []Statement{Facts{Type: thing, Key: "b", BasedOn: basedOn}, Facts{Type: thing, Key: "c"}}))
	must(client.Update(t.Context(), Facts{EntityID: basis.EntityId, Fields: Fields{"n": 2}, BasedOn: basedOn}))
	must(client.Correct(t.Context(), Facts{EntityID: basis.EntityId, Fields: Fields{"n": 3}, BasedOn: basedOn}))
	must(client.Store(t.Context(), Link{From: basis.EntityId, Kind: "cites", To: EntityID(thing, "b"), BasedOn: basedOn}))
	found := must(pb.NewHistoryServiceClient(client).ListDependents(t.Context(), &pb.ListDependentsRequest{ObservationId: basis.ObservationId}))
	equal(t, len(found.Dependents), 4)
}

func TestIdempotencyKeysAndDryRuns(t *testing.T) {
	client, thing := owner(t)
	in := func(city string) Facts { return Facts{Type: thing, New: true, Fields: Fields{"city": city}} }
	tried := must(client.Store(t.Context(), in("Ghent"), IdempotencyKey(thing), DryRun()))
	refused(t, errorOf(client.Get(t.Context(), tried.EntityId)), ErrEntityNotFound, "")
	first := must(client.Store(t.Context(), in("Ghent"), IdempotencyKey(thing)))
	refused(t, errorOf(client.Store(t.Context(), in("Porto"), IdempotencyKey(thing))), ErrIdempotencyKeyReused, "")
	again := must(client.Store(t.Context(), in("Ghent"), IdempotencyKey(thing)))
	equal(t, []any{first.Replayed, again.Replayed, again.ObservationId}, []any{false, true, first.ObservationId})
	equal(t, must(client.Store(t.Context(), in("Ghent"))).Created, true)
	equal(t, must(client.Store(t.Context(), in("Ghent"))).Created, true)
}

func TestARefusalListsItsFaults(t *testing.T) {
	client, thing := owner(t)
	nameless := slices.Repeat([]Statement{Facts{Type: thing, Fields: Fields{"memo": "rent"}}}, 500)
	failed := refused(t, errorOf(client.Write(t.Context(), nameless)), ErrNoIdentity, " more")
	equal(t, []any{status.Code(failed), failed.FaultCount, failed.Faults[1].Field}, []any{codes.InvalidArgument, 500, "observations[1].key"})
}

func TestOneOfTwentyWritersHasTheExpectedVersion(t *testing.T) {
	client, thing := owner(t)
	outcomes := make([]error, 20)
	var writers sync.WaitGroup
	for index := range outcomes {
		writers.Go(func() {
			_, outcomes[index] = client.Store(t.Context(), Facts{Type: thing, Key: "a", Fields: Fields{"n": index}, ExpectedVersion: new(int64(0))})
		})
	}
	writers.Wait()
	losers := slices.DeleteFunc(outcomes, func(err error) bool { return err == nil })
	equal(t, len(losers), 19)
	for _, err := range losers {
		refused(t, err, ErrVersionMismatch, "")
	}
}

func TestAnUpdateSettlesAConflictEvenWithAClockThatIsAhead(t *testing.T) {
	client, thing := owner(t)
	other, id := connect(t, newAgent(t, 0)), EntityID(thing, "a")
	must(client.Store(t.Context(), Facts{Type: thing, Key: "a", Fields: Fields{"city": "Ghent"}}))
	must(other.Store(t.Context(), Facts{EntityID: id, Fields: Fields{"city": "Porto"}, ObservedAt: time.Now().Add(5 * time.Minute)}))
	equal(t, len(must(client.Get(t.Context(), id)).Fields["city"].Conflicts), 2)
	must(client.Update(t.Context(), Facts{EntityID: id, Fields: Fields{"city": "Turin", "extra": true}}))
	snapshot := must(client.Get(t.Context(), id))
	equal(t, []any{snapshot.Values["city"], len(snapshot.Fields["city"].Conflicts)}, []any{"Turin", 0})

	must(client.Correct(t.Context(), Facts{EntityID: id, Fields: Fields{"city": "Lyon"}}))
	refused(t, errorOf(other.Update(t.Context(), Facts{EntityID: id, Fields: Fields{"city": "Oslo"}})), ErrOutrankedByCorrection, "")
}

func TestSetsAndMaps(t *testing.T) {
	client, thing := owner(t)
	other, id := connect(t, newAgent(t, 0)), EntityID(thing, "a")
	must(client.Store(t.Context(), withStrategy(thing, "tags", pb.Strategy_STRATEGY_UNION)))
	must(client.Store(t.Context(), withStrategy(thing, "prefs", pb.Strategy_STRATEGY_MAP)))
	ahead := Facts{Type: thing, Key: "a", Fields: Fields{"tags": []string{"vip", "late"}}, ObservedAt: time.Now().Add(time.Minute)}
	must(client.Store(t.Context(), ahead))
	must(client.Correct(t.Context(), Facts{EntityID: id, Fields: Fields{"tags": []string{"vip"}}}))
	equal(t, must(client.Get(t.Context(), id)).Values["tags"], []any{"vip"})

	id = must(client.Store(t.Context(), Facts{Type: thing, Key: "b", Fields: Fields{"prefs": Fields{"x": 1, "y": 1}, "tags": []int{1, 2}}})).EntityId
	must(other.Store(t.Context(), Facts{EntityID: id, Fields: Fields{"prefs": Fields{"x": 2, "y": 2}}}))
	must(client.Update(t.Context(), Facts{EntityID: id, Fields: Fields{"prefs": Fields{"x": 3}}, Remove: Fields{"tags": []int{1}}}))
	snapshot := must(client.Get(t.Context(), id))
	equal(t, snapshot.Values, Fields{"prefs": Fields{"x": int64(3), "y": int64(2)}, "tags": []any{int64(2)}})
	conflicts := snapshot.Fields["prefs"].Conflicts
	equal(t, []any{len(conflicts), conflicts[0].GetMapKey()}, []any{2, "y"})
}

func TestViewsOfThePast(t *testing.T) {
	client, thing := owner(t)
	may := func(day int) time.Time { return time.Date(2020, 5, day, 0, 0, 0, 0, time.UTC) }
	first := must(client.Store(t.Context(), Facts{Type: thing, Key: "a", Fields: Fields{"n": "old", "m": true}, ObservedAt: may(1)}))
	must(client.Store(t.Context(), Facts{Type: thing, Key: "a", Fields: Fields{"n": "new"}}))
	read := func(view View) Fields { return must(client.GetView(t.Context(), first.EntityId, view)).Values }
	equal(t, read(View{Fields: []string{"n"}}), Fields{"n": "new"})
	equal(t, read(View{ValidAt: may(10)})["n"], "old")
	equal(t, read(View{KnownAtPosition: &first.Position})["n"], "old")
	refused(t, errorOf(client.GetView(t.Context(), first.EntityId, View{KnownAt: may(10)})), ErrEntityNotFound, "")
}

func TestASnapshotLargerThanAMessageComesWhole(t *testing.T) {
	client, thing := owner(t)
	must(client.Store(t.Context(), withStrategy(thing, "parts", pb.Strategy_STRATEGY_MAP)))
	parts := Fields{}
	for index := range 6 {
		name := strconv.Itoa(index)
		parts[name] = strings.Repeat(name, 900_000)
		must(client.Store(t.Context(), Facts{Type: thing, Key: "a", Fields: Fields{"parts": Fields{name: parts[name]}, "z": "last"}}))
	}
	snapshots := []*Snapshot{must(client.Get(t.Context(), EntityID(thing, "a")))}
	for listed, err := range client.List(Query{Type: thing}).All(t.Context()) {
		snapshots = append(snapshots, must(listed, err))
	}
	snapshots = append(snapshots, must(client.Lookup(t.Context(), thing, "a"))...)
	equal(t, len(snapshots), 3)
	for _, snapshot := range snapshots {
		equal(t, snapshot.Values, Fields{"parts": parts, "z": "last"})
		equal(t, snapshot.Keys, []string{"a"})
	}
}

func TestAListPagesAndHandsOverToAWatch(t *testing.T) {
	client, thing := owner(t)
	var statements []Statement
	for index := range 9 {
		statements = append(statements, Facts{Type: thing, New: true, Fields: Fields{"n": index, "even": index%2 == 0}})
	}
	must(client.Write(t.Context(), statements))
	listing := client.List(Query{Type: thing, Where: []Filter{Equal("even", true)}, SortBy: "n", Descending: true, PageSize: 2})
	var numbers []int64
	for snapshot, err := range listing.All(t.Context()) {
		numbers = append(numbers, must(snapshot, err).Values["n"].(int64))
	}
	equal(t, numbers, []int64{8, 6, 4, 2, 0})
	for range listing.All(t.Context()) {
		break // An iterator that went on would panic.
	}

	later := must(client.Store(t.Context(), statements[0]))
	watch := must(client.Watch(t.Context(), WatchOptions{Types: []string{thing}, Cursor: listing.Cursor()}))
	equal(t, hear(watch, 1), []int64{later.Position})

	var failures []error
	for _, err := range client.List(Query{Where: []Filter{Equal("n", 1i)}}).All(t.Context()) {
		failures = append(failures, err)
	}
	equal(t, len(failures), 1)
	refused(t, failures[0], ErrInvalidValue, "filters[0]")
}

func TestAListTakesGroupsPathsAndSeveralSortKeys(t *testing.T) {
	client, thing := owner(t)
	must(client.Write(t.Context(), []Statement{
		Facts{Type: thing, Key: "low", Fields: Fields{"s": "a", "n": 1, "total": "20"}},
		Facts{Type: thing, Key: "high", Fields: Fields{"s": "a", "n": 2, "meta": Fields{"kind": "pref"}}},
		Facts{Type: thing, Key: "last", Fields: Fields{"s": "b", "n": 3, "total": "100"}},
		Facts{Type: thing, Key: "small", Fields: Fields{"s": "a", "n": 4, "total": "9"}},
		Facts{Type: thing, Key: "excluded", Fields: Fields{"s": "c", "n": 5, "total": "50"}},
	}))
	large := Lenient("Europe/Lisbon", Filter{"total", pb.Operator_OPERATOR_GREATER, []any{10}})
	where := All(Any(Within("meta", Equal("kind", "pref")), large), None(Equal("s", "c")))
	query := Query{Type: thing, Where: []Filter{where}, SortBy: "s", ThenBy: []*pb.SortKey{{Field: "n", Descending: true}}, PageSize: 2}
	var keys []string
	for snapshot, err := range client.List(query).All(t.Context()) {
		keys = append(keys, must(snapshot, err).Keys...)
	}
	equal(t, keys, []string{"high", "low", "last"})
}

func TestGeneratedStubsWorkInTheClientsSpace(t *testing.T) {
	sources, content := pb.NewSourceServiceClient(inOwnSpace(t)), []byte(newName())

	upload := must(sources.UploadSource(t.Context()))
	request := &pb.UploadSourceRequest{SourceId: fmt.Sprintf("%x", sha256.Sum256(content)), Content: content}
	equal(t, upload.Send(request), nil)
	id := must(upload.CloseAndRecv()).SourceId
	equal(t, request.Space, "")

	download := must(sources.DownloadSource(t.Context(), &pb.DownloadSourceRequest{SourceId: id}))
	var downloaded []byte
	for piece, err := download.Recv(); err != io.EOF; piece, err = download.Recv() {
		downloaded = append(downloaded, must(piece, err).Content...)
	}
	equal(t, downloaded, content)
	var listed []*pb.Source
	for page, err := range Pages(t.Context(), sources.ListSources, nil) {
		listed = append(listed, must(page, err).Sources...)
	}
	equal(t, len(listed), 1)
	elsewhere := must(sources.DownloadSource(t.Context(), &pb.DownloadSourceRequest{Space: "default", SourceId: id}))
	refused(t, errorOf(elsewhere.Recv()), ErrSourceNotFound, "")
}
