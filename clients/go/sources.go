package neotoma

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"iter"
	"mime"
	"os"
	"path"
	"strings"
	"time"

	"google.golang.org/grpc/codes"

	pb "neotoma.invalid/neotoma/neotomav1"
)

const (
	pieceBytes = 1 << 20
	// Larger content that must be read twice passes through a temporary file.
	maxContentInMemoryBytes = 8 << 20
	// A transfer gets this much more time for each byte: 100 kB a second.
	transferTimePerByte = 10 * time.Microsecond
)

// SourceOptions describes content to people.
type SourceOptions struct {
	// Name is such as a file's name.
	Name string
	// MediaType is by default guessed from the name.
	MediaType string
}

// UploadSource stores the rest of a reader, up to 256 MiB, for [Facts] to cite by its SourceId.
// The same content is stored once, under its first name.
func (c *Client) UploadSource(ctx context.Context, content io.Reader, options SourceOptions) (*pb.UploadSourceResponse, error) {
	if err := checkText(options.Name + " " + options.MediaType); err != nil {
		return nil, under("name", err)
	}
	if options.MediaType == "" {
		options.MediaType, _, _ = strings.Cut(mime.TypeByExtension(path.Ext(options.Name)), ";")
	}
	measured, err := measure(content)
	if err != nil {
		return nil, err
	}
	defer measured.discard()
	ctx, cancel := c.withDeadline(ctx, time.Duration(measured.sizeBytes)*transferTimePerByte)
	defer cancel()
	var response *pb.UploadSourceResponse
	err = c.authenticated(ctx, retryPauses, func() (err error) {
		response, err = c.upload(ctx, measured, options)
		return err
	})
	return response, err
}

func (c *Client) upload(ctx context.Context, content *measuredContent, options SourceOptions) (*pb.UploadSourceResponse, error) {
	ctx, abandon := context.WithCancel(ctx)
	defer abandon()
	stream, err := pb.NewSourceServiceClient(c).UploadSource(ctx)
	if err != nil {
		return nil, err
	}
	if err := content.rewind(); err != nil {
		return nil, err
	}
	err = stream.Send(&pb.UploadSourceRequest{SourceId: content.sourceID, Name: options.Name, MediaType: options.MediaType})
	for left := content.sizeBytes; left > 0 && err == nil; left -= pieceBytes {
		piece := make([]byte, min(left, pieceBytes))
		if _, err := io.ReadFull(content, piece); err != nil {
			return nil, contentError(err)
		}
		err = stream.Send(&pb.UploadSourceRequest{Space: c.space, Content: piece})
	}
	if err != nil && err != io.EOF { // That means that the server has answered early.
		return nil, err
	}
	return stream.CloseAndRecv()
}

// DownloadSource writes a source's content, once the whole of it has matched its hash.
func (c *Client) DownloadSource(ctx context.Context, sourceID string, to io.Writer) (*pb.Source, error) {
	source, err := c.Source(ctx, sourceID)
	if err != nil {
		return nil, err
	}
	ctx, cancel := c.withDeadline(ctx, time.Duration(source.SizeBytes)*transferTimePerByte)
	defer cancel()
	var content *measuredContent
	err = c.authenticated(ctx, retryPauses, func() error {
		ctx, abandon := context.WithCancel(ctx)
		defer abandon()
		stream, err := pb.NewSourceServiceClient(c).DownloadSource(ctx, &pb.DownloadSourceRequest{SourceId: sourceID})
		if err == nil {
			content, err = measure(&download{stream: stream})
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	defer content.discard()
	if content.sourceID != sourceID {
		return nil, failure(codes.DataLoss, ErrHashMismatch, "What arrived of source %s does not match its hash. Try again.", sourceID)
	}
	if err := content.rewind(); err != nil {
		return nil, err
	}
	if _, err := io.Copy(to, content); err != nil {
		return nil, contentError(err)
	}
	return source, nil
}

// Source describes a source, without its content. It may fail with [ErrSourceNotFound].
func (c *Client) Source(ctx context.Context, sourceID string) (*pb.Source, error) {
	response, err := pb.NewSourceServiceClient(c).GetSource(ctx, &pb.GetSourceRequest{SourceId: sourceID})
	return response.GetSource(), err
}

// Sources yields every source, in order of ID. An error is the last thing that it yields.
func (c *Client) Sources(ctx context.Context) iter.Seq2[*pb.Source, error] {
	pages := Pages(ctx, pb.NewSourceServiceClient(c).ListSources, &pb.ListSourcesRequest{})
	return itemsOf(pages, (*pb.ListSourcesResponse).GetSources)
}

type download struct {
	stream pb.SourceService_DownloadSourceClient
	unread []byte
}

func (d *download) Read(into []byte) (int, error) {
	for len(d.unread) == 0 {
		response, err := d.stream.Recv()
		if err != nil {
			return 0, err
		}
		d.unread = response.Content
	}
	size := copy(into, d.unread)
	d.unread = d.unread[size:]
	return size, nil
}

// measuredContent has been read once for its hash, and can be read again.
type measuredContent struct {
	io.ReadSeeker
	start     int64
	sizeBytes int64
	sourceID  string
	temporary *os.File
}

func measure(content io.Reader) (_ *measuredContent, err error) {
	if content == nil {
		return nil, invalid(ErrInvalidRequest, "content", "The reader is nil.")
	}
	measured, digest := &measuredContent{}, sha256.New()
	hashed := io.TeeReader(io.LimitReader(content, maxSourceBytes+1), digest)
	if measured.adopt(content) {
		measured.sizeBytes, err = io.Copy(io.Discard, hashed)
	} else {
		err = measured.keep(hashed)
	}
	if err == nil && measured.sizeBytes > maxSourceBytes {
		err = invalid(ErrLimitExceeded, "content", "A source holds at most %d MiB.", maxSourceBytes>>20)
	}
	if err != nil {
		measured.discard()
		return nil, contentError(err)
	}
	measured.sourceID = hex.EncodeToString(digest.Sum(nil))
	return measured, nil
}

// adopt needs a reader that can go back. A pipe has a Seek method, but cannot.
func (m *measuredContent) adopt(content io.Reader) bool {
	seeker, ok := content.(io.ReadSeeker)
	if !ok {
		return false
	}
	start, err := seeker.Seek(0, io.SeekCurrent)
	if err == nil {
		m.ReadSeeker, m.start = seeker, start
	}
	return err == nil
}

func (m *measuredContent) keep(content io.Reader) error {
	head, err := io.ReadAll(io.LimitReader(content, maxContentInMemoryBytes))
	m.ReadSeeker, m.sizeBytes = bytes.NewReader(head), int64(len(head))
	if err != nil || len(head) < maxContentInMemoryBytes {
		return err
	}
	if m.temporary, err = os.CreateTemp("", "neotoma-source"); err != nil {
		return err
	}
	// Except on Windows, an open file needs no name, and then no crash can leave it behind.
	os.Remove(m.temporary.Name())
	m.sizeBytes, err = io.Copy(m.temporary, io.MultiReader(m.ReadSeeker, content))
	m.ReadSeeker = m.temporary
	return err
}

func (m *measuredContent) rewind() error {
	_, err := m.Seek(m.start, io.SeekStart)
	return contentError(err)
}

func (m *measuredContent) discard() {
	if m.temporary != nil {
		m.temporary.Close()
		os.Remove(m.temporary.Name())
	}
}

// contentError explains the failure of a reader, a writer or a temporary file.
func contentError(err error) error {
	if _, explained := errors.AsType[*Error](err); explained || err == nil {
		return err
	}
	return failure(codes.InvalidArgument, ErrInvalidFile, "Cannot copy the content: %v.", err).because(err)
}
