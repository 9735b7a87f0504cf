package neotoma

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/hex"
	"sync/atomic"
	"time"

	"golang.org/x/text/unicode/norm"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	pb "neotoma.invalid/neotoma/neotomav1"
)

// A write has the oldest format that can hold it, so that older peers sync for as long as they can.
const (
	firstFormat  = 1
	newestFormat = 2
)

// Each kind of signature and hash has its own tag, so none can pass for another.
const (
	writeTag    = "neotoma.write.v1\n"
	receiptTag  = "neotoma.receipt.v1\n"
	instanceTag = "neotoma.instance.v1\n"
	entityTag   = "neotoma.entity.v1\n"
	newKeyTag   = "neotoma.new.v1\n"
)

// EntityID gives the ID of the entity that a type and a key name, whether or not it exists.
func EntityID(entityType, key string) string {
	return entityType + "_" + shortHash(entityTag, []byte(entityType+"\x00key\x00"+norm.NFC.String(key)))
}

// Verify checks that a write is what its writer signed and its origin accepted, and returns its
// receipt. Observations that are withheld or erased are empty, and are passed over. Anybody can
// make an origin's key, so compare the receipt's with one that you trust.
func Verify(accepted *pb.AcceptedWrite) (*pb.Receipt, error) {
	write, signed := accepted.GetWrite(), accepted.GetReceipt()
	receipt, header := &pb.Receipt{}, &pb.WriteHeader{}
	fault := ""
	switch {
	case proto.Unmarshal(signed.GetReceipt(), receipt) != nil:
		fault = "The receipt cannot be decoded."
	case !isSignedBy(receipt.OriginKey, tagged(receiptTag, signed.GetReceipt()), signed.GetSignature()):
		fault = "The receipt does not match its origin's signature."
	case !bytes.Equal(hash(tagged(writeTag, write.GetHeader())), receipt.WriteId):
		fault = "The header is not the one that the receipt names."
	case proto.Unmarshal(write.GetHeader(), header) != nil:
		fault = "The header cannot be decoded."
	case header.FormatVersion > newestFormat:
		return nil, newerFormat("The write has a format")
	case header.InstanceId != shortHash(instanceTag, receipt.OriginKey):
		fault = "The write was made for another instance than its origin."
	case receipt.Tier == pb.Tier_TIER_SIGNED && !isSignedBy(header.WriterKey, tagged(writeTag, write.Header), write.Signature):
		fault = "The header does not match its writer's signature."
	case receipt.Tier != pb.Tier_TIER_SIGNED && len(write.Signature) > 0:
		fault = "The write has a signature that its receipt does not vouch for."
	case len(header.ObservationHashes) != len(write.Observations) || len(receipt.Resolutions) != len(write.Observations):
		fault = "The header, the receipt and the write differ in length."
	default:
		for index, body := range write.Observations {
			if len(body) > 0 && !bytes.Equal(hash(body), header.ObservationHashes[index]) {
				fault = "An observation does not match its hash in the header."
			}
		}
	}
	if fault != "" {
		return nil, failure(codes.DataLoss, ErrNotAuthentic, "%s", fault)
	}
	return receipt, nil
}

func formatOf(observation *pb.Observation) uint32 {
	if len(observation.BasedOn) > 0 || observation.GetRevert() != nil || observation.GetUnrevert() != nil {
		return newestFormat
	}
	if observation.GetSchema().GetSequence() != nil || observation.GetErase().GetObservationId() != "" {
		return newestFormat
	}
	if patch := observation.GetSchema(); patch != nil && patch.Bookkeeping != nil {
		return newestFormat
	}
	return firstFormat
}

// signWrite completes a header for observations that are salted and encoded already.
func signWrite(key ed25519.PrivateKey, header *pb.WriteHeader, bodies [][]byte) (*pb.SignedWrite, error) {
	header.FormatVersion, header.WriterKey = max(header.FormatVersion, firstFormat), publicKeyOf(key)
	for _, body := range bodies {
		header.ObservationHashes = append(header.ObservationHashes, hash(body))
	}
	encoded, err := proto.Marshal(header)
	if err != nil {
		return nil, invalid(ErrInvalidRequest, "header", "%v.", err)
	}
	return &pb.SignedWrite{Header: encoded, Observations: bodies, Signature: ed25519.Sign(key, tagged(writeTag, encoded))}, nil
}

var lastTickMicros atomic.Int64

// tick is strictly increasing, even if the system clock stalls or steps back. Claims are ordered
// by time, so two writes that shared one would be ordered by their hashes.
func tick(now time.Time) time.Time {
	for {
		last := lastTickMicros.Load()
		if next := max(now.UnixMicro(), last+1); lastTickMicros.CompareAndSwap(last, next) {
			return time.UnixMicro(next)
		}
	}
}

func isSignedBy(publicKey, message, signature []byte) bool {
	return len(publicKey) == ed25519.PublicKeySize && ed25519.Verify(publicKey, message, signature)
}

func tagged(tag string, content []byte) []byte {
	return append([]byte(tag), content...)
}

func hash(content []byte) []byte {
	sum := sha256.Sum256(content)
	return sum[:]
}

func shortHash(tag string, content []byte) string {
	return hex.EncodeToString(hash(tagged(tag, content))[:16])
}
