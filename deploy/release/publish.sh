#!/usr/bin/env bash
# Pushes the chart that build.sh made, and makes the GitHub release with all of $DIST.
# Needs helm, logged in to the registry, and gh.
source "$(dirname "$0")/names.sh"

(cd "$DIST" && sha256sum --check --quiet SHA256SUMS)
helm push "$DIST/csi-ghost-$VERSION.tgz" "$CHARTS"
gh release create "$TAG" "$DIST"/* --repo "$REPOSITORY" --verify-tag --title "$VERSION" \
  --notes-file - <<NOTES
Install it as a dry run, beside the driver's own Secret:

    helm install csi-ghost $CHARTS/csi-ghost --version $VERSION -n DRIVER_NAMESPACE --set existingSecret=DRIVER_SECRET

The chart's address is \`$CHARTS/csi-ghost\`, and the image is \`$IMAGE:$VERSION\`.
See [Install]($SOURCE/blob/$TAG/docs/install.md) and the [changelog]($SOURCE/blob/$TAG/CHANGELOG.md).
NOTES
