#!/bin/sh
# Makes two servers each other's peers, unless they are already. East dials.
# EAST and WEST are their addresses, and EAST_DATA and WEST_DATA their data folders.
set -eu

east() {
    NEOTOMA_TLS_CA="$EAST_DATA/tls/certificate.pem" neotoma "$@" --server "$EAST" --data-dir "$EAST_DATA"
}
west() {
    NEOTOMA_TLS_CA="$WEST_DATA/tls/certificate.pem" neotoma "$@" --server "$WEST" --data-dir "$WEST_DATA"
}
public_key() {
    "$1" info --json | python -c 'import json, sys; print(json.load(sys.stdin)["public_key"])'
}

west peer status east 2>/dev/null || west peer add east --public-key "$(public_key east)"
east peer status west 2>/dev/null || east peer add west --public-key "$(public_key west)" --address "$WEST"
