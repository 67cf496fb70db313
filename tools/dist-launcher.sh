#!/bin/sh
# The archive's bin/tetrad. Its libcurl knows only where Debian keeps the certificates that downloads are checked with.
bundled=$(dirname "$(readlink -f "$0")")/../lib/tetrad
for file in /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt \
  /etc/ssl/ca-bundle.pem "$bundled/certificates.pem"; do
  [ ! -r "$file" ] || break
done
export CURL_CA_BUNDLE="${CURL_CA_BUNDLE:-$file}"
exec "$bundled/tetrad" "$@"
