package neotoma

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"iter"
	"net"
	"os"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	pb "neotoma.invalid/neotoma/neotomav1"
)

// testServer is the owner of the server that tests/clients/test_go.py starts. Its variables are not
// the usual ones, so that `go test` never writes to somebody's real instance.
func testServer(t *testing.T) Config {
	config := Config{Address: os.Getenv("TEST_SERVER_ADDRESS"), DataDir: os.Getenv("TEST_SERVER_DATA_DIR"), Space: "default"}
	if config.Address == "" || config.DataDir == "" {
		t.Skip("It needs a server: python3 scripts/test.py tests/clients/test_go.py")
	}
	return config
}

func connect(t *testing.T, config Config) *Client {
	client := must(Connect(t.Context(), config))
	t.Cleanup(func() { client.Close() })
	return client
}

// owner comes with a type that no other test uses.
func owner(t *testing.T) (*Client, string) {
	return connect(t, testServer(t)), newName()
}

// inOwnSpace is the owner, in a space that no other test uses.
func inOwnSpace(t *testing.T) *Client {
	config := testServer(t)
	config.Space = newName()
	must(pb.NewAccessServiceClient(connect(t, testServer(t))).CreateSpace(t.Context(), &pb.CreateSpaceRequest{Name: config.Space}))
	return connect(t, config)
}

func newName() string { return "go" + strings.ToLower(rand.Text()) }

// newAgent registers a key that may read and write everything.
func newAgent(t *testing.T, maxTokenLifetimeSeconds int32) Config {
	config := testServer(t)
	public, private, _ := ed25519.GenerateKey(nil)
	must(pb.NewAccessServiceClient(connect(t, config)).RegisterKey(t.Context(), &pb.RegisterKeyRequest{
		Name:                    newName(),
		PublicKey:               public,
		Grants:                  []*pb.Grant{{Action: pb.Action_ACTION_READ, EntityType: "*"}, {Action: pb.Action_ACTION_WRITE, EntityType: "*"}},
		MaxTokenLifetimeSeconds: maxTokenLifetimeSeconds,
	}))
	config.PrivateKey = private
	return config
}

func must[T any](result T, err error) T {
	if err != nil {
		panic(err)
	}
	return result
}

func errorOf[T any](_ T, err error) error { return err }

func all[T any](items iter.Seq2[T, error]) (collected []T) {
	for item, err := range items {
		collected = append(collected, must(item, err))
	}
	return collected
}

func lastError[T any](items iter.Seq2[T, error]) (last error) {
	for _, last = range items {
	}
	return last
}

func equal(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %.500s, want %.500s", fmt.Sprintf("%#v", got), fmt.Sprintf("%#v", want))
	}
}

func refused(t *testing.T, err error, reason Reason, says string) *Error {
	t.Helper()
	failed, ok := errors.AsType[*Error](err)
	if !ok || !errors.Is(err, reason) || !strings.Contains(err.Error(), says) {
		t.Fatalf("got %#v, want %s saying %q", err, reason, says)
	}
	return failed
}

// proxy stands on loopback in front of the test server. It changes "damage me" in any reply.
type proxy struct {
	// Config connects through it.
	Config
	// losesNextReply drops the connection in place of the server's next receipt.
	losesNextReply atomic.Bool
	// silent swallows all that the server sends.
	silent atomic.Bool

	mutex   sync.Mutex
	clients []net.Conn
}

func newProxy(t *testing.T) *proxy {
	p := &proxy{Config: testServer(t)}
	behind, door := p.Address, must(net.Listen("tcp", "127.0.0.1:0"))
	p.Address = door.Addr().String()
	p.InstanceID = connect(t, testServer(t)).InstanceID()
	t.Cleanup(func() { door.Close(); p.cut() })
	go func() {
		for client, err := door.Accept(); err == nil; client, err = door.Accept() {
			p.mutex.Lock()
			p.clients = append(p.clients, client)
			p.mutex.Unlock()
			go p.relay(client, must(net.Dial("tcp", behind)))
		}
	}()
	return p
}

func (p *proxy) relay(client, server net.Conn) {
	defer client.Close()
	go func() { io.Copy(server, client); server.Close() }()
	buffer := make([]byte, 1<<16)
	for size, err := server.Read(buffer); err == nil; size, err = server.Read(buffer) {
		// A receipt names its writer.
		if strings.Contains(string(buffer[:size]), "owner") && p.losesNextReply.Swap(false) {
			return
		}
		if !p.silent.Load() {
			client.Write(bytes.ReplaceAll(buffer[:size], []byte("damage me"), []byte("damaged!!")))
		}
	}
}

func (p *proxy) cut() {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	for _, client := range p.clients {
		client.Close()
	}
}
