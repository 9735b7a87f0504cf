package neotoma

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"unicode/utf16"
)

// More than any bundle of certificates, and little enough to refuse a wrong file at once.
const maxPEMBytes = 4 << 20

// inDataDir places a file that the neotoma command and every client share.
func inDataDir(chosen string, parts ...string) (string, error) {
	folder, err := expandHome(cmp.Or(chosen, os.Getenv("NEOTOMA_DATA_DIR"), usualDataDir()))
	return filepath.Join(folder, filepath.Join(parts...)), err
}

func usualDataDir() string {
	usual := "~/.local/share"
	switch runtime.GOOS {
	case "windows":
		return filepath.Join(cmp.Or(os.Getenv("LOCALAPPDATA"), "~/AppData/Local"), "neotoma", "neotoma")
	case "darwin":
		usual = "~/Library/Application Support"
	}
	return filepath.Join(cmp.Or(strings.TrimSpace(os.Getenv("XDG_DATA_HOME")), usual), "neotoma")
}

func expandHome(path string) (string, error) {
	if path != "~" && !strings.HasPrefix(filepath.ToSlash(path), "~/") {
		return path, nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return path, err
	}
	return filepath.Join(home, path[1:]), nil
}

// readPEM reads a file as editors save it: PowerShell writes UTF-16, and Notepad a byte order mark.
func readPEM(path string) ([]byte, error) {
	path, err := expandHome(path)
	if err != nil {
		return nil, err
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	saved, err := io.ReadAll(io.LimitReader(file, maxPEMBytes+1))
	if err != nil {
		return nil, err
	}
	if len(saved) > maxPEMBytes {
		return nil, errors.New("it is too large")
	}
	for _, order := range []binary.ByteOrder{binary.LittleEndian, binary.BigEndian} {
		if len(saved) >= 2 && order.Uint16(saved) == 0xfeff {
			units := make([]uint16, len(saved)/2)
			for index := range units {
				units[index] = order.Uint16(saved[2*index:])
			}
			saved = []byte(string(utf16.Decode(units)))
		}
	}
	// Go's decoder is stricter than OpenSSL's about line ends and indentation.
	lines := bytes.FieldsFunc(saved, func(r rune) bool { return r == '\r' || r == '\n' })
	for index, line := range lines {
		lines[index] = bytes.Trim(line, "\ufeff \t")
	}
	return bytes.Join(lines, []byte("\n")), nil
}

// createFile writes a private file whole and durably, or not at all. place is [os.Link], which
// never replaces another file, or [os.Rename].
func createFile(path string, content []byte, place func(draft, path string) error) error {
	folder := filepath.Dir(path)
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return err
	}
	draft, err := os.CreateTemp(folder, ".draft") // Made with mode 0600.
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	_, err = draft.Write(content)
	if err := errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	// Windows cannot sync a folder.
	if err := place(draft.Name(), path); err != nil || runtime.GOOS == "windows" {
		return err
	}
	opened, err := os.Open(folder)
	if err != nil {
		return err
	}
	return errors.Join(opened.Sync(), opened.Close())
}

// withoutPath is for messages that name the file already.
func withoutPath(err error) error {
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		return failed.Err
	}
	if failed, ok := errors.AsType[*os.LinkError](err); ok {
		return failed.Err
	}
	return err
}
