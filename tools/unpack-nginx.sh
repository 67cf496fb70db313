#!/bin/sh
# Puts Debian's nginx binary into a folder. Installing the package would also start a web server on port 80.
set -eu

[ ! -x "$1/nginx" ] && command -v apt-get >/dev/null || exit 0
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$1" "$work/lists/partial"
lists="-o Dir::State::Lists=$work/lists -o Dir::Cache=$work -o APT::Sandbox::User=$(id -un)"
# Which of the two holds the binary depends on the release.
(cd "$work" && { apt-get $lists -qq update || true; } && apt-get $lists -qq download nginx nginx-light)
for package in "$work"/*.deb; do dpkg-deb -x "$package" "$work/root"; done
cp "$work/root/usr/sbin/nginx" "$1/nginx"
