package neotoma

// Finding, recalling, history and sources, against a real server.

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	pb "neotoma.invalid/neotoma/neotomav1"
)

func TestEachComparison(t *testing.T) {
	client, thing := owner(t)
	statements := []Statement{Facts{Type: thing, New: true, Fields: Fields{"tags": []string{"vip"}}}}
	for number := range 7 {
		statements = append(statements, Facts{Type: thing, New: true, Fields: Fields{"n": number}})
	}
	must(client.Write(t.Context(), statements))
	var counts []int64
	for _, filter := range []Filter{
		NotEqual("n", 2), Less("n", 2), LessOrEqual("n", 2), Greater("n", 2), GreaterOrEqual("n", 2),
		In("n", []int{1, 5, 9}...), Contains("tags", "vip"), Exists("n"), Missing("n"),
	} {
		counts = append(counts, must(client.Count(t.Context(), Query{Type: thing, Where: []Filter{filter}})))
	}
	equal(t, counts, []int64{6, 2, 3, 4, 5, 2, 1, 7, 1})
	refused(t, errorOf(client.Count(t.Context(), Query{Where: []Filter{Any(Exists("n"), In("n", 1i))}})), ErrInvalidValue, "filters[0].filters[1]")
}

func TestLookupSearchAndRecall(t *testing.T) {
	client, ctx := inOwnSpace(t), t.Context()
	ada := must(client.Store(ctx, Facts{Type: "contact", Fields: Fields{"email": "ada@example.com", "name": "Ada", "likes": "looms"}})).EntityId
	bob := must(client.Store(ctx, Facts{Type: "contact", Fields: Fields{"email": "bob@example.com", "name": "Bob", "likes": "looms"}})).EntityId
	equal(t, must(client.Lookup(ctx, "", "ADA@example.com"))[0].Values["name"], "Ada")
	equal(t, must(client.LookupFields(ctx, "contact", Fields{"email": "bob@example.com"}))[0].EntityId, bob)
	equal(t, len(must(client.Lookup(ctx, "company", "ada@example.com"))), 0)

	hits := func(options SearchOptions) []*pb.SearchHit {
		options.MaxWait = new(time.Minute)
		return must(client.Search(ctx, "looms", options)).Hits
	}
	filtered := hits(SearchOptions{Where: []Filter{None(Equal("name", "Bob"))}})
	equal(t, []any{len(filtered), filtered[0].EntityId}, []any{1, ada})
	equal(t, []int{len(hits(SearchOptions{})), len(hits(SearchOptions{Limit: 1})), len(hits(SearchOptions{Types: []string{"task"}}))}, []int{2, 1, 0})
	refused(t, errorOf(client.Search(ctx, "looms", SearchOptions{MaxWait: new(time.Hour)})), ErrInvalidRequest, "max_wait")

	recalled := must(client.Recall(ctx, "", RecallOptions{About: []string{ada}}))
	equal(t, []any{recalled.EntityIds[0], strings.Contains(recalled.Text, "looms")}, []any{ada, true})
	must(client.Update(ctx, Facts{EntityID: bob, Fields: Fields{"likes": "kites"}}))
	equal(t, must(client.Recall(ctx, "", RecallOptions{SinceCursor: recalled.Cursor})).EntityIds, []string{bob})
	equal(t, len(must(client.Recall(ctx, "", RecallOptions{Since: time.Now().Add(-time.Hour)})).EntityIds), 2)
	equal(t, must(client.Recall(ctx, "Good morning", RecallOptions{OnlyRelevant: true})).Text, "")
	refused(t, errorOf(client.Recall(ctx, "", RecallOptions{Since: time.Now(), SinceCursor: recalled.Cursor})), ErrInvalidRequest, "either")
}

func TestHistoryWhyAndDiff(t *testing.T) {
	client, thing := owner(t)
	ctx, id, may := t.Context(), EntityID(thing, "a"), time.Date(2020, 5, 1, 0, 0, 0, 0, time.UTC)
	first := must(client.Store(ctx, Facts{Type: thing, Key: "a", Fields: Fields{"n": 1}, Source: "crm", ObservedAt: may}))
	must(client.Store(ctx, Facts{Type: thing, Key: "b", Fields: Fields{"n": 2}}))
	must(client.Correct(ctx, Facts{EntityID: id, Fields: Fields{"n": 3}}))
	must(client.Store(ctx, Link{From: EntityID(thing, "b"), Kind: "cites", To: id, Properties: Fields{"n": 4}}))
	numbers := func(entries []*LogEntry) (found []int64) {
		for _, entry := range entries {
			found = append(found, entry.Values["n"].(int64))
		}
		return found
	}
	history := func(options HistoryOptions) []int64 { return numbers(all(client.History(ctx, id, options))) }
	equal(t, history(HistoryOptions{PageSize: 1}), []int64{1, 3, 4})
	equal(t, history(HistoryOptions{NewestFirst: true, ObservedSince: may.Add(time.Hour)}), []int64{4, 3})
	equal(t, history(HistoryOptions{Source: "crm", Since: may.Add(time.Hour)}), []int64{1})
	equal(t, history(HistoryOptions{Writer: "nobody"}), []int64(nil))
	facts := HistoryOptions{Types: []string{thing}, Kinds: []pb.ObservationKind{pb.ObservationKind_OBSERVATION_KIND_FACTS}}
	equal(t, numbers(all(client.Changes(ctx, facts))), []int64{1, 2})
	refused(t, lastError(client.History(ctx, "", HistoryOptions{})), ErrInvalidRequest, "entity_id")

	why := must(client.Why(ctx, id, "n", View{}))
	equal(t, []any{len(why.Claims), why.Winner.Kind}, []any{2, pb.ObservationKind_OBSERVATION_KIND_CORRECTION})
	differences := must(client.Diff(ctx, id, View{KnownAtPosition: &first.Position}, View{})).Differences
	equal(t, []any{len(differences), differences[0].Before.Value.GetInteger(), differences[0].After.Value.GetInteger()}, []any{1, int64(1), int64(3)})
}

func TestADiffOfSeveralPagesComesWhole(t *testing.T) {
	client, thing := owner(t)
	wide := Fields{}
	for index := range maxPageSize {
		wide["f"+strconv.Itoa(index)] = index
	}
	id := must(client.Write(t.Context(), []Statement{Facts{Type: thing, Key: "a", Fields: wide}, Facts{Type: thing, Key: "a", Fields: Fields{"z": 1}}})).Results[0].EntityId
	diff := must(client.Diff(t.Context(), id, View{KnownAtPosition: new(int64(0))}, View{}))
	equal(t, []any{len(diff.Differences), diff.NextPageToken}, []any{maxPageSize + 1, ""})
}

func TestSourcesComeBackAsTheyWent(t *testing.T) {
	client, ctx := inOwnSpace(t), t.Context()
	large := slices.Repeat([]byte(rand.Text()), maxContentInMemoryBytes/25)
	partRead := strings.NewReader("skipped, kept")
	must(partRead.Seek(9, io.SeekStart))
	for _, each := range []struct {
		reader  io.Reader
		content []byte
	}{{bytes.NewBuffer(large), large}, {partRead, []byte("kept")}, {&bytes.Buffer{}, []byte{}}} {
		uploaded := must(client.UploadSource(ctx, each.reader, SourceOptions{Name: "page.html"}))
		var downloaded bytes.Buffer
		source := must(client.DownloadSource(ctx, uploaded.SourceId, &downloaded))
		equal(t, bytes.Equal(downloaded.Bytes(), each.content), true)
		equal(t, []any{source.Name, source.MediaType, source.SizeBytes}, []any{"page.html", "text/html", int64(len(each.content))})
	}

	broken := io.MultiReader(strings.NewReader("half"), iotest.ErrReader(fs.ErrClosed))
	equal(t, errors.Is(refused(t, errorOf(client.UploadSource(ctx, broken, SourceOptions{})), ErrInvalidFile, "closed"), fs.ErrClosed), true)
	refused(t, errorOf(client.UploadSource(ctx, nil, SourceOptions{})), ErrInvalidRequest, "nil")
	equal(t, len(all(client.Sources(ctx))), 3)
	refused(t, errorOf(client.DownloadSource(ctx, strings.Repeat("0", 64), io.Discard)), ErrSourceNotFound, "")
}

func TestADownloadOutlastsALostReply(t *testing.T) {
	between := newProxy(t)
	client, content := connect(t, between.Config), "The owner of "+rand.Text()
	id := must(client.UploadSource(t.Context(), strings.NewReader(content), SourceOptions{})).SourceId
	between.losesNextReply.Store(true) // The content has the word that the proxy looks for.
	var downloaded strings.Builder
	must(client.DownloadSource(t.Context(), id, &downloaded))
	equal(t, []any{downloaded.String(), between.losesNextReply.Load()}, []any{content, false})
}

func TestADownloadThatIsDamagedWritesNothing(t *testing.T) {
	between := newProxy(t)
	client, content := connect(t, between.Config), "damage me "+rand.Text()
	id := must(client.UploadSource(t.Context(), strings.NewReader(content), SourceOptions{})).SourceId
	var downloaded bytes.Buffer
	refused(t, errorOf(client.DownloadSource(t.Context(), id, &downloaded)), ErrHashMismatch, id)
	equal(t, downloaded.Len(), 0)
}
