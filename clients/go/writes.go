package neotoma

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "neotoma.invalid/neotoma/neotomav1"
)

const (
	saltBytes = 16
	// A schema patch, a revert or an unrevert replies once it has reached every entity that it changes.
	slowExtraTime = time.Hour
)

// WriteOption is [IdempotencyKey] or [DryRun].
type WriteOption func(*writeSettings)

type writeSettings struct {
	idempotencyKey string
	dryRun         bool
}

// IdempotencyKey makes the same key with the same content give the first reply again, from any process.
func IdempotencyKey(key string) WriteOption {
	return func(settings *writeSettings) { settings.idempotencyKey = key }
}

// DryRun asks what the write would do, and leaves no trace.
func DryRun() WriteOption {
	return func(settings *writeSettings) { settings.dryRun = true }
}

// Result is what a write of one observation did.
type Result struct {
	*pb.ObservationResult
	// Replayed means that the write had been stored before, and this is the reply that it got then.
	Replayed bool
	Receipt  *pb.SignedReceipt
}

// Store signs and writes one observation.
//
// Of links, retractions, deletions and merges, the latest decides. If such a statement has no
// ObservedAt and a later one outranks it, Store writes it again just after that one, unless it has
// an [IdempotencyKey] or the key may not read the other. Otherwise, OutrankedBy names the later one.
func (c *Client) Store(ctx context.Context, statement Statement, options ...WriteOption) (*Result, error) {
	settings := settingsOf(options)
	draft, err := c.draft(ctx, []Statement{statement}, settings.idempotencyKey)
	if err != nil {
		return nil, err
	}
	response, err := c.sendWithReasons(ctx, draft, settings)
	_, decides := statement.(decision)
	meansFromNow := decides && draft.observations[0].ObservedAt == nil && settings.idempotencyKey == ""
	if err == nil && meansFromNow && response.Results[0].OutrankedBy != "" {
		response, err = c.overrule(ctx, draft.observations[0], response, settings)
	}
	if err != nil {
		return nil, err
	}
	return &Result{response.Results[0], response.Replayed, response.Receipt}, nil
}

// Write signs and stores observations, all of them or none. It signs once, so a retry sends the
// same bytes and is never stored twice.
func (c *Client) Write(ctx context.Context, statements []Statement, options ...WriteOption) (*pb.WriteResponse, error) {
	settings := settingsOf(options)
	draft, err := c.draft(ctx, statements, settings.idempotencyKey)
	if err != nil {
		return nil, err
	}
	return c.sendWithReasons(ctx, draft, settings)
}

// draft is a write that is checked, but not yet signed.
type draft struct {
	observations []*pb.Observation
	// Each reason that is to be a source, with the observations that will cite it.
	reasons map[string][]*pb.Observation
}

func (c *Client) draft(ctx context.Context, statements []Statement, idempotencyKey string) (*draft, error) {
	if err := checkText(idempotencyKey); err != nil {
		return nil, under("idempotency_key", err)
	}
	if len(statements) > maxWriteObservations {
		return nil, tooLarge(len(statements), "observations", maxWriteObservations)
	}
	drafted := &draft{reasons: map[string][]*pb.Observation{}}
	for index, statement := range statements {
		if err := c.add(ctx, drafted, statement, func() string { return c.mintKey(idempotencyKey, index) }); err != nil {
			return nil, under(fmt.Sprintf("observations[%d]", index), err)
		}
	}
	return drafted, nil
}

func (c *Client) add(ctx context.Context, draft *draft, statement Statement, mintKey func() string) error {
	if statement == nil {
		return invalid(ErrInvalidRequest, "", "The statement is nil.")
	}
	observation, err := statement.observation(mintKey)
	if err != nil {
		return err
	}
	if decision, ok := statement.(decision); ok {
		reason := decision.citedReason()
		if err := checkText(reason); err != nil {
			return under("reason", err)
		} else if reason != "" {
			draft.reasons[reason] = append(draft.reasons[reason], observation)
		}
		err = c.place(ctx, observation, draft.observations)
	}
	draft.observations = append(draft.observations, observation)
	return err
}

func (c *Client) send(ctx context.Context, observations []*pb.Observation, settings writeSettings) (*pb.WriteResponse, error) {
	encoded, err := encode(observations)
	if err != nil {
		return nil, err
	}
	signed, err := signWrite(c.key, &pb.WriteHeader{
		FormatVersion:  encoded.format,
		InstanceId:     c.instanceID,
		Space:          c.space,
		IdempotencyKey: settings.idempotencyKey,
		WrittenAt:      timestamppb.New(tick(time.Now())),
	}, encoded.bodies)
	if err != nil {
		return nil, err
	}

	ctx, cancel := c.withDeadline(ctx, encoded.extraTime)
	defer cancel()
	request := &pb.WriteRequest{Space: c.space, DryRun: settings.dryRun, Write: &pb.WriteRequest_Signed{Signed: signed}}
	var response *pb.WriteResponse
	if settings.dryRun || encoded.extraTime > 0 {
		response, err = pb.NewWriteServiceClient(c).Write(ctx, request)
	} else {
		err = c.authenticated(ctx, retryPauses, func() (err error) {
			response, err = c.batches.write(ctx, request)
			return err
		})
	}
	if failed, ok := errors.AsType[*Error](err); ok && !settings.dryRun {
		switch failed.Reason {
		case ErrUnreachable, ErrTimedOut, ErrCancelled, ErrClosed:
			failed.Message += " The write may or may not have been stored."
		}
	}
	return response, err
}

func settingsOf(options []WriteOption) (settings writeSettings) {
	for _, set := range options {
		set(&settings)
	}
	return settings
}

type encodedWrite struct {
	bodies [][]byte
	format uint32
	// How much longer than usual the write may take.
	extraTime time.Duration
}

// encode salts each observation.
func encode(observations []*pb.Observation) (*encodedWrite, error) {
	encoded, totalBytes := &encodedWrite{}, 0
	for index, observation := range observations {
		observation.Salt = make([]byte, saltBytes)
		rand.Read(observation.Salt)
		body, err := proto.Marshal(observation)
		if err != nil {
			return nil, under(fmt.Sprintf("observations[%d]", index), badValue("%v.", err))
		}
		if totalBytes += len(body); totalBytes > maxWriteBytes {
			return nil, tooLarge(totalBytes, "bytes or more", maxWriteBytes)
		}
		if observation.GetSchema() != nil || observation.GetRevert() != nil || observation.GetUnrevert() != nil {
			encoded.extraTime = slowExtraTime
		}
		encoded.format = max(encoded.format, formatOf(observation))
		encoded.bodies = append(encoded.bodies, body)
	}
	return encoded, nil
}

// mintKey gives the same key in any client under an idempotency key, so that a retry is a replay.
func (c *Client) mintKey(idempotencyKey string, index int) string {
	return shortHash(newKeyTag, fmt.Appendf(publicKeyOf(c.key), "%d\n%s", index, cmp.Or(idempotencyKey, rand.Text())))
}

func tooLarge(amount int, unit string, limit int) error {
	return invalid(ErrLimitExceeded, "observations", "The write holds %d %s; the limit is %d. Split it.", amount, unit, limit)
}
