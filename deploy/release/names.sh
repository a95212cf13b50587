# shellcheck shell=bash disable=SC2034
# What a release is called, for the scripts beside this one. It runs them from the checkout's root.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

fail() {
  echo "$1" >&2
  exit 2
}

readonly REPOSITORY=${GITHUB_REPOSITORY:-}
[[ $REPOSITORY =~ ^[A-Za-z0-9-]+/[A-Za-z0-9._-]+$ ]] ||
  fail "Set GITHUB_REPOSITORY to OWNER/NAME: the image and the chart take their addresses from it."

VERSION=$(sed -n 's/^__version__ = "\(.*\)"$/\1/p' csi_ghost/__init__.py)
readonly VERSION TAG=v$VERSION
[[ $VERSION =~ ^[0-9]+\.[0-9]+\.[0-9]+$ ]] ||
  fail "The version is '$VERSION'. Make it three numbers, which Python and Helm spell alike."
[[ ${GITHUB_REF_NAME:-$TAG} == "$TAG" ]] ||
  fail "The tag is $GITHUB_REF_NAME, but csi_ghost/__init__.py says $VERSION. Make them agree."

readonly SOURCE=https://github.com/$REPOSITORY
# A registry takes only lower case.
readonly IMAGE=ghcr.io/${REPOSITORY,,}
readonly CHARTS=oci://${IMAGE%/*}/charts
readonly DIST=${DIST:-dist}
