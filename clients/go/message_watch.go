package neotoma

// Following a thread or an inbox takes the backlog from a list, then the rest from a watch.
//
// One read gives the log's cursor and the newest message up to it. The backlog ends with that
// message, however much its later pages have grown, and the watch starts at that cursor. So the two
// meet with no gap and no overlap. While a backlog lasts, a cursor also holds a place in it.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"regexp"
	"strconv"
	"sync/atomic"

	pb "neotoma.invalid/neotoma/neotomav1"
)

var backlogCursor = regexp.MustCompile(`^(\w+)\.(\d{1,18})\.(\d{1,18})\.(\w*)$`)

// MessageWatchOptions says where to start. The zero value is with the oldest message.
type MessageWatchOptions struct {
	// Cursor is from [Sent], or from a watch of the same thread or inbox. It goes before FromNow.
	Cursor  string
	FromNow bool
	// CursorFile and OnRetry are as in [WatchOptions].
	CursorFile string
	OnRetry    func(error)
}

// MessageWatch follows a thread or an inbox. As a [Watch] does, it outlasts any outage, and misses
// and repeats nothing.
type MessageWatch struct {
	events  *Watch
	backlog *backlog
	cursor  atomic.Value
}

// WatchMessages follows a thread, even one that has not begun. It lasts until the context ends or
// it is closed.
func (c *Client) WatchMessages(ctx context.Context, thread Thread, options MessageWatchOptions) (*MessageWatch, error) {
	conversationID, err := thread.conversationID()
	if err != nil {
		return nil, err
	}
	if err := c.requireGrantOn(ctx, conversationType); err != nil {
		return nil, err
	}
	// Taken first, so that a watch from it hears of a thread that begins now.
	inbox, err := c.glanceAtInbox(ctx)
	if err != nil {
		return nil, err
	}
	newest, err := c.glanceAt(ctx, conversationID)
	if thread.About != "" && errors.Is(err, ErrEntityNotFound) {
		newest = &pb.ListMessagesResponse{Cursor: inbox.Cursor, WatchEntityId: conversationID}
	} else if err != nil {
		return nil, err
	}
	return c.watchMessages(ctx, "the thread "+conversationID, conversationID, newest, options)
}

// WatchInbox is as [Client.WatchMessages], for those that are addressed to this key's agent.
func (c *Client) WatchInbox(ctx context.Context, options MessageWatchOptions) (*MessageWatch, error) {
	if err := c.requireGrantOn(ctx, participantType); err != nil {
		return nil, err
	}
	newest, err := c.glanceAtInbox(ctx)
	if err != nil {
		return nil, err
	}
	return c.watchMessages(ctx, "the inbox "+newest.WatchEntityId, "", newest, options)
}

func (c *Client) watchMessages(ctx context.Context, follows, conversationID string, newest *pb.ListMessagesResponse, options MessageWatchOptions) (*MessageWatch, error) {
	file, err := holdCursorFile(options.CursorFile, follows)
	if err != nil {
		return nil, err
	}
	w, start := &MessageWatch{}, cmp.Or(file.saved.Cursor, options.Cursor)
	if parts := backlogCursor.FindStringSubmatch(start); parts != nil {
		until, _ := strconv.ParseInt(parts[2], 10, 64) // The pattern admits only what fits.
		after, _ := strconv.ParseInt(parts[3], 10, 64)
		start, w.backlog = parts[1], &backlog{untilMicros: until, afterMicros: after, afterID: parts[4]}
	} else if start == "" && !options.FromNow && len(newest.Messages) > 0 {
		w.backlog = &backlog{untilMicros: sentAtMicros(newest.Messages[0])}
	}
	if w.backlog != nil {
		w.backlog.nextPage = MessageOptions{}.request(conversationID)
	}
	// The conversation may have been merged into another.
	addresses := sortedSet(without([]string{conversationID, newest.WatchEntityId}, ""))
	scope := WatchOptions{EntityIDs: addresses, Cursor: cmp.Or(start, newest.Cursor), OnRetry: options.OnRetry}
	if w.events, err = c.watchHolding(ctx, file, scope); err != nil {
		return nil, err
	}
	w.moveCursor()
	if err := w.SaveCursor(); err != nil {
		w.Close()
		return nil, err
	}
	return w, nil
}

// Cursor resumes after the last message that was yielded. Any goroutine may call it.
func (w *MessageWatch) Cursor() string { return w.cursor.Load().(string) }

// SaveCursor is as [Watch.SaveCursor].
func (w *MessageWatch) SaveCursor() error { return w.events.file.save(w.Cursor()) }

// Close is as [Watch.Close].
func (w *MessageWatch) Close() { w.events.Close() }

// Messages yields messages in order, and ends as [Watch.Events] does. One that is deleted before
// its turn is left out.
func (w *MessageWatch) Messages() iter.Seq2[*pb.Message, error] {
	return consume(w.events, w.next, w.SaveCursor)
}

// next gives nil if it has only moved the cursor.
func (w *MessageWatch) next() (message *pb.Message, err error) {
	if w.backlog != nil {
		message, err = w.nextListed()
	} else {
		message, err = w.nextAnnounced()
	}
	if err == nil {
		w.moveCursor()
	}
	return message, err
}

func (w *MessageWatch) nextListed() (*pb.Message, error) {
	b, list := w.backlog, pb.NewConversationServiceClient(w.events.client).ListMessages
	for len(b.listed) == 0 && b.nextPage != nil {
		page, err := persistently(w.events, func() (*pb.ListMessagesResponse, error) { return list(w.events.ctx, b.nextPage) })
		if err != nil {
			return nil, err
		}
		b.accept(page)
	}
	message := b.take()
	if len(b.listed) == 0 && b.nextPage == nil {
		w.backlog = nil
	}
	return message, nil
}

func (w *MessageWatch) nextAnnounced() (*pb.Message, error) {
	event, err := w.events.next()
	switch {
	case event == nil:
		return nil, err
	case announcesAMessage(event):
		return persistently(w.events, func() (*pb.Message, error) { return w.events.client.findMessage(w.events.ctx, event.OtherEntityId) })
	case event.Kind == pb.ObservationKind_OBSERVATION_KIND_MERGE && event.OtherEntityId != "" && !event.IsTarget:
		return nil, w.events.widen(event.OtherEntityId, event.Cursor)
	}
	return nil, nil
}

func (w *MessageWatch) moveCursor() {
	cursor := w.events.Cursor()
	if b := w.backlog; b != nil {
		cursor = fmt.Sprintf("%s.%d.%d.%s", cursor, b.untilMicros, b.afterMicros, b.afterID)
	}
	w.cursor.Store(cursor)
}

func announcesAMessage(event *pb.Event) bool {
	otherType, _ := entityTypeOf(event.OtherEntityId, ErrInvalidRequest)
	return event.ReferenceChange == pb.ReferenceChange_REFERENCE_CHANGE_GAINED && otherType == messageType &&
		(event.EntityType == conversationType && event.LinkKind == "conversation" || event.EntityType == participantType && event.LinkKind == "to")
}

// backlog is the messages after one, up to a time.
type backlog struct {
	untilMicros, afterMicros int64
	afterID                  string

	// Nil after the last page.
	nextPage *pb.ListMessagesRequest
	listed   []*pb.Message
	// The list has reached the messages that have not been handled.
	resumed bool
	// Messages of one write share a time. These came in the write of the last one handled.
	undecided []*pb.Message
}

func (b *backlog) accept(page *pb.ListMessagesResponse) {
	if b.nextPage.PageToken = page.NextPageToken; page.NextPageToken == "" {
		b.nextPage = nil
	}
	for _, message := range page.Messages {
		switch sentAt := sentAtMicros(message); {
		case sentAt > b.untilMicros:
			b.nextPage = nil
		case b.resumed || sentAt > b.afterMicros:
			b.listed, b.undecided, b.resumed = append(append(b.listed, b.undecided...), message), nil, true
		case message.MessageId == b.afterID:
			b.undecided, b.resumed = nil, true
		case sentAt == b.afterMicros:
			b.undecided = append(b.undecided, message)
		}
	}
	if b.nextPage == nil { // If the last one handled is gone, repeat rather than skip.
		b.listed = append(b.listed, b.undecided...)
	}
}

func (b *backlog) take() *pb.Message {
	if len(b.listed) == 0 {
		return nil
	}
	message := b.listed[0]
	b.listed, b.afterMicros, b.afterID = b.listed[1:], sentAtMicros(message), message.MessageId
	return message
}

func sentAtMicros(message *pb.Message) int64 { return message.SentAt.AsTime().UnixMicro() }
