package neotoma

// Messages and cursor files, against a real server.

import (
	"context"
	"crypto/ed25519"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	pb "neotoma.invalid/neotoma/neotomav1"
)

func bodies(messages []*pb.Message) (texts []string) {
	for _, message := range messages {
		texts = append(texts, message.Body)
	}
	return texts
}

// receive handles the next messages, and closes the watch.
func receive(watch *MessageWatch, count int) (texts []string) {
	for message, err := range watch.Messages() {
		if texts = append(texts, must(message, err).Body); len(texts) == count {
			must(0, watch.SaveCursor())
			break
		}
	}
	return texts
}

func TestAQuestionAndItsAnswer(t *testing.T) {
	ctx, planner, builder := t.Context(), connect(t, newAgent(t, 0)), connect(t, newAgent(t, 0))
	asked := must(planner.Send(ctx, "Ship it?", SendOptions{To: []string{builder.name}, Subject: "Release"}))
	question := all(builder.Inbox(ctx, MessageOptions{}))[0]
	equal(t, []any{question.MessageId, question.Sender.Name, question.To}, []any{asked.MessageID, planner.name, []string{builder.name}})
	must(builder.Send(ctx, "Yes.", SendOptions{ReplyTo: asked.MessageID}))
	equal(t, receive(must(planner.WatchInbox(ctx, MessageWatchOptions{Cursor: asked.Cursor})), 1), []string{"Yes."})

	must(planner.Send(ctx, "Done.", SendOptions{Conversation: asked.ConversationID}))
	thread := all(planner.Messages(ctx, Thread{Conversation: asked.ConversationID}, MessageOptions{NewestFirst: true, PageSize: 2}))
	equal(t, []any{bodies(thread), thread[1].ReplyTo}, []any{[]string{"Done.", "Yes.", "Ship it?"}, asked.MessageID})
	equal(t, bodies(all(builder.Inbox(ctx, MessageOptions{}))), []string{"Ship it?", "Done."})
	equal(t, must(builder.Get(ctx, asked.ConversationID)).Values["subject"], "Release")

	must(connect(t, testServer(t)).Store(ctx, Delete{EntityID: asked.ConversationID}))
	refused(t, errorOf(planner.Send(ctx, "Hello?", SendOptions{Conversation: asked.ConversationID})), ErrEntityDeleted, "Restore")
	refused(t, errorOf(planner.Send(ctx, "Hello?", SendOptions{Conversation: EntityID("conversation", "none")})), ErrEntityNotFound, "")
	refused(t, errorOf(planner.Send(ctx, "Hello?", SendOptions{ReplyTo: EntityID("message", "none")})), ErrEntityNotFound, "")
}

func TestAMessageIsSentOnceUnderAnIdempotencyKey(t *testing.T) {
	ctx, sender := t.Context(), connect(t, newAgent(t, 0))
	options := SendOptions{To: []string{newName()}, IdempotencyKey: "once"}
	first, again := must(sender.Send(ctx, "Hello", options)), must(sender.Send(ctx, "Hello", options))
	equal(t, []any{first.Replayed, *again}, []any{false, Sent{first.MessageID, first.ConversationID, true, ""}})
	refused(t, errorOf(sender.Send(ctx, "Goodbye", options)), ErrIdempotencyKeyReused, "")
	options.To = []string{newName()}
	refused(t, errorOf(sender.Send(ctx, "Hello", options)), ErrIdempotencyKeyReused, "")
}

func TestAThreadIsFollowedFromBeforeItBeginsAndThroughAMergeAndACut(t *testing.T) {
	ctx, sender, between := t.Context(), inOwnSpace(t), newProxy(t)
	between.Space = sender.space
	issue := must(sender.Store(ctx, Facts{Type: "thing", Key: "a", Fields: Fields{"n": 1}})).EntityId
	equal(t, len(all(sender.Messages(ctx, Thread{About: issue}, MessageOptions{}))), 0)
	watch := must(connect(t, between.Config).WatchMessages(ctx, Thread{About: issue}, MessageWatchOptions{}))

	first := must(sender.Send(ctx, "first", SendOptions{About: issue}))
	must(sender.Store(ctx, Delete{EntityID: must(sender.Send(ctx, "withdrawn", SendOptions{About: issue})).MessageID}))
	other := must(sender.Send(ctx, "elsewhere", SendOptions{To: []string{newName()}})).ConversationID
	must(sender.Store(ctx, Merge{From: first.ConversationID, Into: other}))
	between.cut()
	must(sender.Send(ctx, "last", SendOptions{Conversation: other}))
	equal(t, receive(watch, 2), []string{"first", "last"})
}

func TestABacklogResumesAnywhereAndMeetsTheLiveMessages(t *testing.T) {
	ctx, sender, reader := t.Context(), connect(t, newAgent(t, 0)), connect(t, newAgent(t, 0))
	send := func(body string) *Sent { return must(sender.Send(ctx, body, SendOptions{To: []string{reader.name}})) }
	// More than a page, in one write, so that they share a time.
	conversation, to := Reference(send("first").ConversationID), references([]string{participantID(reader.name)})
	var statements []Statement
	for index := range 104 {
		statements = append(statements, Facts{Type: "message", New: true, Fields: Fields{"body": strconv.Itoa(index), "conversation": conversation, "to": to}})
	}
	must(sender.Write(ctx, statements))

	var received []string
	var options MessageWatchOptions
	for _, count := range []int{1, 3, 99, 4, 3} {
		watch := must(reader.WatchInbox(ctx, options))
		send("meanwhile " + strconv.Itoa(count))
		received = append(received, receive(watch, count)...)
		options.Cursor = watch.Cursor()
	}
	equal(t, received, bodies(all(reader.Inbox(ctx, MessageOptions{}))))

	watch := must(reader.WatchInbox(ctx, MessageWatchOptions{FromNow: true}))
	send("new")
	equal(t, receive(watch, 1), []string{"new"})
}

func TestWithoutGrantsAnInboxIsRefusedRatherThanEmpty(t *testing.T) {
	admin, name := owner(t)
	ctx, config := t.Context(), testServer(t)
	public, private, _ := ed25519.GenerateKey(nil)
	grants := []*pb.Grant{{Action: pb.Action_ACTION_READ, EntityType: "message"}}
	must(pb.NewAccessServiceClient(admin).RegisterKey(ctx, &pb.RegisterKeyRequest{Name: name, PublicKey: public, Grants: grants}))
	config.PrivateKey = private
	client, thread := connect(t, config), Thread{About: EntityID(name, "a")}
	refused(t, errorOf(client.WatchInbox(ctx, MessageWatchOptions{})), ErrNotGranted, "read:participant")
	refused(t, errorOf(client.WatchMessages(ctx, thread, MessageWatchOptions{})), ErrNotGranted, "read:conversation")
	refused(t, lastError(client.Messages(ctx, thread, MessageOptions{})), ErrNotGranted, "read:conversation")
}

func TestACursorFileMovesOnlyPastWhatWasHandled(t *testing.T) {
	client, thing := owner(t)
	options := WatchOptions{Types: []string{thing}, CursorFile: filepath.Join(t.TempDir(), "new", "cursor")}
	open := func(ctx context.Context) *Watch { return must(client.Watch(ctx, options)) }
	open(t.Context()).Close()
	written := storeSome(t, client, thing, 5)
	equal(t, hear(open(t.Context()), 2), written[:2])
	equal(t, hear(open(t.Context()), 2), written[1:3])

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	for range open(ctx).Events() {
		cancel() // As if in the middle of its handling.
	}
	watch := open(t.Context())
	for event, err := range watch.Events() {
		equal(t, []any{must(event, err).Position, watch.SaveCursor()}, []any{written[2], nil})
		break
	}
	watch = open(t.Context())
	equal(t, hear(watch, 1), written[3:4])
	refused(t, watch.SaveCursor(), ErrCursorFile, "closed")
}

func TestACursorFileThatCannotBeTrustedIsRefusedAndKept(t *testing.T) {
	client, thing := owner(t)
	path, alias := filepath.Join(t.TempDir(), "cursor"), filepath.Join(t.TempDir(), "alias")
	open := func(path string) (*Watch, error) {
		return client.Watch(t.Context(), WatchOptions{Types: []string{thing}, CursorFile: path})
	}
	must(0, os.Symlink(path, alias))
	holder := must(open(alias))
	refused(t, errorOf(open(path)), ErrCursorFileInUse, path)
	holder.Close()
	refused(t, errorOf(open(filepath.Join(path, "beneath"))), ErrCursorFile, "not a directory")

	for _, each := range []struct {
		content string
		reason  Reason
		says    string
	}{
		{``, ErrCursorFile, "is damaged"},
		{`{"follows": "` + thing + `", "cursor": ""}`, ErrCursorFile, "is damaged"},
		{`{"follows": "task", "cursor": "abc"}`, ErrCursorFile, "follows task, not " + thing},
		{`{"follows": "` + thing + `", "cursor": "now"}`, ErrInvalidCursor, "To start again, delete " + path},
	} {
		must(0, os.WriteFile(path, []byte(each.content), 0o600))
		refused(t, errorOf(open(path)), each.reason, each.says)
		equal(t, string(must(os.ReadFile(path))), each.content)
	}
}
