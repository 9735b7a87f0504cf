package neotoma

// A read leaves no trace on the server, so clients remember where each key's last two briefings
// ended, in one file that they share. Two, so that a briefing that is repeated before anything has
// changed can start from the same place, and read the same.

import (
	"context"
	"encoding/hex"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	pb "neotoma.invalid/neotoma/neotomav1"
)

const maxBriefingsFileBytes = 200

// RecallOptions says what to recall besides a text, and how much.
type RecallOptions struct {
	// About lists the IDs of entities to tell of.
	About []string
	// Since or SinceCursor asks what is different now from then.
	Since       time.Time
	SinceCursor string
	// MaxTokens is from 100 to 20,000. Default: 1,500.
	MaxTokens int32
	// OnlyRelevant is for text that is no question, such as a prompt. The result is then empty
	// unless the text is plainly about something that is stored.
	OnlyRelevant bool
	// Now says what day it is, and in which time zone. Default: the present, in UTC.
	Now time.Time
}

// Recall gives what a model should know of some words or entities, as text. With no question at
// all it gives a briefing, whose changes are those since this key's last one.
func (c *Client) Recall(ctx context.Context, text string, options RecallOptions) (*pb.RecallResponse, error) {
	request, err := options.request(text)
	if err != nil {
		return nil, err
	}
	if strings.TrimSpace(text) != "" || len(request.About) > 0 || request.OnlyRelevant || request.Since != nil {
		return pb.NewRecallServiceClient(c).Recall(ctx, request)
	}
	return c.brief(ctx, request)
}

// brief does without a file that it cannot use. The next briefing then repeats some of this one.
func (c *Client) brief(ctx context.Context, request *pb.RecallRequest) (*pb.RecallResponse, error) {
	whose := fmt.Appendf(nil, "%s %s %x", c.instanceID, c.space, publicKeyOf(c.key))
	path, homeless := inDataDir(c.dataDir, "briefings", hex.EncodeToString(hash(whose)[:16]))
	saved, _ := os.ReadFile(path)
	// The server passes over whatever is not a cursor of its log.
	earlier := strings.Fields(strings.ToValidUTF8(string(saved[:min(len(saved), maxBriefingsFileBytes)]), ""))
	request.BriefingCursors = earlier[max(len(earlier)-2, 0):]
	briefing, err := pb.NewRecallServiceClient(c).Recall(ctx, request)
	if err != nil {
		return nil, err
	}
	if last := earlier[max(len(earlier)-1, 0):]; homeless == nil && !slices.Contains(last, briefing.Cursor) {
		_ = createFile(path, []byte(strings.Join(append(last, briefing.Cursor), " ")+"\n"), os.Rename)
	}
	return briefing, nil
}

func (o RecallOptions) request(text string) (_ *pb.RecallRequest, err error) {
	if o.Now.IsZero() {
		o.Now = time.Now().UTC()
	}
	_, offsetSeconds := o.Now.Zone()
	request := &pb.RecallRequest{
		Text:             text,
		About:            o.About,
		MaxTokens:        o.MaxTokens,
		OnlyRelevant:     o.OnlyRelevant,
		UtcOffsetMinutes: int32(offsetSeconds / 60),
	}
	if request.Now, err = optionalTime(o.Now, "now"); err != nil {
		return nil, err
	}
	switch since, err := optionalTime(o.Since, "since"); {
	case err != nil:
		return nil, err
	case since != nil && o.SinceCursor != "":
		return nil, invalid(ErrInvalidRequest, "since", "Set either Since or SinceCursor.")
	case since != nil:
		request.Since = &pb.RecallRequest_SinceTime{SinceTime: since}
	case o.SinceCursor != "":
		request.Since = &pb.RecallRequest_SinceCursor{SinceCursor: o.SinceCursor}
	}
	return request, nil
}
