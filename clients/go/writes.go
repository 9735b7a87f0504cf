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
	// A schema patch replies once it has been applied to every entity of its type.
	schemaExtraTime = time.Hour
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
func (c *Client) Store(ctx context.Context, statement Statement, options ...WriteOption) (*Result, error) {
	response, err := c.Write(ctx, []Statement{statement}, options...)
	if err != nil {
		return nil, err
	}
	return &Result{response.Results[0], response.Replayed, response.Receipt}, nil
}

// Write signs and stores observations, all of them or none. It signs once, so a retry sends the
// same bytes and is never stored twice.
func (c *Client) Write(ctx context.Context, statements []Statement, options ...WriteOption) (*pb.WriteResponse, error) {
	settings := settingsOf(options)
	if err := checkText(settings.idempotencyKey); err != nil {
		return nil, under("idempotency_key", err)
	}
	encoded, err := c.encode(statements, settings.idempotencyKey)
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
func (c *Client) encode(statements []Statement, idempotencyKey string) (*encodedWrite, error) {
	if len(statements) > maxWriteObservations {
		return nil, tooLarge(len(statements), "observations", maxWriteObservations)
	}
	encoded, totalBytes := &encodedWrite{}, 0
	for index, statement := range statements {
		observation, body, err := salted(statement, func() string { return c.mintKey(idempotencyKey, index) })
		if err != nil {
			return nil, under(fmt.Sprintf("observations[%d]", index), err)
		}
		if totalBytes += len(body); totalBytes > maxWriteBytes {
			return nil, tooLarge(totalBytes, "bytes or more", maxWriteBytes)
		}
		if observation.GetSchema() != nil {
			encoded.extraTime = schemaExtraTime
		}
		encoded.format = max(encoded.format, formatOf(observation))
		encoded.bodies = append(encoded.bodies, body)
	}
	return encoded, nil
}

func salted(statement Statement, mintKey func() string) (*pb.Observation, []byte, error) {
	if statement == nil {
		return nil, nil, invalid(ErrInvalidRequest, "", "The statement is nil.")
	}
	observation, err := statement.observation(mintKey)
	if err != nil {
		return nil, nil, err
	}
	observation.Salt = make([]byte, saltBytes)
	rand.Read(observation.Salt)
	body, err := proto.Marshal(observation)
	if err != nil {
		return nil, nil, badValue("%v.", err)
	}
	return observation, body, nil
}

// mintKey gives the same key in any client under an idempotency key, so that a retry is a replay.
func (c *Client) mintKey(idempotencyKey string, index int) string {
	return shortHash(newKeyTag, fmt.Appendf(publicKeyOf(c.key), "%d\n%s", index, cmp.Or(idempotencyKey, rand.Text())))
}

func tooLarge(amount int, unit string, limit int) error {
	return invalid(ErrLimitExceeded, "observations", "The write holds %d %s; the limit is %d. Split it.", amount, unit, limit)
}
