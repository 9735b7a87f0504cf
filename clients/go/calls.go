package neotoma

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"regexp"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	pb "neotoma.invalid/neotoma/neotomav1"
)

var (
	retryPauses = []time.Duration{50 * time.Millisecond, 100 * time.Millisecond, 300 * time.Millisecond, 600 * time.Millisecond, 1200 * time.Millisecond}
	// A server that has never answered is probably not running, and the caller should hear that soon.
	firstContactPauses = []time.Duration{100 * time.Millisecond, 300 * time.Millisecond}

	readMethod = regexp.MustCompile(`/(BatchGet|Count|Diff|Explain|Get|List|LookUp|Prove|Recall|Search|Traverse|Who)\w*$`)
)

// Invoke is for generated stubs, as in pb.NewSchemaServiceClient(client). It adds the token, the
// space and a deadline, and retries reads and signed writes.
func (c *Client) Invoke(ctx context.Context, method string, request, reply any, options ...grpc.CallOption) error {
	ctx, cancel := c.withDeadline(ctx, 0)
	defer cancel()
	request = c.inSpace(request)
	var pauses []time.Duration
	if isRepeatable(method, request) {
		pauses = retryPauses
	}
	// Every attempt sends the same request, so a signed write that did get through is replayed.
	return c.authenticated(ctx, pauses, func() error {
		return c.explain(ctx, c.conn.Invoke(c.withToken(ctx), method, request, reply, options...))
	})
}

// NewStream is for generated stubs. It adds the token and the space, but no deadline or retries.
func (c *Client) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	opened, err := c.conn.NewStream(c.withToken(ctx), desc, method, options...)
	if err != nil {
		return nil, c.explain(ctx, err)
	}
	return &stream{opened, c, ctx}, nil
}

type stream struct {
	grpc.ClientStream
	client *Client
	// The caller's context. The stream's own ends with any failure.
	ctx context.Context
}

func (s *stream) SendMsg(request any) error {
	return s.explain(s.ClientStream.SendMsg(s.client.inSpace(request)))
}

func (s *stream) RecvMsg(reply any) error {
	return s.explain(s.ClientStream.RecvMsg(reply))
}

func (s *stream) explain(err error) error {
	if err == io.EOF {
		return err
	}
	return s.client.explain(s.ctx, err)
}

// isRepeatable is false for a change that might be made twice if its reply were lost.
func isRepeatable(method string, request any) bool {
	switch request := request.(type) {
	case *pb.WriteRequest:
		return request.GetSigned() != nil
	case *pb.BatchWriteRequest:
		return true
	}
	return readMethod.MatchString(method)
}

// inSpace gives a request that names no space the client's, leaving the caller's message alone.
func (c *Client) inSpace(request any) any {
	message, ok := request.(proto.Message)
	if !ok || !message.ProtoReflect().IsValid() {
		return request
	}
	field := message.ProtoReflect().Descriptor().Fields().ByName("space")
	if field == nil || field.Kind() != protoreflect.StringKind || message.ProtoReflect().Has(field) {
		return request
	}
	placed := proto.Clone(message)
	placed.ProtoReflect().Set(field, protoreflect.ValueOfString(c.space))
	return placed
}

func (c *Client) withToken(ctx context.Context) context.Context {
	return metadata.AppendToOutgoingContext(ctx, "authorization", c.tokens.authorization(time.Now()))
}

func (c *Client) withDeadline(ctx context.Context, extra time.Duration) (context.Context, context.CancelFunc) {
	if _, ok := ctx.Deadline(); ok {
		return ctx, func() {}
	}
	return context.WithDeadline(ctx, time.Now().Add(c.timeout).Add(extra))
}

func (c *Client) authenticated(ctx context.Context, pauses []time.Duration, attempt func() error) error {
	err := c.retrying(ctx, pauses, attempt)
	if errors.Is(err, ErrTokenWrongAudience) {
		if found, _ := c.askInstanceID(ctx); found != "" && found != c.instanceID {
			return instanceChanged(c.address, found, c.instanceID)
		}
	}
	if c.tokens.mend(err) {
		return c.retrying(ctx, pauses, attempt)
	}
	return err
}

func (c *Client) retrying(ctx context.Context, pauses []time.Duration, attempt func() error) error {
	for _, pause := range pauses {
		err := attempt()
		deadline, bounded := ctx.Deadline()
		// Near the deadline, the cause says more than a timeout would.
		if !isTransient(err) || bounded && time.Until(deadline) < 2*pause {
			return err
		}
		c.pause(ctx, pause)
	}
	return attempt()
}

// pause varies in length, since clients that failed together should not all come back together.
func (c *Client) pause(ctx context.Context, about time.Duration) {
	select {
	case <-time.After(about*4/5 + rand.N(about*2/5)):
	case <-ctx.Done():
	case <-c.open.Done():
	}
}
