#!/bin/sh
# Serves with TLS. On the first start it makes a certificate for the names in NEOTOMA_HOSTS.
set -euf

if [ ! -e "$NEOTOMA_DATA_DIR/tls/certificate.pem" ]; then
    # shellcheck disable=SC2086  # It is a list.
    neotoma-server make-certificate ${NEOTOMA_HOSTS:-} >&2
fi
exec neotoma-server serve --tls "$@"
