#!/bin/sh
# Installs ferrodex from the archive for this machine, after checking it against SHA256SUMS.
# Usage: sh install.sh [FOLDER_OR_URL]    By default the archives are beside this script.
# The binary goes to $FERRODEX_INSTALL_DIR, or else to ~/.local/bin.
set -eu

fail() {
  echo "error: $1" >&2
  exit 1
}

source=${1:-$(dirname "$0")}
destination=${FERRODEX_INSTALL_DIR:-$HOME/.local/bin}
case "$(uname -s) $(uname -m)" in
  "Linux x86_64") target=x86_64-unknown-linux-gnu ;;
  "Linux aarch64") target=aarch64-unknown-linux-gnu ;;
  "Darwin x86_64") target=x86_64-apple-darwin ;;
  "Darwin arm64") target=aarch64-apple-darwin ;;
  *) fail "there is no archive for $(uname -sm); build ferrodex with \`cargo install\`" ;;
esac

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
fetch() {
  case "$source" in
    https://*) curl --proto =https -fsSL -o "$work/$1" "$source/$1" ;;
    *) cp "$source/$1" "$work/$1" ;;
  esac || fail "cannot get $1 from $source; name the folder or the https:// URL of a release"
}

fetch SHA256SUMS
entry=$(grep -m 1 -- "-$target.tar.gz\$" "$work/SHA256SUMS") || fail "$source has no archive for $target"
archive=${entry##* }
fetch "$archive"
if [ "$(uname -s)" = Darwin ]; then sum=$(shasum -a 256 <"$work/$archive"); else sum=$(sha256sum <"$work/$archive"); fi
[ "${sum%% *}" = "${entry%% *}" ] || fail "$archive does not match its checksum, so nothing was installed; get it again"

tar -xzf "$work/$archive" -C "$work"
mkdir -p "$destination"
# A rename also replaces a binary that is running.
cp "$work/${archive%.tar.gz}/ferrodex" "$destination/.ferrodex.new"
mv "$destination/.ferrodex.new" "$destination/ferrodex"
echo "Installed $("$destination/ferrodex" --version) in $destination."
case ":$PATH:" in
  *":$destination:"*) ;;
  *) echo "Add that folder to your PATH." ;;
esac
