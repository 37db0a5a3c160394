#!/bin/sh
# Makes a certificate for one cluster, and the Dask configuration that requires it.
# Usage: sh deploy/certificate.sh DIR
# Then, on every host, with DIR at the same path: export DASK_CONFIG=DIR/dask.yaml
set -eu
umask 077

mkdir -p -- "${1:?Usage: sh deploy/certificate.sh DIR}"
cd -- "$1"
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365 \
    -subj /CN=dsvm -addext keyUsage=digitalSignature,keyCertSign -keyout key.pem -out cert.pem

cat > dask.yaml <<YAML
distributed:
  comm:
    require-encryption: true
    default-scheme: tls
    tls:
      ca-file: "$PWD/cert.pem"
      scheduler: &pair {cert: "$PWD/cert.pem", key: "$PWD/key.pem"}
      worker: *pair
      client: *pair
YAML
