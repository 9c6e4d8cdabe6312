#!/bin/sh
# Usage: hack/tool.sh NAME=VERSION [ARG...]
#
# Runs conda-forge's build of a tool, which is fetched into the user's cache once.
# Without micromamba it runs the one on PATH.
set -eu

name=${1%%=*} version=${1#*=}
shift

if ! command -v micromamba >/dev/null; then
  if ! command -v "$name" >/dev/null; then
    echo "install $name $version, or micromamba to have it fetched" >&2
    exit 1
  fi
  exec "$name" "$@"
fi

prefix="${XDG_CACHE_HOME:-$HOME/.cache}/kubectl-secrets/$name-$version"
if [ ! -e "$prefix/.complete" ]; then
  rm -rf "$prefix"
  micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$name=$version" >&2
  touch "$prefix/.complete"
fi
exec "$prefix/bin/$name" "$@"
