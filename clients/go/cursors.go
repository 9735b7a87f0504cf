package neotoma

// Cursor files, which every client reads and writes alike. A file holds one line of JSON, and names
// what it follows, since another stream's cursor would skip events silently. Its consumer holds a
// lock on PATH.lock: not on the file itself, which each save replaces.

import (
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"sync"

	"github.com/gofrs/flock"
	"google.golang.org/grpc/codes"
)

const (
	// Far more than a cursor and the largest scope take.
	maxCursorFileBytes = 1 << 20
	maxSymbolicLinks   = 40
)

// The server judges the rest.
var plausibleCursor = regexp.MustCompile(`^[ -~]+$`)

type savedCursor struct {
	Follows string `json:"follows"`
	Cursor  string `json:"cursor"`
}

// cursorFile is held until it is released or the process ends. With no path, it keeps nothing.
type cursorFile struct {
	path string
	lock *flock.Flock

	mutex sync.Mutex
	saved savedCursor
}

func holdCursorFile(path, follows string) (*cursorFile, error) {
	f := &cursorFile{path: path, saved: savedCursor{Follows: follows}}
	if path == "" {
		return f, nil
	}
	real, err := realPath(path)
	if err != nil {
		return nil, f.unusable(err)
	}
	f.path, f.lock = real, flock.New(real+".lock")
	if err := os.MkdirAll(filepath.Dir(real), 0o700); err != nil {
		return nil, f.unusable(err)
	}
	if held, err := f.lock.TryLock(); err != nil {
		return nil, f.unusable(err)
	} else if !held {
		return nil, failure(codes.FailedPrecondition, ErrCursorFileInUse, "Another consumer is using the cursor file %s. Stop it, or give each a file of its own.", real)
	}
	if err := f.read(); err != nil {
		f.release()
		return nil, err
	}
	return f, nil
}

// realPath follows links, even to a file that is yet to be made, so that one file has one lock.
func realPath(path string) (string, error) {
	path, err := expandHome(path)
	if err == nil {
		path, err = filepath.Abs(path)
	}
	for range maxSymbolicLinks {
		target, notALink := os.Readlink(path)
		if notALink != nil {
			break
		}
		if folder, _ := filepath.Split(path); !filepath.IsAbs(target) {
			target = folder + target
		}
		path = target
	}
	return path, err
}

func (f *cursorFile) read() error {
	file, err := os.Open(f.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return f.unusable(err)
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, maxCursorFileBytes))
	if err != nil {
		return f.unusable(err)
	}
	var found savedCursor
	switch err := json.Unmarshal(content, &found); {
	case found.Follows != "" && found.Follows != f.saved.Follows:
		return failure(codes.FailedPrecondition, ErrCursorFile, "The cursor file follows %.200s, not %.200s.%s", found.Follows, f.saved.Follows, f.howToStartAgain())
	case err != nil || found.Follows == "" || !plausibleCursor.MatchString(found.Cursor):
		return failure(codes.FailedPrecondition, ErrCursorFile, "The cursor file is damaged.%s", f.howToStartAgain())
	}
	f.saved = found
	return nil
}

// save leaves, after any crash, this cursor or an earlier one, whole.
func (f *cursorFile) save(cursor string) error {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if f.path == "" || f.saved.Cursor == cursor {
		return nil
	}
	if !f.lock.Locked() { // It may be another consumer's by now.
		return f.unusable(errWatchClosed)
	}
	next := savedCursor{f.saved.Follows, cursor}
	// Under the lock, one name does for every draft, so crashes leave no litter.
	draft, err := os.Create(f.path + ".draft")
	if err == nil {
		err = errors.Join(json.NewEncoder(draft).Encode(next), draft.Sync(), draft.Close())
	}
	if err == nil {
		err = os.Rename(draft.Name(), f.path)
	}
	if err != nil {
		return f.unusable(err)
	}
	f.saved = next
	return nil
}

func (f *cursorFile) release() {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if f.path != "" {
		_ = f.lock.Unlock() // The process's end would do it too.
	}
}

// advise adds to a refusal of a cursor that came from the file.
func (f *cursorFile) advise(err error) error {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	refusal, ok := errors.AsType[*Error](err)
	if ok && f.saved.Cursor != "" && (refusal.Reason == ErrInvalidCursor || refusal.Reason == ErrCursorNotInLog) {
		refusal.Message += f.howToStartAgain()
	}
	return err
}

func (f *cursorFile) howToStartAgain() string {
	return " To start again, delete " + f.path + ", and say where to start."
}

func (f *cursorFile) unusable(err error) error {
	return failure(codes.FailedPrecondition, ErrCursorFile, "Cannot use the cursor file %s: %v.", f.path, withoutPath(err)).because(err)
}
