package neotoma

import (
	"crypto/ed25519"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"sync"
	"time"
)

const (
	// Half of the server's cap, and renewed early, so that a clock may be well off in either direction.
	tokenLifetime = 30 * time.Minute
	// For a key whose tokens may not live so long. The server allows any key this much.
	shortTokenLifetime = time.Minute
)

// BearerToken makes an EdDSA JWT for one instance. A [Client] makes and renews its own.
func BearerToken(key ed25519.PrivateKey, instanceID string, expires time.Time) string {
	claims, _ := json.Marshal(struct { // Texts and a number always encode.
		Subject  string `json:"sub"`
		Audience string `json:"aud"`
		Expires  int64  `json:"exp"`
	}{hex.EncodeToString(publicKeyOf(key)), instanceID, expires.Unix()})
	encode := base64.RawURLEncoding.EncodeToString
	signed := encode([]byte(`{"alg":"EdDSA","typ":"JWT"}`)) + "." + encode(claims)
	return signed + "." + encode(ed25519.Sign(key, []byte(signed)))
}

// tokens keeps one key's bearer token fresh.
type tokens struct {
	key        ed25519.PrivateKey
	instanceID string

	mutex    sync.Mutex
	lifetime time.Duration
	current  string
	madeAt   time.Time
}

func (t *tokens) authorization(now time.Time) string {
	now = now.Round(0) // The wall clock, since the monotonic one may stand still while a laptop sleeps.
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if t.current == "" || now.Sub(t.madeAt).Abs() >= t.lifetime/3 {
		t.current, t.madeAt = "Bearer "+BearerToken(t.key, t.instanceID, now.Add(t.lifetime)), now
	}
	return t.current
}

// mend drops a token that the server has refused, if a new one would do better.
func (t *tokens) mend(err error) bool {
	if !isStaleToken(err) {
		return false
	}
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.current = ""
	if errors.Is(err, ErrTokenTooLongLived) {
		t.lifetime = shortTokenLifetime
	}
	return true
}

func isStaleToken(err error) bool {
	return errors.Is(err, ErrTokenExpired) || errors.Is(err, ErrTokenTooLongLived)
}
