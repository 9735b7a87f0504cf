package neotoma

import (
	"cmp"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"os"
	"regexp"
	"strings"

	"google.golang.org/grpc/codes"
)

const privateKeyBlock = "PRIVATE KEY"

var keyName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$`)

// LoadKey reads a key file, as the neotoma command and OpenSSL write them: PKCS #8 PEM.
func LoadKey(path string) (ed25519.PrivateKey, error) {
	text, err := readPEM(path)
	if err != nil {
		return nil, keyFileError("Cannot read the key file %s: %v.", path, withoutPath(err)).because(err)
	}
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == privateKeyBlock {
			parsed, _ := x509.ParsePKCS8PrivateKey(block.Bytes)
			if key, ok := parsed.(ed25519.PrivateKey); ok {
				return key, nil
			}
			break
		}
	}
	return nil, keyFileError("%s is not an unencrypted Ed25519 private key in PEM format.", path)
}

// SaveKey writes a key file that only its owner may read. It never replaces another file.
func SaveKey(path string, key ed25519.PrivateKey) error {
	if err := checkKey(key); err != nil {
		return err
	}
	encoded, err := x509.MarshalPKCS8PrivateKey(key)
	if err == nil {
		path, err = expandHome(path)
	}
	if err == nil {
		err = createFile(path, pem.EncodeToMemory(&pem.Block{Type: privateKeyBlock, Bytes: encoded}), os.Link)
	}
	if err != nil {
		return keyFileError("Cannot create the key file %s: %v.", path, withoutPath(err)).because(err)
	}
	return nil
}

func chooseKey(config Config) (ed25519.PrivateKey, error) {
	if config.PrivateKey != nil {
		if config.Key != "" {
			return nil, invalid(ErrInvalidRequest, "Key", "Set either Key or PrivateKey.")
		}
		return config.PrivateKey, checkKey(config.PrivateKey)
	}
	name := cmp.Or(config.Key, "owner")
	if !keyName.MatchString(name) || strings.HasSuffix(name, ".pem") {
		return LoadKey(name)
	}
	path, err := inDataDir(config.DataDir, "keys", name+".pem")
	if err != nil {
		return nil, keyFileError("Cannot find the key %s: %v. Set NEOTOMA_DATA_DIR.", name, err).because(err)
	}
	return LoadKey(path)
}

// checkKey comes before package ed25519, which would panic.
func checkKey(key ed25519.PrivateKey) error {
	if len(key) != ed25519.PrivateKeySize {
		return invalid(ErrInvalidRequest, "PrivateKey", "Expected 64 bytes, not %d. For a seed, use ed25519.NewKeyFromSeed.", len(key))
	}
	return nil
}

func publicKeyOf(key ed25519.PrivateKey) []byte {
	return key.Public().(ed25519.PublicKey)
}

func keyFileError(format string, arguments ...any) *Error {
	return failure(codes.Unauthenticated, ErrKeyFile, format, arguments...)
}
