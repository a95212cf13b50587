#!/usr/bin/env bash
# Builds the image for amd64 and arm64, pushes it with its SBOM and provenance, and prints its
# name and digest. Needs Docker with buildx and QEMU, logged in to the registry.
source "$(dirname "$0")/names.sh"

metadata=$(mktemp)
# Docker's default builder makes one platform at a time.
builder=$(docker buildx create --driver docker-container)
trap 'rm "$metadata"; docker buildx rm "$builder" >&2' EXIT

docker buildx build --builder "$builder" --platform linux/amd64,linux/arm64 \
  --sbom=true --provenance=mode=max --metadata-file "$metadata" \
  --label "org.opencontainers.image.source=$SOURCE" \
  --label "org.opencontainers.image.version=$VERSION" \
  --label "org.opencontainers.image.revision=$(git rev-parse HEAD)" \
  --label org.opencontainers.image.licenses=Apache-2.0 \
  --tag "$IMAGE:$VERSION" --push . >&2

digest=$(jq --exit-status --raw-output '."containerimage.digest"' "$metadata")
printf 'name=%s\ndigest=%s\n' "$IMAGE" "$digest"
