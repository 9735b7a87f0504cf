package neotoma

// The golden vectors. If one fails, mend the code.

import (
	"cmp"
	"crypto/ed25519"
	"encoding/hex"
	"encoding/json"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "neotoma.invalid/neotoma/neotomav1"
)

type vector map[string]json.RawMessage

func decoded[T any](encoded json.RawMessage) (result T) {
	must(0, json.Unmarshal(encoded, &result))
	return result
}

func (v vector) text(name string) string  { return decoded[string](v[name]) }
func (v vector) bytes(name string) []byte { return must(hex.DecodeString(v.text(name))) }

func (v vector) write() *pb.SignedWrite {
	write := &pb.SignedWrite{Header: v.bytes("header"), Signature: v.bytes("signature")}
	for _, body := range decoded[[]string](v["observations"]) {
		write.Observations = append(write.Observations, must(hex.DecodeString(body)))
	}
	return write
}

func (v vector) acceptedWrite() *pb.AcceptedWrite {
	receipt := &pb.SignedReceipt{Receipt: v.bytes("receipt"), Signature: v.bytes("signature")}
	return &pb.AcceptedWrite{Write: decoded[vector](v["write"]).write(), Receipt: receipt}
}

func vectorFile(t *testing.T, name string) vector {
	saved, err := os.ReadFile("../../tests/vectors/" + name + ".json")
	if err != nil {
		t.Skip("The vectors are only in a checkout.")
	}
	return decoded[vector](saved)
}

func eachVector(t *testing.T, file, section string, test func(*testing.T, vector)) {
	cases := decoded[[]vector](vectorFile(t, file)[section])
	equal(t, len(cases) > 0, true)
	for _, each := range cases {
		t.Run(section+"/"+string(each["name"]), func(t *testing.T) { test(t, each) })
	}
}

func keyNamed(t *testing.T, name string) ed25519.PrivateKey {
	for _, each := range decoded[[]vector](vectorFile(t, "keys")["keys"]) {
		if each.text("name") == name {
			return ed25519.NewKeyFromSeed(each.bytes("seed"))
		}
	}
	panic(name)
}

func savedAs(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), "key.pem")
	must(0, os.WriteFile(path, content, 0o600))
	return path
}

// exactly tells 0.0 from -0.0, unlike proto.Equal.
func exactly(message proto.Message) []byte {
	return must(proto.MarshalOptions{Deterministic: true}.Marshal(message))
}

// built gives Go's own value, or an error if Go has none such.
func built(native json.RawMessage) (result any, err error) {
	for kind, content := range decoded[vector](native) {
		switch kind {
		case "null", "boolean", "text":
			return decoded[any](content), nil
		case "integer":
			if unsigned, err := strconv.ParseUint(decoded[string](content), 10, 64); err == nil && unsigned >= 1<<63 {
				return unsigned, nil
			}
			return strconv.ParseInt(decoded[string](content), 10, 64)
		case "double":
			return strconv.ParseFloat(decoded[string](content), 64)
		case "decimal":
			return decoded[Decimal](content), nil
		case "date":
			return decoded[Date](content), nil
		case "reference":
			return decoded[Reference](content), nil
		case "timestamp":
			return decoded[time.Time](content), nil
		case "list":
			elements := []any{}
			for _, element := range decoded[[]json.RawMessage](content) {
				elements = append(elements, must(built(element)))
			}
			return elements, nil
		case "map":
			entries := map[string]any{}
			for key, entry := range decoded[vector](content) {
				entries[key] = must(built(entry))
			}
			return entries, nil
		}
	}
	panic(string(native))
}

func TestKeyVectors(t *testing.T) {
	eachVector(t, "keys", "keys", func(t *testing.T, v vector) {
		key, path := ed25519.NewKeyFromSeed(v.bytes("seed")), filepath.Join(t.TempDir(), "key.pem")
		equal(t, SaveKey(path, key), nil)
		equal(t, string(must(os.ReadFile(path))), v.text("file"))
		equal(t, publicKeyOf(must(LoadKey(path))), v.bytes("public_key"))
		equal(t, shortHash(instanceTag, publicKeyOf(key)), v.text("instance_id"))
	})
	eachVector(t, "keys", "signatures", func(t *testing.T, v vector) {
		equal(t, ed25519.Sign(keyNamed(t, v.text("key")), v.bytes("message")), v.bytes("signature"))
	})
	eachVector(t, "keys", "files", func(t *testing.T, v vector) {
		equal(t, publicKeyOf(must(LoadKey(savedAs(t, []byte(v.text("file")))))), v.bytes("public_key"))
	})
	eachVector(t, "keys", "refused_files", func(t *testing.T, v vector) {
		refused(t, errorOf(LoadKey(savedAs(t, []byte(v.text("file"))))), ErrKeyFile, "key.pem is not")
	})
}

func TestTokenVectors(t *testing.T) {
	file := vectorFile(t, "tokens")
	eachVector(t, "tokens", "made", func(t *testing.T, v vector) {
		expires := time.Unix(decoded[int64](file["now"])+decoded[int64](v["lifetime_seconds"]), 0)
		equal(t, BearerToken(keyNamed(t, v.text("key")), file.text("instance_id"), expires), v.text("token"))
	})
}

func TestIdentityVectors(t *testing.T) {
	eachVector(t, "identity", "by_key", func(t *testing.T, v vector) {
		equal(t, EntityID(v.text("type"), v.text("key")), v.text("id"))
	})
}

func TestWriteVectors(t *testing.T) {
	eachVector(t, "writes", "accepted", func(t *testing.T, v vector) {
		signingInput := tagged(writeTag, v.bytes("header"))
		equal(t, signingInput, v.bytes("signing_input"))
		equal(t, hash(signingInput), v.bytes("write_id"))
		equal(t, ed25519.Sign(keyNamed(t, "writer"), signingInput), v.bytes("signature"))
		if !decoded[bool](v["usual_encoding"]) {
			return
		}
		// Go writes the fields of a oneof last, so the bytes are its own but the meaning is the same.
		for index, described := range decoded[[]json.RawMessage](v["decoded"]) {
			want, got := &pb.Observation{}, &pb.Observation{}
			equal(t, cmp.Or(protojson.Unmarshal(described, want), proto.Unmarshal(v.write().Observations[index], got)), nil)
			equal(t, exactly(got), exactly(want))
		}
		signed := must(signWrite(keyNamed(t, "writer"), &pb.WriteHeader{
			InstanceId:     vectorFile(t, "writes").text("instance_id"),
			Space:          v.text("space"),
			IdempotencyKey: v.text("idempotency_key"),
			WrittenAt:      timestamppb.New(time.UnixMicro(decoded[int64](v["written_at_us"]))),
		}, v.write().Observations))
		equal(t, exactly(signed), exactly(v.write()))
	})
}

func TestReceiptVectors(t *testing.T) {
	eachVector(t, "receipts", "accepted", func(t *testing.T, v vector) {
		want := &pb.Receipt{}
		equal(t, protojson.Unmarshal(v["decoded"], want), nil)
		equal(t, exactly(must(Verify(v.acceptedWrite()))), exactly(want))
	})
	eachVector(t, "receipts", "refused", func(t *testing.T, v vector) {
		says := map[string]string{"receipt": "The receipt "}[v.text("fault")]
		refused(t, errorOf(Verify(v.acceptedWrite())), ErrNotAuthentic, says)
	})
}

func TestValueVectors(t *testing.T) {
	eachVector(t, "values", "accepted", func(t *testing.T, v vector) {
		native, described, sent := must(built(v["native"])), &pb.Value{}, &pb.Value{}
		equal(t, cmp.Or(protojson.Unmarshal(v["value"], described), proto.Unmarshal(v.bytes("encoded"), sent)), nil)
		equal(t, exactly(sent), exactly(described))
		equal(t, exactly(must(ToValue(native))), exactly(sent))
		if moment, ok := native.(time.Time); ok {
			native = moment.UTC()
		}
		equal(t, must(FromValue(sent)), native)
		equal(t, exactly(must(ToValue(must(FromValue(sent))))), exactly(sent))
	})
	eachVector(t, "values", "refused", func(t *testing.T, v vector) {
		native, err := built(v["native"])
		if err != nil {
			equal(t, v.text("name"), "below int64") // Go has no such integer.
			return
		}
		refused(t, errorOf(ToValue(native)), Reason(v.text("reason")), "")
	})
}
