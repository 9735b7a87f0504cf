package neotoma

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Reason says why a call failed. Test for one with errors.Is(err, neotoma.ErrEntityNotFound).
type Reason string

func (r Reason) Error() string { return string(r) }

// The client's own reasons.
const (
	// No server answered, or the connection broke.
	ErrUnreachable Reason = "UNREACHABLE"
	// The deadline passed. The error also matches [context.DeadlineExceeded].
	ErrTimedOut Reason = "TIMED_OUT"
	// The context was cancelled. The error also matches [context.Canceled].
	ErrCancelled Reason = "CANCELLED"
	// The client is closed.
	ErrClosed Reason = "CLOSED"
	// Another instance than the expected one answers at the address.
	ErrInstanceChanged Reason = "INSTANCE_CHANGED"
	// A key file is missing, unreadable, in the way, or not an Ed25519 key.
	ErrKeyFile Reason = "KEY_FILE"
	// The file of trusted certificates is missing or holds none.
	ErrCAFile Reason = "TLS_CA_FILE"
	// The server does not use TLS, or its certificate is not acceptable.
	ErrTLSFailed Reason = "TLS_FAILED"
	// A write or its receipt is forged, altered or damaged.
	ErrNotAuthentic Reason = "NOT_AUTHENTIC"
	// A cursor file is damaged, follows something else, or cannot be read or written.
	ErrCursorFile Reason = "CURSOR_FILE"
	// Another consumer holds the cursor file.
	ErrCursorFileInUse Reason = "CURSOR_FILE_IN_USE"
	// A source's reader or writer failed. The error also matches theirs.
	ErrInvalidFile Reason = "INVALID_FILE"
	// What was downloaded is not the content that the source's ID names.
	ErrHashMismatch Reason = "HASH_MISMATCH"
	// The server would ignore a part of the question.
	ErrServerTooOld Reason = "SERVER_TOO_OLD"
	// gRPC failed in some other way, which the Code names.
	ErrUnexplained Reason = "UNEXPLAINED"
)

// Error is a call that failed, on the server or before it was sent.
type Error struct {
	Code    codes.Code
	Reason  Reason
	Message string
	// Faults may be cut short. FaultCount is the full count.
	Faults     []Fault
	FaultCount int
	cause      error
}

// Fault is one thing wrong with a request.
type Fault struct {
	// Field is a path, such as "observations[1].fields.due".
	Field       string
	Description string
	Reason      Reason
}

func (f Fault) String() string {
	if f.Field == "" {
		return f.Description
	}
	return f.Field + ": " + f.Description
}

func (e *Error) Error() string {
	lines := []string{e.Message}
	for _, fault := range e.Faults {
		if !strings.Contains(e.Message, fault.String()) {
			lines = append(lines, fault.String())
		}
	}
	if unlisted := e.FaultCount - len(e.Faults); unlisted > 0 {
		lines = append(lines, fmt.Sprintf("and %d more", unlisted))
	}
	return strings.Join(lines, "\n  ")
}

// Is matches the error's [Reason].
func (e *Error) Is(target error) bool { return target == e.Reason }

// Unwrap gives the context's, the file's or gRPC's own error, if there is one.
func (e *Error) Unwrap() error { return e.cause }

// GRPCStatus lets [status.Code] read the error.
func (e *Error) GRPCStatus() *status.Status { return status.New(e.Code, e.Message) }

func (e *Error) because(cause error) *Error {
	e.cause = cause
	return e
}

func failure(code codes.Code, reason Reason, format string, arguments ...any) *Error {
	return &Error{Code: code, Reason: reason, Message: fmt.Sprintf(format, arguments...)}
}

// invalid refuses bad input in the shape in which the server would.
func invalid(reason Reason, field, format string, arguments ...any) *Error {
	fault := Fault{field, fmt.Sprintf(format, arguments...), reason}
	return &Error{Code: codes.InvalidArgument, Reason: reason, Message: fault.String(), Faults: []Fault{fault}, FaultCount: 1}
}

// under puts a path before that of a refusal by [invalid], so that only a failure pays for paths.
func under(path string, err error) error {
	refusal, ok := errors.AsType[*Error](err)
	if !ok || len(refusal.Faults) != 1 {
		return err
	}
	fault := refusal.Faults[0]
	if fault.Field != "" {
		path += "." + fault.Field
	}
	return invalid(fault.Reason, path, "%s", fault.Description)
}

func isTransient(err error) bool {
	failed, ok := errors.AsType[*Error](err)
	return ok && (failed.Code == codes.Unavailable || failed.Reason == ErrOverloaded)
}

// gRPC tells a failed handshake from an outage only in its own words. No retry mends these.
var tlsFaults = []struct{ sign, fault string }{
	{"certificate is valid for", "has a certificate for other host names"},
	{"certificate is not valid for", "has a certificate for other host names"},
	{"IP SANs", "has a certificate for other host names"},
	{"x509: ", "has a certificate that is expired or not trusted; name its file in NEOTOMA_TLS_CA"},
	{"does not look like a TLS handshake", "does not use TLS; NEOTOMA_TLS=false connects without it"},
}

// explain turns what gRPC returned for a call under ctx into an *Error, or nil.
func (c *Client) explain(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	said := status.Convert(err)
	if refusal := fromDetails(said); refusal != nil {
		return refusal
	}
	switch code := said.Code(); {
	case c.open.Err() != nil:
		return failure(codes.FailedPrecondition, ErrClosed, "The client is closed.")
	case code == codes.DeadlineExceeded || ctx.Err() == context.DeadlineExceeded:
		return c.timedOut()
	case ctx.Err() != nil:
		return failure(codes.Canceled, ErrCancelled, "The call was cancelled.").because(ctx.Err())
	case code == codes.Unavailable || code == codes.Canceled || isCutStream(said):
		return c.notConnected(said.Message()).because(err)
	case code == codes.Unimplemented:
		return failure(code, ErrUnexplained, "The server at %s lacks this call: it is older, or it is not Neotoma.", c.address).because(err)
	default:
		return failure(code, ErrUnexplained, "The call to %s failed: %s", c.address, said.Message()).because(err)
	}
}

// isCutStream recognises a proxy's reset, or a reply that ended half-way.
func isCutStream(said *status.Status) bool {
	text := said.Message()
	return said.Code() == codes.Internal && (strings.Contains(text, "RST_STREAM") || strings.Contains(text, "unexpected EOF"))
}

func (c *Client) timedOut() *Error {
	return failure(codes.DeadlineExceeded, ErrTimedOut, "The server at %s did not answer in time.", c.address).because(context.DeadlineExceeded)
}

func (c *Client) notConnected(detail string) *Error {
	for _, known := range tlsFaults {
		if strings.Contains(detail, known.sign) {
			return failure(codes.FailedPrecondition, ErrTLSFailed, "The server at %s %s.", c.address, known.fault)
		}
	}
	message := "The connection to %s broke."
	if strings.Contains(detail, "while dialing") {
		message = "No server answers at %s; start one with `neotoma-server serve`."
	} else if strings.Contains(detail, "connection error") {
		// A server with TLS hangs up on a client without it.
		message = "The server at %s hung up. If it uses TLS, set NEOTOMA_TLS_CA."
	}
	return failure(codes.Unavailable, ErrUnreachable, message, c.address)
}

func fromDetails(said *status.Status) *Error {
	refusal := &Error{Code: said.Code(), Message: said.Message()}
	for _, detail := range said.Details() {
		switch detail := detail.(type) {
		case *errdetails.ErrorInfo:
			refusal.Reason = Reason(detail.Reason)
			refusal.FaultCount, _ = strconv.Atoi(detail.Metadata["fault_count"])
		case *errdetails.BadRequest:
			for _, found := range detail.FieldViolations {
				refusal.Faults = append(refusal.Faults, Fault{found.Field, found.Description, Reason(found.Reason)})
			}
		}
	}
	if refusal.Reason == "" {
		return nil
	}
	refusal.FaultCount = max(refusal.FaultCount, len(refusal.Faults))
	return refusal
}
