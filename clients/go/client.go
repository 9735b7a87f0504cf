// Package neotoma is a client of Neotoma, a deterministic state layer for AI agents.
//
// A [Client] signs writes, reads and searches, sends messages and watches the log. It is also a gRPC
// connection, so every generated stub in [pb] works through it. Every error is an [*Error].
package neotoma

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"net"
	"os"
	"strconv"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/keepalive"

	pb "neotoma.invalid/neotoma/neotomav1"
)

// Config says where to connect, and as whom. The zero value is the owner of the local server.
type Config struct {
	// Address is HOST:PORT. Default: NEOTOMA_ADDRESS, or 127.0.0.1:7411.
	Address string
	// Space defaults to NEOTOMA_SPACE, or "default".
	Space string
	// Key is a key's name in the data folder, or its file's path. Default: "owner".
	Key string
	// PrivateKey takes the place of Key.
	PrivateKey ed25519.PrivateKey
	// DataDir holds keys, pins and briefings. Default: NEOTOMA_DATA_DIR, or the neotoma command's folder.
	DataDir string
	// InstanceID is the only instance to accept, in place of the one pinned for the address.
	InstanceID string
	// Timeout bounds a request with its retries, if its context has no deadline. Default: 30 s.
	Timeout time.Duration

	// At most one of the next three may be set. With none, NEOTOMA_TLS and NEOTOMA_TLS_CA decide,
	// or else TLS is on for any address but loopback.

	// CAFile is a PEM file of the certificates to trust.
	CAFile string
	// TLS is used as it is.
	TLS *tls.Config
	// Cleartext turns TLS off.
	Cleartext bool
}

// Client is one key's connection to one space. It is safe for concurrent use.
type Client struct {
	address    string
	space      string
	instanceID string
	dataDir    string
	timeout    time.Duration
	key        ed25519.PrivateKey
	tokens     *tokens
	conn       *grpc.ClientConn
	batches    *batcher
	// name is that of the key's agent.
	name string
	// open ends when the client is closed.
	open       context.Context
	markClosed context.CancelFunc
}

// Connect makes sure that the server is the expected instance, and that it knows the key.
// The context bounds only that: the client reconnects by itself until it is closed.
func Connect(ctx context.Context, config Config) (*Client, error) {
	c := &Client{
		address: cmp.Or(config.Address, os.Getenv("NEOTOMA_ADDRESS"), "127.0.0.1:7411"),
		space:   cmp.Or(config.Space, os.Getenv("NEOTOMA_SPACE"), "default"),
		dataDir: config.DataDir,
		timeout: cmp.Or(config.Timeout, 30*time.Second),
	}
	if c.timeout < 0 {
		return nil, invalid(ErrInvalidRequest, "Timeout", "It cannot be negative.")
	}
	var err error
	if c.conn, err = dial(c.address, config); err != nil {
		return nil, err
	}
	c.batches = &batcher{client: c}
	c.open, c.markClosed = context.WithCancel(context.Background())
	if err := c.introduce(ctx, config); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// InstanceID names the server's instance.
func (c *Client) InstanceID() string { return c.instanceID }

// Close ends every call and watch. It always returns nil.
func (c *Client) Close() error {
	c.markClosed()
	_ = c.conn.Close() // It fails only if it is closed already.
	return nil
}

func dial(address string, config Config) (*grpc.ClientConn, error) {
	host, port, _ := net.SplitHostPort(address)
	if _, err := strconv.ParseUint(port, 10, 16); err != nil || host == "" {
		return nil, invalid(ErrInvalidRequest, "Address", "%.60q is not of the form HOST:PORT.", address)
	}
	security, err := chooseSecurity(host, config)
	if err != nil {
		return nil, err
	}
	conn, err := grpc.NewClient(
		"passthrough:///"+address,
		grpc.WithTransportCredentials(security),
		// Notice a restarted server within the pauses of a retry, rather than minutes later.
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: 250 * time.Millisecond},
			MinConnectTimeout: 20 * time.Second,
		}),
		// Notice a connection that died silently under a watch. The server allows a ping every 5 s.
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, Timeout: 10 * time.Second}),
		// A bearer token is for the server alone.
		grpc.WithNoProxy(),
	)
	if err != nil {
		return nil, invalid(ErrInvalidRequest, "Address", "%v.", err)
	}
	return conn, nil
}

// introduce signs nothing until the server has said who it is.
func (c *Client) introduce(ctx context.Context, config Config) error {
	ctx, cancel := c.withDeadline(ctx, 0)
	defer cancel()
	err := c.retrying(ctx, firstContactPauses, func() (err error) {
		c.instanceID, err = c.askInstanceID(ctx)
		return err
	})
	if err != nil {
		return err
	}
	if config.InstanceID == "" {
		err = checkPin(config.DataDir, c.address, c.instanceID)
	} else if config.InstanceID != c.instanceID {
		err = instanceChanged(c.address, c.instanceID, config.InstanceID)
	}
	if err != nil {
		return err
	}
	// Loaded late: on a new machine, the missing server is the news, not its missing key.
	if c.key, err = chooseKey(config); err != nil {
		return err
	}
	c.tokens = &tokens{key: c.key, instanceID: c.instanceID, lifetime: tokenLifetime}
	// This also finds a lifetime that the key's tokens may have, before any stream needs one.
	known, err := pb.NewAccessServiceClient(c).WhoAmI(ctx, &pb.WhoAmIRequest{Space: c.space})
	c.name = known.GetAgent().GetName()
	return err
}

func (c *Client) askInstanceID(ctx context.Context) (string, error) {
	info, err := pb.NewInstanceServiceClient(c.conn).GetInfo(ctx, &pb.GetInfoRequest{Space: c.space})
	return info.GetInstanceId(), c.explain(ctx, err)
}

func instanceChanged(address, found, expected string) *Error {
	return failure(codes.FailedPrecondition, ErrInstanceChanged, "The server at %s is instance %s, not %s.", address, found, expected)
}
