package neotoma

// What is refused or converted before anything is sent.

import (
	"crypto/ed25519"
	"crypto/tls"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io/fs"
	"math"
	"math/big"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	pb "neotoma.invalid/neotoma/neotomav1"
)

func TestGoValuesConvertExactly(t *testing.T) {
	type status string
	moment := time.Date(2026, 5, 1, 9, 30, 0, 123456789, time.UTC)
	for _, each := range [][2]any{
		{status("open"), "open"},
		{uint64(math.MaxInt64), int64(math.MaxInt64)},
		{int8(-3), int64(-3)},
		{float32(0.5), 0.5},
		{&moment, moment},
		{(*string)(nil), nil},
		{[]string(nil), []any{}},
		{[2]Decimal{"1.0", "2"}, []any{Decimal("1.0"), Decimal("2")}},
		{map[status]*int{"a": new(1)}, map[string]any{"a": int64(1)}},
		{json.Number("9007199254740993"), int64(9007199254740993)},
		{json.Number("9223372036854775808"), Decimal("9223372036854775808")},
		{json.Number("19.90"), Decimal("19.90")},
		{json.Number("-1.50e-3"), Decimal("-0.00150")},
		{json.Number("1.5E+3"), Decimal("1500")},
	} {
		equal(t, must(FromValue(must(ToValue(each[0])))), each[1])
	}
	refused(t, errorOf(FromValue(&pb.Value{})), ErrUnknownFormat, "Upgrade")
}

func TestABadWriteIsRefusedBeforeItIsSigned(t *testing.T) {
	var keyless Client // Signing or sending would panic.
	holding := func(value any) Facts { return Facts{Type: "note", Key: "a", Fields: Fields{"x": value}} }
	loop, pointer := Fields{}, new(any)
	loop["again"], *pointer = loop, pointer
	wide := Fields{}
	for index := range maxObservationFields + 1 {
		wide[strconv.Itoa(index)] = 1
	}
	for _, each := range []struct {
		statement Statement
		reason    Reason
		says      string
	}{
		{holding(struct{}{}), ErrInvalidValue, "observations[1].fields.x: A value of type struct {}"},
		{holding(big.NewInt(1)), ErrInvalidValue, "big.Int"},
		{holding(func() {}), ErrInvalidValue, "func()"},
		{holding(1i), ErrInvalidValue, "complex128"},
		{holding(map[int]string{}), ErrInvalidValue, "map[int]string"},
		{holding([]byte("a")), ErrInvalidValue, "Convert them to text"},
		{holding(time.Second), ErrInvalidValue, "no unit"},
		{holding("\xff"), ErrInvalidValue, "UTF-8"},
		{holding(Decimal("1e3")), ErrInvalidValue, "not a decimal"},
		{holding(json.Number("1e999999999")), ErrInvalidValue, "not a decimal"},
		{holding(pointer), ErrInvalidValue, "cannot be stored"},
		{holding(loop), ErrLimitExceeded, "24 deep"},
		{holding(strings.Repeat("a", maxValueBytes)), ErrLimitExceeded, "1 MiB"},
		{Facts{Fields: wide}, ErrLimitExceeded, "1000 fields"},
		{Facts{Fields: Fields{"a\x00": 1}}, ErrInvalidValue, "NUL"},
		{Facts{Key: "\xff"}, ErrInvalidValue, "UTF-8"},
		{Facts{Key: "a", New: true}, ErrInvalidRequest, "one way only"},
		{Facts{EntityID: "ada"}, ErrInvalidRequest, `entity_id: "ada" is not an entity's ID`},
		{Facts{Remove: Fields{"tags": "vip"}}, ErrInvalidRequest, "removals.tags: Expected a slice"},
		{Facts{ObservedAt: time.Unix(1777627800000, 0)}, ErrInvalidValue, "observed_at"},
		{Link{From: "ada", Kind: "knows", To: EntityOf(0)}, ErrInvalidRequest, `entity_id: "ada" is not`},
		{Unlink{From: EntityOf(0), Kind: "knows"}, ErrInvalidRequest, "to_entity_id"},
		{Link{From: EntityOf(1), Kind: "knows", To: EntityOf(0)}, ErrInvalidRequest, "does not come earlier"},
		{Link{From: EntityOf(0), To: EntityOf(0), Properties: Fields{"x": 1i}}, ErrInvalidValue, "properties.x"},
		{Merge{From: EntityOf(0), Into: "ada"}, ErrInvalidRequest, "into_entity_id"},
		{Delete{EntityID: EntityOf(0), Reason: "\xff"}, ErrInvalidValue, "reason: The text is not"},
		{Raw(nil), ErrInvalidRequest, "no statement"},
		{nil, ErrInvalidRequest, "is nil"},
	} {
		refused(t, errorOf(keyless.Write(t.Context(), []Statement{holding(1), each.statement})), each.reason, each.says)
	}
	many := slices.Repeat([]Statement{holding(1)}, maxWriteObservations+1)
	refused(t, errorOf(keyless.Write(t.Context(), many)), ErrLimitExceeded, "1001 observations")
	large := slices.Repeat([]Statement{holding(strings.Repeat("a", 1<<20))}, 4)
	refused(t, errorOf(keyless.Write(t.Context(), large)), ErrLimitExceeded, "Split it")

	id := EntityID("note", "a")
	refused(t, errorOf(keyless.Update(t.Context(), holding(1))), ErrInvalidRequest, "Set EntityID")
	refused(t, errorOf(keyless.Update(t.Context(), Facts{EntityID: id, ObservedAt: time.Now()})), ErrInvalidRequest, "use Store")
	refused(t, errorOf(keyless.Correct(t.Context(), Facts{EntityID: id}, IdempotencyKey("k"))), ErrInvalidRequest, "no replay")
}

func TestABadMessageIsRefusedBeforeAnythingIsSent(t *testing.T) {
	var keyless Client
	task := EntityID("task", "a")
	for says, options := range map[string]SendOptions{
		"Name a recipient":             {},
		"not an agent's name":          {To: []string{"Ada Lovelace"}},
		"only one of":                  {About: task, ReplyTo: EntityID("message", "a")},
		"not the ID of a conversation": {Conversation: task},
		"not the ID of a message":      {ReplyTo: task},
		"about: ":                      {About: "a"},
	} {
		refused(t, errorOf(keyless.Send(t.Context(), "Hello", options)), ErrInvalidRequest, says)
	}
	refused(t, errorOf(keyless.Send(t.Context(), "\x00", SendOptions{About: task})), ErrInvalidValue, "body: ")
	refused(t, lastError(keyless.Messages(t.Context(), Thread{}, MessageOptions{})), ErrInvalidRequest, "in one way")
}

func TestABadConfigIsRefusedBeforeConnecting(t *testing.T) {
	const address = "127.0.0.1:0" // Nothing can listen there.
	refused(t, errorOf(Connect(t.Context(), Config{Address: "http://127.0.0.1:0"})), ErrInvalidRequest, "HOST:PORT")
	refused(t, errorOf(Connect(t.Context(), Config{Address: "localhost"})), ErrInvalidRequest, "HOST:PORT")
	refused(t, errorOf(Connect(t.Context(), Config{Address: address, Timeout: -1})), ErrInvalidRequest, "negative")
	refused(t, errorOf(Connect(t.Context(), Config{Address: address, Cleartext: true, TLS: &tls.Config{}})), ErrInvalidRequest, "only one")
	refused(t, errorOf(Connect(t.Context(), Config{Address: address, CAFile: savedAs(t, []byte("hello"))})), ErrCAFile, "no PEM certificate")
	refused(t, errorOf(Connect(t.Context(), Config{Address: address, CAFile: t.TempDir()})), ErrCAFile, "Cannot read")
	t.Setenv("NEOTOMA_TLS", "maybe")
	refused(t, errorOf(Connect(t.Context(), Config{Address: address})), ErrInvalidRequest, "neither true nor false")
}

func TestTLSIsOnForAnyAddressButLoopback(t *testing.T) {
	protocol := func(host string, config Config) string {
		return must(chooseSecurity(host, config)).Info().SecurityProtocol
	}
	t.Setenv("NEOTOMA_TLS_CA", "")
	t.Setenv("NEOTOMA_TLS", "")
	for host, want := range map[string]string{"127.0.0.1": "insecure", "::1": "insecure", "LocalHost": "insecure", "192.0.2.1": "tls", "localhost.example": "tls"} {
		equal(t, protocol(host, Config{}), want)
	}
	equal(t, protocol("192.0.2.1", Config{Cleartext: true}), "insecure")
	t.Setenv("NEOTOMA_TLS", "off")
	equal(t, protocol("192.0.2.1", Config{}), "insecure")
	equal(t, protocol("127.0.0.1", Config{TLS: &tls.Config{}}), "tls")
}

func TestKeyFiles(t *testing.T) {
	_, key, _ := ed25519.GenerateKey(nil)
	path := filepath.Join(t.TempDir(), "keys", "scout.pem")
	equal(t, errors.Is(errorOf(LoadKey(path)), fs.ErrNotExist), true)
	refused(t, SaveKey(path, key.Seed()), ErrInvalidRequest, "NewKeyFromSeed")
	equal(t, SaveKey(path, key), nil)
	refused(t, SaveKey(path, ed25519.NewKeyFromSeed(make([]byte, 32))), ErrKeyFile, "exists")
	equal(t, must(os.Stat(path)).Mode(), fs.FileMode(0o600))
	equal(t, len(must(os.ReadDir(filepath.Dir(path)))), 1)
	equal(t, must(chooseKey(Config{Key: "scout", DataDir: filepath.Dir(filepath.Dir(path))})), key)

	text := string(must(os.ReadFile(path)))
	units := utf16.Encode([]rune("\ufeff" + strings.ReplaceAll(text, "\n", "\r\n")))
	for _, saved := range [][]byte{
		must(binary.Append(nil, binary.LittleEndian, units)),
		must(binary.Append(nil, binary.BigEndian, units)),
		[]byte(strings.ReplaceAll(text, "\n", "\r")),
		[]byte(strings.ReplaceAll("\n"+text, "\n", " \n  ")),
	} {
		equal(t, must(chooseKey(Config{Key: savedAs(t, saved)})), key)
	}
	refused(t, errorOf(LoadKey(savedAs(t, make([]byte, maxPEMBytes+1)))), ErrKeyFile, "too large")
}

func TestTheClockNeverRepeatsOrStepsBack(t *testing.T) {
	now := time.Now()
	first, stalled, steppedBack := tick(now), tick(now), tick(now.Add(-time.Hour))
	equal(t, first.Before(stalled) && stalled.Before(steppedBack), true)
}

func TestATokenIsReusedThenRenewed(t *testing.T) {
	fresh, now := &tokens{key: ed25519.NewKeyFromSeed(make([]byte, 32)), lifetime: tokenLifetime}, time.Now()
	first := fresh.authorization(now)
	equal(t, fresh.authorization(now.Add(time.Minute)), first)
	equal(t, fresh.authorization(now.Add(tokenLifetime/2)) == first, false)
	equal(t, fresh.authorization(now), first) // The clock was set back.
}
