package neotoma

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"net"
	"os"
	"strings"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
)

// chooseSecurity puts the Config before the environment.
func chooseSecurity(host string, config Config) (credentials.TransportCredentials, error) {
	switch {
	case moreThanOne(config.CAFile != "", config.TLS != nil, config.Cleartext):
		return nil, invalid(ErrInvalidRequest, "TLS", "Set only one of CAFile, TLS and Cleartext.")
	case config.TLS != nil:
		return credentials.NewTLS(config.TLS), nil
	case config.Cleartext:
		return insecure.NewCredentials(), nil
	}
	caFile := cmp.Or(config.CAFile, os.Getenv("NEOTOMA_TLS_CA"))
	wanted := caFile != "" || !isLoopback(host)
	if text := os.Getenv("NEOTOMA_TLS"); text != "" && config.CAFile == "" {
		switch strings.ToLower(text) {
		case "1", "true", "yes", "on":
			wanted = true
		case "0", "false", "no", "off":
			wanted = false
		default:
			return nil, invalid(ErrInvalidRequest, "NEOTOMA_TLS", "%.60q is neither true nor false.", text)
		}
	}
	if !wanted {
		return insecure.NewCredentials(), nil
	}
	trusted, err := certificatesIn(caFile)
	if err != nil {
		return nil, err
	}
	return credentials.NewTLS(&tls.Config{RootCAs: trusted}), nil
}

// isLoopback goes by spelling alone: what a name resolves to can change before the connection is made.
func isLoopback(host string) bool {
	return net.ParseIP(host).IsLoopback() || strings.EqualFold(host, "localhost")
}

// certificatesIn gives nil, which means the public authorities, for no file.
func certificatesIn(path string) (*x509.CertPool, error) {
	if path == "" {
		return nil, nil
	}
	text, err := readPEM(path)
	if err != nil {
		return nil, invalid(ErrCAFile, "CAFile", "Cannot read %s: %v.", path, withoutPath(err)).because(err)
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(text) {
		return nil, invalid(ErrCAFile, "CAFile", "%s holds no PEM certificate.", path)
	}
	return pool, nil
}

func moreThanOne(first, second, third bool) bool {
	return first && second || first && third || second && third
}
