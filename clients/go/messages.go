package neotoma

// Sending and reading messages. To send is an ordinary write of participants, a conversation and
// the message, the same in every client.

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"

	"google.golang.org/grpc/codes"

	pb "neotoma.invalid/neotoma/neotomav1"
)

const (
	conversationType = "conversation"
	messageType      = "message"
	participantType  = "participant"
)

// SendOptions says where a message goes. At most one of Conversation, About and ReplyTo may be set.
// With none, it begins a new conversation.
type SendOptions struct {
	// To names agents, who join the conversation. They need not be registered yet.
	To []string
	// Conversation is a conversation's ID.
	Conversation string
	// About is the ID of an entity, whose thread its first message creates.
	About string
	// ReplyTo is a message's ID.
	ReplyTo string
	// Subject becomes the conversation's.
	Subject string
	// IdempotencyKey makes it safe to send again, from any process.
	IdempotencyKey string
}

// Sent is what [Client.Send] did.
type Sent struct {
	MessageID, ConversationID string
	Replayed                  bool
	// Cursor is from just before the message, so a watch from it cannot miss an answer. A replay
	// has none.
	Cursor string
}

// Send writes to a conversation's other participants, and to the agents named. The key needs to
// read and write the types conversation, message and participant.
func (c *Client) Send(ctx context.Context, body string, options SendOptions) (*Sent, error) {
	if err := cmp.Or(options.check(), under("body", checkText(body))); err != nil {
		return nil, err
	}
	inbox, err := c.glanceAtInbox(ctx)
	if err != nil {
		return nil, err
	}
	letter := &letter{SendOptions: options, body: body, senderID: inbox.WatchEntityId}
	if err := c.addressLetter(ctx, letter); err != nil {
		return nil, err
	}
	statements, err := c.composeLetter(ctx, letter)
	if err != nil {
		return nil, err
	}
	sent := &Sent{ConversationID: letter.Conversation, Replayed: true}
	written, err := c.Write(ctx, statements, IdempotencyKey(options.IdempotencyKey))
	if errors.Is(err, ErrIdempotencyKeyReused) {
		// The first attempt changed who is missing, so a retry is a different write.
		sent.MessageID, err = c.sentBefore(ctx, letter, statements[len(statements)-1], err)
	} else if err == nil {
		sent.MessageID, sent.Replayed = written.Results[len(statements)-1].EntityId, written.Replayed
	}
	if err != nil {
		return nil, err
	}
	if !sent.Replayed {
		sent.Cursor = inbox.Cursor
	}
	return sent, nil
}

func (o SendOptions) check() error {
	for _, name := range o.To {
		if !keyName.MatchString(name) {
			return invalid(ErrInvalidRequest, "to", "%.70q is not an agent's name: 1 to 64 letters, digits, '.', '_' or '-', starting with a letter or digit.", name)
		}
	}
	switch {
	case moreThanOne(o.Conversation != "", o.About != "", o.ReplyTo != ""):
		return invalid(ErrInvalidRequest, "", "Set only one of Conversation, About and ReplyTo.")
	case o.Conversation != "":
		return checkIDOf(conversationType, o.Conversation, "conversation")
	case o.ReplyTo != "":
		return checkIDOf(messageType, o.ReplyTo, "reply_to")
	case o.About != "":
		_, err := entityTypeOf(o.About, ErrInvalidRequest)
		return under("about", err)
	case len(o.To) == 0:
		return invalid(ErrInvalidRequest, "to", "Name a recipient, a conversation, an entity or a message to reply to.")
	}
	return nil
}

// letter is a message on its way to being a write.
type letter struct {
	SendOptions
	body string
	// The sender's participant.
	senderID string
	// Set if the conversation may be created.
	conversationKey string
}

// addressLetter settles the conversation, and who is named.
func (c *Client) addressLetter(ctx context.Context, l *letter) error {
	if l.ReplyTo != "" {
		original, err := c.findMessage(ctx, l.ReplyTo)
		if err != nil {
			return err
		} else if original == nil {
			return notFound(l.ReplyTo)
		}
		l.Conversation = original.ConversationId
		if sender := original.Sender.GetName(); participantID(sender) != l.senderID {
			l.To = slices.Concat(l.To, []string{sender})
		}
	}
	if l.Conversation == "" {
		l.conversationKey = cmp.Or(l.About, c.mintKey(l.IdempotencyKey, 1))
		l.Conversation = EntityID(conversationType, l.conversationKey)
	}
	return nil
}

// composeLetter gives whatever is missing of the participants and the conversation, then the message.
func (c *Client) composeLetter(ctx context.Context, l *letter) (statements []Statement, err error) {
	var namedIDs []string
	for _, name := range l.To {
		namedIDs = append(namedIDs, participantID(name))
	}
	known, err := c.GetMany(ctx, append([]string{l.Conversation, participantID(c.name)}, namedIDs...), View{})
	if err != nil {
		return nil, err
	}
	thread := known[l.Conversation]
	if thread == nil && l.conversationKey == "" {
		return nil, notFound(l.Conversation)
	} else if thread != nil && thread.Deleted {
		return nil, failure(codes.FailedPrecondition, ErrEntityDeleted, "%s is deleted. Restore it first.", thread.EntityId)
	}
	for _, name := range sortedSet(append([]string{c.name}, l.To...)) {
		if known[participantID(name)] == nil {
			statements = append(statements, Facts{Type: participantType, Key: name, Fields: Fields{"name": name}})
		}
	}
	members := membersOf(thread)
	if joining := l.joining(thread, without(append([]string{l.senderID}, namedIDs...), members...)); len(joining.Fields) > 0 {
		statements = append(statements, joining)
	}
	fields := Fields{
		"body":         l.body,
		"conversation": Reference(l.Conversation),
		"to":           references(append(without(members, l.senderID), namedIDs...)),
	}
	if l.ReplyTo != "" {
		fields["reply_to"] = Reference(l.ReplyTo)
	}
	return append(statements, Facts{Type: messageType, Key: c.mintKey(l.IdempotencyKey, 0), Fields: fields}), nil
}

// joining holds what the conversation lacks, which may be nothing.
func (l *letter) joining(thread *Snapshot, newcomerIDs []string) Facts {
	fields := Fields{}
	if len(newcomerIDs) > 0 {
		fields["participants"] = references(newcomerIDs)
	}
	if l.Subject != "" && (thread == nil || thread.Values["subject"] != l.Subject) {
		fields["subject"] = l.Subject
	}
	if thread != nil {
		return Facts{EntityID: thread.EntityId, Fields: fields}
	}
	if l.About != "" {
		fields["about"] = Reference(l.About)
	}
	return Facts{Type: conversationType, Key: l.conversationKey, Fields: fields}
}

// sentBefore gives the ID of the message that used the idempotency key, if it is this one.
func (c *Client) sentBefore(ctx context.Context, l *letter, message Statement, refusal error) (string, error) {
	tried, err := c.Store(ctx, message, DryRun())
	if err != nil {
		return "", err
	}
	first, err := c.findMessage(ctx, tried.EntityId)
	if err != nil || first == nil {
		return "", cmp.Or(err, refusal)
	}
	isAddressedAlike := first.ConversationId == l.Conversation && first.ReplyTo == l.ReplyTo && len(without(l.To, first.To...)) == 0
	if !isAddressedAlike || !first.Edited && first.Body != l.body {
		return "", refusal
	}
	return first.MessageId, nil
}

// Thread names a conversation in one of two ways: by its ID, or by the entity that it is about.
type Thread struct {
	Conversation, About string
}

// MessageOptions says how to list messages. The zero value is the oldest first.
type MessageOptions struct {
	NewestFirst bool
	// PageSize is how many to fetch at a time. Default: 100.
	PageSize int32
}

// Messages yields a thread's messages. An error is the last thing that it yields.
func (c *Client) Messages(ctx context.Context, thread Thread, options MessageOptions) iter.Seq2[*pb.Message, error] {
	return yielding(func(yield func(*pb.Message, error) bool) error {
		conversationID, err := thread.conversationID()
		if err != nil {
			return err
		}
		for message, err := range c.listMessages(ctx, conversationID, options) {
			if thread.About != "" && errors.Is(err, ErrEntityNotFound) { // It has had no message yet.
				return c.requireGrantOn(ctx, conversationType)
			}
			if err != nil || !yield(message, nil) {
				return err
			}
		}
		return nil
	})
}

// Inbox is as [Client.Messages], for those that are addressed to this key's agent.
func (c *Client) Inbox(ctx context.Context, options MessageOptions) iter.Seq2[*pb.Message, error] {
	return c.listMessages(ctx, "", options)
}

func (c *Client) listMessages(ctx context.Context, conversationID string, options MessageOptions) iter.Seq2[*pb.Message, error] {
	pages := Pages(ctx, pb.NewConversationServiceClient(c).ListMessages, options.request(conversationID))
	return itemsOf(pages, (*pb.ListMessagesResponse).GetMessages)
}

// request is for the inbox if the ID is empty.
func (o MessageOptions) request(conversationID string) *pb.ListMessagesRequest {
	request := &pb.ListMessagesRequest{NewestFirst: o.NewestFirst, PageSize: o.PageSize}
	if conversationID != "" {
		request.Of = &pb.ListMessagesRequest_ConversationId{ConversationId: conversationID}
	}
	return request
}

func (t Thread) conversationID() (string, error) {
	if (t.Conversation == "") == (t.About == "") {
		return "", invalid(ErrInvalidRequest, "", "Name the thread in one way: by its Conversation, or by what it is About.")
	}
	if t.Conversation != "" {
		return t.Conversation, checkIDOf(conversationType, t.Conversation, "conversation")
	}
	_, err := entityTypeOf(t.About, ErrInvalidRequest)
	return EntityID(conversationType, t.About), under("about", err)
}

// glanceAtInbox gives the log's cursor, the newest message up to it, and this key's participant.
func (c *Client) glanceAtInbox(ctx context.Context) (*pb.ListMessagesResponse, error) {
	return c.glanceAt(ctx, "")
}

func (c *Client) glanceAt(ctx context.Context, conversationID string) (*pb.ListMessagesResponse, error) {
	return pb.NewConversationServiceClient(c).ListMessages(ctx, MessageOptions{NewestFirst: true, PageSize: 1}.request(conversationID))
}

// findMessage gives nil for one that is deleted, or that the key may not read.
func (c *Client) findMessage(ctx context.Context, messageID string) (*pb.Message, error) {
	request := &pb.ListMessagesRequest{Of: &pb.ListMessagesRequest_MessageId{MessageId: messageID}}
	response, err := pb.NewConversationServiceClient(c).ListMessages(ctx, request)
	if len(response.GetMessages()) == 0 {
		return nil, err
	}
	return response.Messages[0], nil
}

// requireGrantOn is needed because, without one, a thread or a watch would only look empty. So would
// a built-in schema.
func (c *Client) requireGrantOn(ctx context.Context, entityType string) error {
	_, err := pb.NewSchemaServiceClient(c).GetSchema(ctx, &pb.GetSchemaRequest{EntityType: entityType})
	if errors.Is(err, ErrSchemaNotFound) {
		return failure(codes.PermissionDenied, ErrNotGranted, "This key lacks read:%s. `key create --talk` grants what is needed.", entityType)
	}
	return err
}

func checkIDOf(entityType, entityID, field string) error {
	if found, _ := entityTypeOf(entityID, ErrInvalidRequest); found != entityType {
		return invalid(ErrInvalidRequest, field, "%.60q is not the ID of a %s.", entityID, entityType)
	}
	return nil
}

func notFound(entityID string) error {
	return failure(codes.NotFound, ErrEntityNotFound, "There is no %s, or this key may not read it.", entityID)
}

func participantID(name string) string { return EntityID(participantType, name) }

func membersOf(thread *Snapshot) (ids []string) {
	if thread == nil {
		return nil
	}
	for _, member := range thread.Fields["participants"].GetValue().GetList().GetValues() {
		if id := member.GetReference(); id != "" {
			ids = append(ids, id)
		}
	}
	return ids
}

// references are in order, since a retry from another client must send the same content.
func references(ids []string) (sorted []Reference) {
	for _, id := range sortedSet(ids) {
		sorted = append(sorted, Reference(id))
	}
	return sorted
}

func sortedSet(texts []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(texts)))
}

func without(texts []string, unwanted ...string) []string {
	return slices.DeleteFunc(slices.Clone(texts), func(text string) bool { return slices.Contains(unwanted, text) })
}
