FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH
ARG VERSION=devel
RUN GOARCH=$TARGETARCH make build VERSION=$VERSION

FROM scratch
# sync-cert judges a chain by the public roots.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/bin/kubectl-secrets /src/LICENSE /
USER 65532:65532
ENTRYPOINT ["/kubectl-secrets"]
