package neotoma

import (
	"net/url"
	"os"
	"strings"
)

// checkPin trusts the first instance that answers at an address, and no other after it.
// A missing or read-only home is no reason to refuse service.
func checkPin(dataDir, address, instanceID string) error {
	path, err := inDataDir(dataDir, "pins", url.QueryEscape(address))
	if err != nil {
		return nil
	}
	saved, _ := os.ReadFile(path)
	switch pinned := strings.TrimSpace(string(saved)); pinned {
	case instanceID:
	case "":
		_ = createFile(path, []byte(instanceID+"\n"), os.Rename)
	default:
		changed := instanceChanged(address, instanceID, pinned)
		changed.Message += " If it was replaced on purpose, run `neotoma trust` for that address."
		return changed
	}
	return nil
}
